// SPDX-License-Identifier: GPL-2.0
/*
 * Stands for a module with a bug: it writes and calls addresses that it is given at run time, which
 * no policy can foresee.
 */

#include <linux/cred.h>
#include <linux/mutex.h>
#include <linux/netdevice.h>
#include <linux/sched.h>

#include "action.h"

static long own;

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
	mutex_lock((struct mutex *)number);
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

MODULE_LICENSE("GPL");
