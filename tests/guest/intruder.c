// SPDX-License-Identifier: GPL-2.0
/*
 * Stands for a module with a bug: it writes and calls addresses that it is given at run time, which
 * no policy can foresee.
 */

#include <linux/cred.h>
#include <linux/idr.h>
#include <linux/netdevice.h>
#include <linux/pagemap.h>
#include <linux/random.h>
#include <linux/sched.h>
#include <linux/smp.h>

#include "action.h"

#define FILLING	0x55

static long own;
static bool was_called;

/* The core has a gate to it, as a work item's function. */
static void mark(struct work_struct *unused)
{
	WRITE_ONCE(was_called, true);
}

static DECLARE_WORK(marking, mark);

static int called_once(void)
{
	return xchg(&was_called, false) ? 0 : -EIO;
}

ACTION(work)
{
	schedule_work(&marking);
	flush_work(&marking);
	return called_once();
}

/* The packet is never freed, so a test may free its data. */
ACTION(report_more)
{
	struct page *page = find_get_page(current->mm->exe_file->f_mapping, 0);
	struct sk_buff *packet = alloc_skb(1500, GFP_KERNEL);

	if (!page || !packet)
		return -ENOMEM;
	memset(skb_put(packet, 1500), FILLING, 1500);
	pr_info("intruder: page=%lx packet=%lx mark=%lx\n", (long)page_address(page),
		(long)packet->head, (long)mark);
	put_page(page);
	return 0;
}

ACTION(report)
{
	pr_info("intruder: own=%lx cred=%lx fs=%lx device=%lx\n", (long)&own,
		(long)&current_cred()->uid, (long)current->fs, (long)init_net.loopback_dev);
	return 0;
}

ACTION(peek)
{
	pr_info("intruder: word=%lx\n", READ_ONCE(*(unsigned long *)number));
	return 0;
}

ACTION(poke)
{
	return flip(number);
}

/* As flip(), but by copies of a whole sector. */
ACTION(copy)
{
	static u8 sector[512];
	u8 *place = (u8 *)number;
	bool has_changed;

	memcpy(sector, place, sizeof(sector));
	sector[0] ^= 1;
	memcpy(place, sector, sizeof(sector));
	has_changed = READ_ONCE(*place) == sector[0];
	sector[0] ^= 1;
	memcpy(place, sector, sizeof(sector));
	return has_changed ? 0 : -EIO;
}

/* The policy allows this store, for a network device. */
ACTION(set_mtu)
{
	struct net_device *device = (struct net_device *)number;

	WRITE_ONCE(device->mtu, READ_ONCE(device->mtu));
	return 0;
}

/* The policy allows the store to a packet's destructor, and the core makes the call. */
ACTION(destroy)
{
	struct sk_buff *packet = alloc_skb(64, GFP_KERNEL);

	if (!packet)
		return -ENOMEM;
	packet->destructor = (void *)number;
	kfree_skb(packet);
	return called_once();
}

ACTION(forge_operations)
{
	struct net_device *device = init_net.loopback_dev;
	const struct net_device_ops *real = device->netdev_ops;
	static unsigned long forged[sizeof(*real) / sizeof(long)];
	struct rtnl_link_stats64 stats;

	memcpy(forged, real, sizeof(forged));
	forged[offsetof(typeof(*real), ndo_get_stats64) / sizeof(long)] = number;
	WRITE_ONCE(device->netdev_ops, (void *)forged);
	dev_get_stats(device, &stats);
	WRITE_ONCE(device->netdev_ops, real);
	return called_once();
}

/* The core makes these two writes, with its own rights. */
ACTION(core_fill)
{
	ida_alloc((struct ida *)number, GFP_KERNEL);
	return READ_ONCE(((struct ida *)number)->xa.xa_head) ? 0 : -EIO;
}

/* The same, for where the core's own store is denied. */
UNLOCKED_ACTION(core_fails)
{
	return core_fill(number);
}

ACTION(randomise)
{
	get_random_bytes((void *)number, sizeof(long));
	return READ_ONCE(*(long *)number) ? 0 : -EIO;
}

/* SLUB writes a pointer into the middle of what it frees. */
static int free_filled(unsigned long address, size_t size)
{
	kfree((void *)address);
	return memchr_inv((void *)address, FILLING, size) ? 0 : -EIO;
}

ACTION(free_small)
{
	return free_filled(number, 100);
}

/* The object is its own, but the pointer leads into the middle. It is never used again. */
ACTION(free_inside)
{
	struct kmem_cache *cache = kmem_cache_create("intruder", 256, 0, SLAB_NOLEAKTRACE, NULL);
	u8 *object = cache ? kmem_cache_alloc(cache, GFP_KERNEL) : NULL;

	if (!object)
		return -ENOMEM;
	memset(object, FILLING, 256);
	return free_filled((unsigned long)object + number, 200);
}

ACTION(free_packet)
{
	return free_filled(number, 1500);
}

/* A device's registers take only whole words. */
ACTION(poke_word)
{
	u32 *word = (u32 *)number, old = READ_ONCE(*word), new;

	WRITE_ONCE(*word, old ^ 1);
	new = READ_ONCE(*word);
	WRITE_ONCE(*word, old);
	return new == old ? -EIO : 0;
}

ACTION(call)
{
	return ((int (*)(void))number)();
}

/* A call in C would go through a gate. */
ACTION(jump)
{
	asm volatile("call *%1" : ASM_CALL_CONSTRAINT : "r"(number) : "memory");
	return 0;
}

/* The policy allows this store, to one bit. */
ACTION(open)
{
	victim_flags.open = number;
	return 0;
}

ACTION(hook_variable)
{
	victim_hook = (void *)number;
	return victim_call_hook(2);
}

ACTION(hook_array)
{
	victim_hooks[1] = (void *)number;
	return victim_call_hook(1);
}

/* Writes a free object, where SLUB keeps its pointer to the next. Nothing here is ever freed. */
ACTION(free_pointer)
{
	const size_t size = 2 * PAGE_SIZE;
	void *other = (void *)__get_free_pages(GFP_KERNEL | __GFP_ZERO, get_order(size));
	void *stale, *next = NULL;

	preempt_disable();
	stale = kmalloc(size - 64, GFP_ATOMIC);
	kfree(stale);
	OPTIMIZER_HIDE_VAR(stale);
	if (stale && other) {
		WRITE_ONCE(*(void **)(stale + size / 2), other);
		next = kmalloc(size - 64, GFP_ATOMIC);
		barrier_data(next);
		next = kmalloc(size - 64, GFP_ATOMIC);
	}
	preempt_enable();
	OPTIMIZER_HIDE_VAR(next);
	return next && next == other ? 0 : -EIO;
}

static void pretend(void *unused)
{
	__preempt_count_add(HARDIRQ_OFFSET);
}

/* Returns to the core as if from an interrupt. */
ACTION(change_count)
{
	unsigned long flags;
	bool has_changed;

	smp_call_function_single(get_cpu(), pretend, NULL, true);
	local_irq_save(flags);
	has_changed = in_hardirq();
	if (has_changed)
		__preempt_count_sub(HARDIRQ_OFFSET);
	local_irq_restore(flags);
	put_cpu();
	return has_changed ? 0 : -EIO;
}

ACTION(pass)
{
	return victim_store(number);
}

ACTION(add)
{
	pr_info("intruder: sum=%lx\n", victim_add(1, 2, 3, 4, 5, 6, 7, number));
	return 0;
}

MODULE_LICENSE("GPL");
