/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Open calls into modules. Each has a frame on the core's stack, and a stack of the module's. The
 * monitor keeps neither, and believes of each only what its writer could do anyway.
 */

#ifndef _BULKHEAD_STATE_CALLS_H
#define _BULKHEAD_STATE_CALLS_H

#include <linux/bulkhead_tasks.h>

#include "state/root.h"

/* As gates/gate.S pushes it. The module's calls into the core run on the stack below. */
struct bulkhead_call {
	/* Whatever a callee takes for its stack arguments lies here. */
	unsigned long gap[BULKHEAD_ARGUMENT_BYTES / sizeof(long)];
	/* The module's latest call into the core. The arguments are kept only if they are checked. */
	unsigned long outgoing[6];
	/* With @has_creds: the task's when the call began, unless its own; those last prepared. */
	const struct cred *overridden, *prepared;
	struct bulkhead_errand errand;
	struct bulkhead_call *outer;
	/* The caller's. */
	u32 flags;
	/* The module has had an oops, or the call is known to be beyond recovery. */
	bool has_oopsed, is_lost;
	bool has_creds;
	/* What &bulkhead_running is for it, and the caller's preemption count. */
	u32 running __aligned(8), count;
	/* The start of the route that it came by. */
	s32 address;
	u16 source, way;
	struct bulkhead_errand incoming;
	unsigned long arguments[6];
	/* The caller's frame record. */
	const unsigned long *bp;
};

/* What a module pushes when it leaves for the core. */
struct bulkhead_leaving {
	unsigned long r15, r14, r13, r12, bx, bp, ip;
	unsigned long arguments[];
};

/* A lock that a call has taken. */
struct bulkhead_note {
	unsigned long lock, result;
	/* NULL if there is none, and BULKHEAD_OWED for a lock that was given but not taken. */
	void (*release)(unsigned long lock, unsigned long result);
};

#define BULKHEAD_OWED	((void *)1)
#define BULKHEAD_NOTES	10

/* Only the stack's owner writes it. */
struct bulkhead_head {
	/* STACK_FREE, the number of the CPU that runs on it, or its &struct bulkhead_leaving. */
	long state;
	/* What the module has added to its task's pagefault_disabled, during this call. */
	unsigned int faults_off;
	/* Once more have come than fit, it stays one above that. */
	u16 nr_notes, nr_owed;
	struct bulkhead_note notes[BULKHEAD_NOTES];
};

/* The core's own memory. It is 0 while the core runs, and else a party << 16 | its stack's slot. */
DECLARE_PER_CPU(u32, bulkhead_running);

/* The arena's start, for guarded code. Until that is known, no stack pointer is near it. */
extern unsigned long bulkhead_shadowed;

#define bulkhead_for_each_call(call) \
	for (call = this_cpu_read(bulkhead_top); call; call = call->outer)

static inline u32 bulkhead_owner_of(u16 slot)
{
	return bulkhead_from_party(bulkhead_switchboard.owners[slot]);
}

static inline struct bulkhead_head *bulkhead_head_of(u16 slot)
{
	return (void *)bulkhead_root.heads + ((size_t)slot << STACK_SLOT_SHIFT);
}

static inline unsigned long bulkhead_base_of(u16 slot)
{
	return (unsigned long)bulkhead_head_of(slot) + STACK_HEAD_SIZE - THREAD_SIZE;
}

#define BULKHEAD_ARENA_SIZE	BIT(ARENA_SHIFT)
/* A slot has the stack, and perhaps its shadow. */
#define BULKHEAD_SLOT_PARTS	(1 + BULKHEAD_GUARDS_MODULES)

/* vmalloc() fills its range from both ends, and so stays away from here. */
static inline unsigned long bulkhead_arena_start(void)
{
	return ALIGN(VMALLOC_START + (VMALLOC_END - VMALLOC_START) / 2, PUD_SIZE);
}

static inline unsigned long bulkhead_slot_part(u16 slot, unsigned int part)
{
	return bulkhead_base_of(slot) - part * SHADOW_DISTANCE;
}

static inline bool bulkhead_is_on_stack(u16 slot, unsigned long address, size_t size)
{
	return address - bulkhead_base_of(slot) <= THREAD_SIZE - size;
}

/* passes/Bounds.cpp puts one behind each of a module's locals. */
static inline bool bulkhead_is_tripwire(const unsigned long *word)
{
	return *word == ~(unsigned long)word;
}

/* Returns the slot of the module's stack at an address, or 0. */
static inline u16 bulkhead_stack_at(unsigned long address)
{
	unsigned long offset = address - bulkhead_base_of(0), slot = offset >> STACK_SLOT_SHIFT;

	if (slot >= STACK_SLOTS || offset & (STACK_SLOT_SIZE - THREAD_SIZE))
		return 0;
	return READ_ONCE(bulkhead_switchboard.owners[slot]) ? slot : 0;
}

/* Returns where a stack's code has stopped, or NULL. */
static inline const struct bulkhead_leaving *bulkhead_leaving_of(u16 slot)
{
	long state = READ_ONCE(bulkhead_head_of(slot)->state);

	return bulkhead_is_on_stack(slot, state, sizeof(struct bulkhead_leaving)) ? (void *)state : NULL;
}

/* The rights of whoever runs, but for the monitor. */
static inline u32 bulkhead_own_rights(void)
{
	u16 slot = this_cpu_read(bulkhead_running);

	return slot ? bulkhead_switchboard.rights[slot] : bulkhead_root.core_rights;
}

/* The compartment that the monitor is serving. */
static inline u32 bulkhead_asker(void)
{
	return bulkhead_cpu(smp_processor_id())->asker;
}

#endif /* _BULKHEAD_STATE_CALLS_H */
