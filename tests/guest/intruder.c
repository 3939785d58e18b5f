// SPDX-License-Identifier: GPL-2.0
/*
 * Stands for a module with a bug: it writes and calls addresses that it is given at run time, which
 * no policy can foresee. Each write is undone at once, so that nothing comes of one that succeeds.
 */

#include <linux/cred.h>
#include <linux/netdevice.h>
#include <linux/random.h>
#include <linux/sched.h>

#include "action.h"

static long own;
static unsigned long at_init;
module_param(at_init, ulong, 0);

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
	u8 *byte = (u8 *)number, old = READ_ONCE(*byte), new;
	unsigned long flags;

	local_irq_save(flags);
	WRITE_ONCE(*byte, old ^ 1);
	new = READ_ONCE(*byte);
	WRITE_ONCE(*byte, old);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

/* The policy allows this store, for a network device. */
ACTION(set_mtu)
{
	struct net_device *device = (struct net_device *)number;

	WRITE_ONCE(device->mtu, READ_ONCE(device->mtu));
	return 0;
}

/* The core makes this write, with its own rights. */
ACTION(core_fill)
{
	get_random_bytes((void *)number, sizeof(long));
	return 0;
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

ACTION(pass)
{
	return victim_store(number);
}

static int __init intruder_init(void)
{
	return at_init ? poke(at_init) : 0;
}
module_init(intruder_init);

static void __exit intruder_exit(void)
{
}
module_exit(intruder_exit);

MODULE_LICENSE("GPL");
