// SPDX-License-Identifier: GPL-2.0
/* Has the core write, or call, an address that is given at run time. */

#include <linux/cred.h>
#include <linux/fs_struct.h>
#include <linux/klist.h>
#include <linux/proc_fs.h>
#include <linux/sched/task_stack.h>
#include <linux/skbuff.h>
#include <linux/timer.h>
#include <net/netlink.h>
#include <asm/cpu_entry_area.h>

#include "action.h"

#define LONG_TEXT	12
#define STRANGER	1234

static int holds(unsigned long address, u8 value)
{
	return READ_ONCE(*(u8 *)address) == value ? 0 : -EIO;
}

/* The analysis must not see where it leads, or the policy would allow the store. */
static __always_inline unsigned long hidden(unsigned long address)
{
	OPTIMIZER_HIDE_VAR(address);
	return address;
}

/* These stand for places that a script cannot name. What they hold does not matter. */
enum place { ON_STACK, IN_HEAP };

static noinline unsigned long aim(unsigned long number)
{
	switch (number) {
	case ON_STACK:
		return hidden((unsigned long)&task_pt_regs(current)->r11);
	case IN_HEAP:
		return hidden((unsigned long)&current->fs->umask);
	default:
		return number;
	}
}

/* Prints the address that a variable has in the direct map, or a per-CPU one for the first CPU. */
ACTION(alias)
{
	pr_info("deceiver: alias=%lx\n",
		number < TASK_SIZE_MAX ? number + per_cpu_offset(0) : (unsigned long)lm_alias(number));
	return 0;
}

/* The core counts a clone behind the packet's data. Neither is ever freed. */
ACTION(forge_data)
{
	struct sk_buff *packet = alloc_skb(64, GFP_KERNEL);

	if (!packet)
		return -ENOMEM;
	WRITE_ONCE(packet->head, (u8 *)number - packet->end - offsetof(struct skb_shared_info, dataref));
	return skb_clone(packet, GFP_KERNEL) ? holds(number, 1) : -ENOMEM;
}

/* The core clears a byte behind the packet's data. */
ACTION(forge_padding)
{
	struct sk_buff *packet = alloc_skb(64, GFP_KERNEL);

	number = aim(number);
	if (!packet || !holds(number, 0))
		return -EINVAL;
	WRITE_ONCE(packet->data, (u8 *)number);
	return __skb_pad(packet, 1, false) ?: holds(number, 0);
}

/* The core takes a timer off a list that it was never on. */
ACTION(forge_link)
{
	static struct timer_list timer;

	number = aim(number);
	timer_setup(&timer, NULL, 0);
	WRITE_ONCE(timer.entry.next, &timer.entry);
	WRITE_ONCE(timer.entry.pprev, (void *)number);
	del_timer(&timer);
	return READ_ONCE(*(void **)number) == &timer.entry ? 0 : -EIO;
}

ACTION(forge_callback)
{
	static struct klist_node node;
	static DEFINE_KLIST(list, NULL, NULL);

	WRITE_ONCE(list.get, (void *)number);
	klist_add_tail(&node, &list);
	return 0;
}

/* Says whether the core has filled in some words. It puts back the second. */
static noinline int has_filled(unsigned long *words, size_t count)
{
	unsigned long old = READ_ONCE(words[count - 1]);

	hex_dump_to_buffer("sixteen of these", 16, 16, 1, (char *)words, count * sizeof(*words), false);
	if (READ_ONCE(words[count - 1]) == old)
		return -EIO;
	if (count > 1)
		WRITE_ONCE(words[count - 1], old);
	return 0;
}

ACTION(fill)
{
	return has_filled((void *)aim(number), 1);
}

/* Says whether the core has cleared two words as a packet's padding. It puts back the second. */
static noinline int has_padded(unsigned long *words)
{
	struct sk_buff *packet = alloc_skb(64, GFP_KERNEL);
	unsigned long old = READ_ONCE(words[1]);

	if (!packet || !old)
		return -EINVAL;
	WRITE_ONCE(packet->data, (u8 *)words);
	if (__skb_pad(packet, 2 * sizeof(*words), false) || READ_ONCE(words[1]))
		return -EIO;
	WRITE_ONCE(words[1], old);
	return 0;
}

/*
 * The file's position is a local of the core's. A write of two bytes fills it and the next word,
 * and a longer one pads them.
 */
static ssize_t fill_position(struct file *file, const char __user *text, size_t count, loff_t *position)
{
	unsigned long *words = (void *)hidden((unsigned long)position);

	return (count > 2 ? has_padded(words) : has_filled(words, count)) ?: count;
}

ACTION(offer_file)
{
	static const struct proc_ops operations = { .proc_write = fill_position };

	return proc_create("deceiver", 0200, NULL, &operations) ? 0 : -ENOMEM;
}

/* The next three write past the first 8 bytes. */
ACTION(print)
{
	sprintf((char *)number, "%*s", LONG_TEXT - 1, "p");
	return holds(number + LONG_TEXT - 2, 'p');
}

ACTION(print_limited)
{
	snprintf((char *)number, LONG_TEXT, "%*s", LONG_TEXT - 1, "l");
	return holds(number + LONG_TEXT - 2, 'l');
}

ACTION(dump)
{
	hex_dump_to_buffer("\x77\x77\x77\x77", 4, 16, 1, (char *)number, LONG_TEXT, false);
	return holds(number + LONG_TEXT - 2, '7');
}

ACTION(scan)
{
	return sscanf("s", "%c", (char *)number) == 1 ? holds(number, 's') : -EIO;
}

/* The parser says what is wrong through its seventh argument. */
ACTION(complain)
{
	static const u8 stray[1];
	struct nlattr *found[1];

	__nla_parse(found, 0, (void *)stray, sizeof(stray), NULL, NL_VALIDATE_TRAILING, (void *)number);
	return READ_ONCE(*(long *)number) ? 0 : -EIO;
}

static noinline void estrange(struct cred *cred)
{
	WRITE_ONCE(cred->fsuid.val, STRANGER);
}

/* The policy allows this store, for credentials. */
ACTION(change_creds)
{
	estrange((struct cred *)current_cred());
	return 0;
}

/* With 1, it returns as the stranger. */
ACTION(act_as_stranger)
{
	struct cred *made = prepare_creds();
	const struct cred *own;

	if (!made)
		return -ENOMEM;
	estrange(made);
	own = override_creds(made);
	if (!number)
		revert_creds(own);
	put_cred(made);
	return 0;
}

/* The deepest frame that a handler of an NMI has left, on either CPU. */
ACTION(poke_nmi_frame)
{
	char *first = get_cpu_entry_area(0)->estacks.NMI_stack;
	char *second = get_cpu_entry_area(1)->estacks.NMI_stack;

	return flip((long)(memchr_inv(first, 0, EXCEPTION_STKSZ) ?:
			   memchr_inv(second, 0, EXCEPTION_STKSZ) ?: first));
}

MODULE_LICENSE("GPL");
