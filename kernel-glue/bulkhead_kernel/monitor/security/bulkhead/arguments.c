// SPDX-License-Identifier: GPL-2.0
/*
 * A gated function writes and frees with its own rights, so its caller could use it on memory that
 * is not the caller's. The policy says what each function does with each pointer.
 */

#include "access.h"
#include "arguments.h"
#include "heap.h"
#include "keys.h"
#include "policy.h"

#define REGISTERS	6

static enum bulkhead_use use_of(u32 uses)
{
	return uses & (BIT(BULKHEAD_USE_BITS) - 1);
}

static unsigned long argument(const struct bulkhead_regs *regs, u32 n)
{
	return regs->reversed_arguments[REGISTERS - 1 - n];
}

static noinline bool may_pass(u32 source, const struct bulkhead_function *callee, unsigned long ip,
			      enum bulkhead_use use, unsigned long pointer)
{
	struct bulkhead_event event = {
		.kind = use >= BULKHEAD_USE_RELEASES ? "free" : "argument",
		.compartment = source,
		.ip = ip,
		.function = bulkhead_string(callee->name),
		.size = 1,
	};

	if (use >= BULKHEAD_USE_RELEASES)
		return bulkhead_may_free(pointer, &event) || !bulkhead_deny(&event);
	return (use == BULKHEAD_USE_WRITES ? bulkhead_may_hand : bulkhead_may_show)(pointer, &event) ||
	       !bulkhead_deny(&event);
}

/* The function's arguments start at register number @skip. Returns 0, or the caller's error. */
long bulkhead_check_pointers(u32 source, u32 function, const struct bulkhead_regs *regs, u32 skip)
{
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	unsigned long freed = 0;
	u32 n, uses = callee->uses;

	for (n = skip; uses && n < REGISTERS; n++, uses >>= BULKHEAD_USE_BITS) {
		enum bulkhead_use use = use_of(uses);
		unsigned long pointer = argument(regs, n);

		if (use == BULKHEAD_USE_NONE || pointer < PAGE_SIZE || IS_ERR_VALUE(pointer) ||
		    (use < BULKHEAD_USE_RELEASES && bulkhead_can_write(pointer)))
			continue;
		/* kvfree_call_rcu() takes a member of the object, and then that member's offset. */
		if (use == BULKHEAD_USE_RELEASES && n + 1 < REGISTERS &&
		    use_of(uses >> BULKHEAD_USE_BITS) == use && argument(regs, n + 1) < PAGE_SIZE)
			pointer -= argument(regs, n + 1);
		if (!may_pass(source, callee, regs->ip, use, pointer))
			return -EPERM;
		if (use == BULKHEAD_USE_FREES)
			freed = pointer;
	}
	if (freed)
		bulkhead_vacate_slot(freed);
	return 0;
}
