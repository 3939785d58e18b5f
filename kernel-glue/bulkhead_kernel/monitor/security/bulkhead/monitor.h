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

/* The bytes of stack arguments that a call passes on. The compiler refuses more. */
#define BULKHEAD_ARGUMENT_BYTES	256

struct bulkhead_call;
struct bulkhead_check_runs;
struct bulkhead_faults;
struct bulkhead_log;
struct bulkhead_module;
struct bulkhead_page;
struct bulkhead_site_info;
struct bulkhead_space;
struct bulkhead_stack;
struct bulkhead_stacks;

enum bulkhead_counter {
	BULKHEAD_CALLS,
	BULKHEAD_INTERRUPTS,
	BULKHEAD_FAULTS,
	BULKHEAD_MEDIATED,
	BULKHEAD_TRANSFERRED,
	BULKHEAD_CHECKED,
	BULKHEAD_DENIED,
	BULKHEAD_SWITCHES,
	BULKHEAD_COUNTERS
};

/* A compartment at run time. */
struct bulkhead_domain {
	/* The policy's, and its PKRS. Both are 0 until it is first loaded, as the core's key is. */
	u32 key;
	u32 rights;
	u32 nr_modules;
	u32 nr_free_stacks;
	struct bulkhead_stack *free_stacks;
	/* Those with its tag. Guarded by the tables' lock. */
	unsigned long nr_pages;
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
	unsigned long gs_base;
	/* One store is being let through: the instruction at @step_ip. */
	u32 stepping;
	bool step_repeats;
	unsigned long step_ip, step_flags;
	/* The address of the last store, if its page was given another key. */
	unsigned long retried;
	/* The call that the running module is in; NULL while the core runs. */
	struct bulkhead_call *open;
	/* What CR3 holds in space 0. */
	unsigned long task_root;
	u32 space;
	/* A frame for a root with both halves. The tables' lock guards it, and @lent_to, its space. */
	u32 lent_root, lent_to;
	bool has_user_half;
	/* Where it maps the page of switches. */
	unsigned long switches;
	u64 *switches_entry;
	/* Stack arguments that are being checked, out of their caller's reach. */
	unsigned long arguments[BULKHEAD_ARGUMENT_BYTES / sizeof(long)];
	/* The functions of recent return addresses, each good until the next module is linked. */
	struct {
		unsigned long ip, start;
		u64 nr_links;
	} functions[64];
};

struct bulkhead_root {
	/* A policy is loaded. This and all that is not marked below never change afterwards. */
	u32 active;
	u32 core_rights;
	void *cpus;
	unsigned long cr4_pins;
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
	/* The policy's objects by name, and its gates by source and function. */
	struct bulkhead_index object_index, gate_index;
	/* For each gate, its checks, and how often it changed rights. */
	struct bulkhead_check_runs *gate_checks;
	atomic64_t *gate_counts;
	struct bulkhead_faults *faults;
	/* One for each allocation site of the core. */
	struct bulkhead_site_info *site_info;
	/* For each class, the pool of locals. */
	void *slots[BULKHEAD_KEYS];
	struct bulkhead_stacks *stacks;
	struct bulkhead_log *log;
	struct bulkhead_call *calls;
	struct bulkhead_page *pages;
	unsigned long nr_pages;
	struct bulkhead_space *spaces;
	u32 nr_spaces;
	/* The entry that maps the page of switches. */
	u64 switches;

	/* Guards the kernel's tables, @spaces, tags and the spares. It comes before @lock. */
	arch_spinlock_t tables_lock;
	/* The first frame of those that wait to become copies. */
	u32 spares, nr_spares;

	/* Guards what follows, @stacks and @log. */
	arch_spinlock_t lock;
	/* The newest first. Readers need no lock, since a grace period precedes freeing. */
	struct bulkhead_module *modules;
	/* The same, by number from 1 on; and for each page of the modules' area, a number or 0. */
	struct bulkhead_module **numbered;
	u16 *module_map;
	u64 nr_links;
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

/* What the core may ask of the monitor. A module may ask the last two. */
enum bulkhead_service {
	BULKHEAD_CHANGE_ENTRIES,
	BULKHEAD_LOAD_ROOT,
	BULKHEAD_ADOPT_ROOT,
	BULKHEAD_RELEASE_TABLE,
	BULKHEAD_RETAG,
	BULKHEAD_PATCH_CODE,
	BULKHEAD_ADD_SPARES,
	BULKHEAD_TRIM_COPIES,
	BULKHEAD_OPEN_DOMAIN,
	BULKHEAD_LINK_MODULE,
	BULKHEAD_UNLINK_MODULE,
	BULKHEAD_ADD_STACK,
	BULKHEAD_REMOVE_STACK,
	BULKHEAD_ENFORCE,
	BULKHEAD_DROP_CALLS,
	BULKHEAD_LOG_REFUSAL,
	BULKHEAD_DO_NOTHING,
	BULKHEAD_RUN_INSTRUCTION,
	BULKHEAD_REFUSE_POINTER,
};

static __always_inline long bulkhead_service(enum bulkhead_service service, const void *argument)
{
	return bulkhead_ask(service, argument, 0).error;
}

/* Ends the task, and its calls with it. */
static __always_inline void __noreturn bulkhead_oops(void)
{
	asm volatile("ud2");
	unreachable();
}

static inline struct bulkhead_cpu *bulkhead_cpu(unsigned int cpu)
{
	return bulkhead_root.cpus + ((size_t)cpu << CPU_SHIFT);
}

static inline u32 bulkhead_rights(u32 compartment)
{
	return bulkhead_root.domains[compartment].rights;
}

#endif /* _BULKHEAD_MONITOR_H */
