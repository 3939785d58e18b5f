/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The monitor's state. All of it lies under the monitor's key: anyone may read it, and it changes
 * only within bulkhead_dispatch(), with interrupts off.
 */

#ifndef _BULKHEAD_STATE_ROOT_H
#define _BULKHEAD_STATE_ROOT_H

#include <linux/atomic.h>
#include <linux/bulkhead_machine.h>
#include <linux/irq_work.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "policy/blob.h"
#include "policy/entries.h"
#include "state/routes.h"

struct bulkhead_edition;
struct bulkhead_faults;
struct bulkhead_log;
struct bulkhead_module;
struct bulkhead_page;
struct bulkhead_site_info;
struct bulkhead_space;

/* The monitor's own. The gates count in &struct bulkhead_supply. */
enum bulkhead_counter {
	BULKHEAD_FAULTS,
	BULKHEAD_MEDIATED,
	BULKHEAD_TRANSFERRED,
	BULKHEAD_DENIED,
	BULKHEAD_SWITCHES,
	BULKHEAD_COUNTERS
};

/* A compartment at run time. */
struct bulkhead_domain {
	/* The policy's, and its rights. Both are 0 until it is first loaded, as the core's key is. */
	u32 key;
	u32 rights;
	u32 nr_modules;
	/* What the policy does not allow it is only logged. */
	bool is_audited;
	/* Those with its tag. Guarded by the tables' lock. */
	unsigned long nr_pages;
	atomic64_t counters[BULKHEAD_COUNTERS];
};

/* Owned by its CPU. */
struct bulkhead_cpu {
	/* Of whoever entered the monitor. The flags and the return address lie at @sp. */
	unsigned long sp, bp;
	u32 busy;
	/* One store is being let through. */
	u32 stepping;
	/* The rights that the monitor is left with. */
	u32 rights;
	/* The compartment that entered it. */
	u32 asker;
	unsigned long gs_base, exception_stacks, exception_bytes;
	/* The route of a call that the switchboard cannot hold. */
	struct bulkhead_route route;
	/* What the stepped instruction starts with, and the flags that it had. */
	struct pt_regs step;
	unsigned long step_flags;
	/* The asker's &bulkhead_running. The monitor's own code runs with 0 there. */
	u32 running;
	/* The size of an element, if the stepped instruction repeats. */
	u8 step_unit;
	/* DEBUGCTL.BTF was set before the step. */
	bool stepped_branches;
	/* The address of the last store, if its page was given another key. */
	unsigned long retried;
	/* What CR3 holds in space 0. */
	unsigned long task_root;
	/* The frame of its root is 0 for space 0. */
	u32 space, space_root;
	/* A frame for a root with both halves. The tables' lock guards it, and @lent_to, its space. */
	u32 lent_root, lent_to;
	bool has_user_half;
	/* Where it maps the page of switches. */
	unsigned long switches;
	u64 *switches_entry;
};

#define BULKHEAD_PROBES	(IS_ENABLED(CONFIG_KPROBES) ? 4096 : 0)

/* A breakpoint that the core has had planted. Its address is 0 while it is unused. */
struct bulkhead_probe {
	unsigned long address;
	u8 replaced;
};

struct bulkhead_root {
	/* A policy is loaded. This and all that is not marked below never change afterwards. */
	u32 active;
	u32 core_rights;
	void *cpus;
	unsigned long cr4_pins;
	/* Where the head of stack 0 would be. */
	unsigned long heads;
	/* Only ever set. */
	bool enforcing;
	struct bulkhead_page *pages;
	unsigned long nr_pages;
	/* A bit for the key of each class. */
	u32 class_keys;
	/* Keys that the kernel was built to share in a way that this policy does not. */
	u32 idle_keys;
	u64 writing_bits;
	struct bulkhead_domain *domains;
	/* The sorted addresses of the core's calls that ftrace patches. */
	const unsigned long *traced;
	size_t nr_traced;
	/* BPF's interpreter. Generated code may be called wherever that may. */
	unsigned long interpreter;
	/* Functions of the gates that routes lead to. */
	const unsigned long *screened;
	unsigned long checked, reschedule, free_quickly, release;
	/* Where a call goes that the monitor has ended, with the reason. */
	unsigned long abandon;
	struct bulkhead_faults *faults;
	/* One for each allocation site of the core. */
	struct bulkhead_site_info *site_info;
	/* For each class, the pool of locals. */
	void *slots[BULKHEAD_KEYS];
	struct bulkhead_space *spaces;
	u32 nr_spaces;
	/* The entry that maps the page of switches. */
	u64 switches;

	/* These change with the policy, while all CPUs stand still. They lead into @edition. */
	const struct bulkhead_edition *edition;
	u32 edition_number;
	struct bulkhead_policy policy;
	/* The core's functions that the policy names. */
	struct bulkhead_entries entries;
	/* The policy's objects by name, and its gates by source and function. */
	struct bulkhead_index object_index, gate_index;
	struct bulkhead_log *log;

	/* Guards the kernel's tables, @spaces, tags, spares and probes. It comes before @lock. */
	arch_spinlock_t tables_lock;
	/* The first frame of those that wait to become copies. */
	u32 spares, nr_spares;
	struct bulkhead_probe probes[BULKHEAD_PROBES];

	/* Guards what follows, @log and the routes. */
	arch_spinlock_t lock;
	/* The newest first. Readers need no lock, since a grace period precedes freeing. */
	struct bulkhead_module *modules;
	/* The same, by number from 1 on; and for each page of the modules' area, a number or 0. */
	struct bulkhead_module **numbered;
	u16 *module_map;
	u64 nr_links;
} __aligned(PAGE_SIZE);

extern struct bulkhead_root bulkhead_root;

/* Lets a checked pointer hold one of the monitor's functions, which no policy has seen. */
#define BULKHEAD_CALLBACK(function) \
	static void *const function##_callback __used __section(".bulkhead.callbacks") = function

/* Only a declaration in C gives a symbol its version. */
#define EXPORT_FROM_ASSEMBLY(name)	EXPORT_SYMBOL(name)

/* The compartment of vmlinux. */
#define BULKHEAD_CORE (bulkhead_root.policy.core)

/* Serialises the core's side of loading the policy, modules and stacks. */
extern struct mutex bulkhead_mutex;

/* The kernel was booted with bulkhead=off. */
extern bool bulkhead_is_turned_off;
/* Has the worker top up what is taken in atomic context. It can be queued in any context. */
extern struct irq_work bulkhead_alarm;
/* The same for printing the log's new records. */
extern struct irq_work bulkhead_herald;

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

static inline bool bulkhead_is_enforced(u32 compartment)
{
	return bulkhead_root.enforcing && !bulkhead_root.domains[compartment].is_audited;
}

static inline bool bulkhead_is_monitor(void)
{
	return irqs_disabled() && bulkhead_cpu(raw_smp_processor_id())->busy;
}

/* The gates know a compartment as a party, which is 0 for the core. */
static inline u32 bulkhead_party_of(u32 compartment)
{
	return compartment == BULKHEAD_CORE ? 0 : compartment + 1;
}

static inline u32 bulkhead_from_party(u32 party)
{
	return party ? party - 1 : BULKHEAD_CORE;
}

#endif /* _BULKHEAD_STATE_ROOT_H */
