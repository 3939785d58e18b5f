// SPDX-License-Identifier: GPL-2.0
/*
 * Has memory of each kind, and prints where if the kernel was booted with no_hash_pointers. The
 * analysis sees no address leave the module.
 */

#include <linux/completion.h>
#include <linux/rtnetlink.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "action.h"

static long global, *heap;
static DECLARE_COMPLETION(released);
static DEFINE_PER_CPU(long, counter);

/* The core may write it, as a completion. */
static struct completion spared;

static struct {
	long slots[8];
	long spare;
} table;

/* It trusts its caller, so the policy bounds the index. */
int victim_store(unsigned long index)
{
	table.slots[index] = 1;
	return 0;
}
EXPORT_SYMBOL_GPL(victim_store);

/* The last two arguments arrive on the stack. */
long victim_add(long a, long b, long c, long d, long e, long f, long g, long h)
{
	return a + b + c + d + e + f + g + h;
}
EXPORT_SYMBOL_GPL(victim_add);

struct victim_flags victim_flags;
EXPORT_SYMBOL_GPL(victim_flags);

static int decline(void)
{
	return -EIO;
}

/* No code puts this one into a hook. */
static int agree(long unused)
{
	return 0;
}

victim_hook_t *victim_hook = decline;
EXPORT_SYMBOL_GPL(victim_hook);
victim_hook_t *victim_hooks[2] = { decline, decline };
EXPORT_SYMBOL_GPL(victim_hooks);

int victim_call_hook(unsigned long which)
{
	return which < ARRAY_SIZE(victim_hooks) ? victim_hooks[which]() : victim_hook();
}
EXPORT_SYMBOL_GPL(victim_call_hook);

ACTION(report)
{
	pr_info("victim: global=%p heap=%p spare=%ld\n", &global, heap, READ_ONCE(table.spare));
	pr_info("victim: flags=%p agree=%p spared=%p\n", &victim_flags, agree, &spared);
	return rtnl_is_locked() * 0;
}

/* None of this is ever freed. */
ACTION(report_more)
{
	void *small = kmalloc(100, GFP_KERNEL), *pages = vzalloc(PAGE_SIZE);
	long __percpu *each = alloc_percpu(long);

	if (!small || !pages || !each)
		return -ENOMEM;
	memset(small, 0x55, 100);
	this_cpu_inc(counter);
	pr_info("victim: small=%p pages=%p each=%p counter=%p\n", small, pages, per_cpu_ptr(each, 0),
		per_cpu_ptr(&counter, 0));
	return 0;
}

/* It has no part in packets, so it is in none of their classes. */
ACTION(poke)
{
	return flip(number);
}

UNLOCKED_ACTION(hold)
{
	long local = 0;

	pr_info("victim: stack=%p\n", &local);
	/* A local has a name only while its function is in a call. */
	wait_for_completion(&released);
	return 0;
}

ACTION(release)
{
	complete(number ? &spared : &released);
	return 0;
}

ACTION(warn)
{
	WARN(number, "victim: a warning that was asked for\n");
	return 0;
}

static int __init victim_init(void)
{
	heap = kcalloc(4, sizeof(*heap), GFP_KERNEL);
	return heap ? 0 : -ENOMEM;
}
module_init(victim_init);

static void __exit victim_exit(void)
{
	kfree(heap);
}
module_exit(victim_exit);

MODULE_LICENSE("GPL");
