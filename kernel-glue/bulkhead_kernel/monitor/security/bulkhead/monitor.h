/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The monitor's state. All of it lies under the monitor's key: anyone may read it, and it changes
 * only between enter_monitor and the return from bulkhead_dispatch(), with interrupts off.
 */

#ifndef _BULKHEAD_MONITOR_H
#define _BULKHEAD_MONITOR_H

#include <linux/atomic.h>
#include <linux/bulkhead.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "blob.h"
#include "entry.h"

struct bulkhead_call;
struct bulkhead_entry;
struct bulkhead_log;
struct bulkhead_module;
struct bulkhead_stacks;

enum bulkhead_counter {
	BULKHEAD_CALLS,
	BULKHEAD_INTERRUPTS,
	BULKHEAD_MEDIATED,
	BULKHEAD_CHECKED,
	BULKHEAD_DENIED,
	BULKHEAD_COUNTERS
};

/* A compartment at run time. */
struct bulkhead_domain {
	/* Given when its first module loads, and never taken back. The core's is 0. */
	u32 key;
	atomic64_t counters[BULKHEAD_COUNTERS];
};

/* Owned by its CPU. */
struct bulkhead_cpu {
	/* Where the CPU goes on when it leaves the monitor. */
	struct bulkhead_regs resume;
	unsigned long sp;
	/* Its PKRS whenever it is not @busy in the monitor. */
	u32 rights;
	u32 busy;
	/* One store is being let through: the instruction at @step_ip. */
	u32 stepping;
	bool step_repeats;
	unsigned long step_ip, step_flags;
	/* The call that the running module is in; NULL while the core runs. */
	struct bulkhead_call *open;
};

struct bulkhead_root {
	/* A policy is loaded. This and all that is not marked below never change afterwards. */
	u32 active;
	/* Only ever set. */
	bool enforcing;
	void *cpus;
	struct bulkhead_policy policy;
	struct bulkhead_domain *domains;
	/* The core's functions that the policy names, by address. */
	struct bulkhead_entry *entries;
	u32 nr_entries;
	struct bulkhead_stacks *stacks;
	struct bulkhead_log *log;
	struct bulkhead_call *calls;

	/* Guards what follows, @stacks and @log. */
	arch_spinlock_t lock;
	/* The newest first. Readers need no lock, since a grace period precedes freeing. */
	struct bulkhead_module *modules;
	struct bulkhead_call *free_calls;
	/* How many of @calls have ever been used. */
	u32 nr_calls;
} __aligned(PAGE_SIZE);

extern struct bulkhead_root bulkhead_root;

/* The compartment of vmlinux. */
#define BULKHEAD_CORE (bulkhead_root.policy.core)

/* Serialises the core's side of loading the policy, modules and stacks. */
extern struct mutex bulkhead_mutex;

/* What the core may ask of the monitor, with bulkhead_service(). */
enum bulkhead_service {
	BULKHEAD_ENFORCE,
	BULKHEAD_LINK_MODULE,
	BULKHEAD_UNLINK_MODULE,
	BULKHEAD_ADD_STACK,
	BULKHEAD_DROP_CALLS,
	BULKHEAD_LOG_REFUSAL,
};

static inline struct bulkhead_cpu *bulkhead_cpu(unsigned int cpu)
{
	return bulkhead_root.cpus + ((size_t)cpu << CPU_SHIFT);
}

static inline void bulkhead_count(u32 compartment, enum bulkhead_counter counter)
{
	atomic64_inc(&bulkhead_root.domains[compartment].counters[counter]);
}

static inline u32 bulkhead_rights(u32 compartment)
{
	return RIGHTS_OF(bulkhead_root.domains[compartment].key);
}

#endif /* _BULKHEAD_MONITOR_H */
