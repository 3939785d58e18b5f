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
#include "entries.h"

struct bulkhead_call;
struct bulkhead_faults;
struct bulkhead_log;
struct bulkhead_module;
struct bulkhead_site_info;
struct bulkhead_stacks;

enum bulkhead_counter {
	BULKHEAD_CALLS,
	BULKHEAD_INTERRUPTS,
	BULKHEAD_FAULTS,
	BULKHEAD_MEDIATED,
	BULKHEAD_TRANSFERRED,
	BULKHEAD_CHECKED,
	BULKHEAD_DENIED,
	BULKHEAD_COUNTERS
};

/* A compartment at run time. */
struct bulkhead_domain {
	/* 0 for the core, and while it has none. domains.c says when that is. */
	u32 key;
	/* Its PKRS, or 0 if it has never been loaded. */
	u32 rights;
	u32 nr_modules;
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
	/* The address of the last store, if its page was given another key. */
	unsigned long retried;
	/* The call that the running module is in; NULL while the core runs. */
	struct bulkhead_call *open;
};

struct bulkhead_root {
	/* A policy is loaded. This and all that is not marked below never change afterwards. */
	u32 active;
	u32 core_rights;
	void *cpus;
	/* Only ever set. */
	bool enforcing;
	/* A bit for the key of each class. */
	u32 class_keys;
	/* Keys that the kernel was built to share in a way that this policy does not. */
	u32 idle_keys;
	struct bulkhead_policy policy;
	struct bulkhead_domain *domains;
	/* The core's functions that the policy names. */
	struct bulkhead_entries entries;
	/* The policy's gates, by source and function, and how often each changed rights. */
	struct bulkhead_index gate_index;
	atomic64_t *gate_counts;
	struct bulkhead_faults *faults;
	/* One for each allocation site of the core. */
	struct bulkhead_site_info *site_info;
	/* For each class, the pool of locals. */
	void *slots[BULKHEAD_KEYS];
	struct bulkhead_stacks *stacks;
	struct bulkhead_log *log;
	struct bulkhead_call *calls;

	/* Guards what follows, @stacks and @log. */
	arch_spinlock_t lock;
	/* The newest first. Readers need no lock, since a grace period precedes freeing. */
	struct bulkhead_module *modules;
	/* The same, by number from 1 on; and for each page of the modules' area, a number or 0. */
	struct bulkhead_module **numbered;
	u16 *module_map;
	struct bulkhead_call *free_calls;
	/* How many of @calls have ever been used. */
	u32 nr_calls;
} __aligned(PAGE_SIZE);

extern struct bulkhead_root bulkhead_root;

/* Lets a checked pointer hold one of the monitor's functions, which no policy has seen. */
#define BULKHEAD_CALLBACK(function) \
	static void *const function##_callback __used __section(".bulkhead.callbacks") = function

/* The compartment of vmlinux. */
#define BULKHEAD_CORE (bulkhead_root.policy.core)

/* Serialises the core's side of loading the policy, modules and stacks. */
extern struct mutex bulkhead_mutex;

/* What the core may ask of the monitor, with bulkhead_service(). A module may ask the last. */
enum bulkhead_service {
	BULKHEAD_ENFORCE,
	BULKHEAD_LINK_MODULE,
	BULKHEAD_UNLINK_MODULE,
	BULKHEAD_RELEASE_KEY,
	BULKHEAD_ADD_STACK,
	BULKHEAD_REMOVE_STACK,
	BULKHEAD_DROP_CALLS,
	BULKHEAD_LOG_REFUSAL,
	BULKHEAD_REFUSE_POINTER,
};

static inline struct bulkhead_cpu *bulkhead_cpu(unsigned int cpu)
{
	return bulkhead_root.cpus + ((size_t)cpu << CPU_SHIFT);
}

static inline u32 bulkhead_rights(u32 compartment)
{
	return bulkhead_root.domains[compartment].rights;
}

#endif /* _BULKHEAD_MONITOR_H */
