// SPDX-License-Identifier: GPL-2.0
/*
 * A gated function writes and frees with its own rights, so its caller could use it on memory that
 * is not the caller's. The policy says what each function does with each pointer.
 */

#include "access.h"
#include "arguments.h"
#include "calls.h"
#include "heap.h"
#include "keys.h"
#include "policy.h"
#include "stacks.h"

#define REGISTERS	6

static enum bulkhead_use use_of(u32 uses)
{
	return uses & (BIT(BULKHEAD_USE_BITS) - 1);
}

static unsigned long argument(const struct bulkhead_regs *regs, u32 n)
{
	return regs->reversed_arguments[REGISTERS - 1 - n];
}

static noinline bool may_pass(const struct bulkhead_cpu *cpu, const struct bulkhead_function *callee,
			      enum bulkhead_use use, unsigned long pointer)
{
	struct bulkhead_event event = {
		.kind = use >= BULKHEAD_USE_RELEASES ? "free" : "argument",
		.compartment = bulkhead_running(cpu),
		.ip = cpu->resume.ip,
		.function = bulkhead_string(callee->name),
		.size = 1,
	};

	if (use >= BULKHEAD_USE_RELEASES)
		return bulkhead_may_free(pointer, &event) || !bulkhead_deny(&event);
	return (use == BULKHEAD_USE_WRITES ? bulkhead_may_hand : bulkhead_may_show)(pointer, &event) ||
	       !bulkhead_deny(&event);
}

/* The key of a stack would take a walk of the page tables. */
static bool is_writable(const struct bulkhead_cpu *cpu, unsigned long pointer)
{
	return (cpu->open && pointer - cpu->open->stack->base < BULKHEAD_STACK_SIZE) ||
	       bulkhead_can_write(pointer);
}

/* The function's arguments start at register number @skip. Returns 0, or the caller's error. */
long bulkhead_check_pointers(const struct bulkhead_cpu *cpu, u32 function, u32 skip)
{
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	const struct bulkhead_regs *regs = &cpu->resume;
	unsigned long freed = 0;
	u32 n, uses = callee->uses;

	for (n = skip; uses && n < REGISTERS; n++, uses >>= BULKHEAD_USE_BITS) {
		enum bulkhead_use use = use_of(uses);
		unsigned long pointer = argument(regs, n);

		if (use == BULKHEAD_USE_NONE || pointer < PAGE_SIZE || IS_ERR_VALUE(pointer) ||
		    (use < BULKHEAD_USE_RELEASES && is_writable(cpu, pointer)))
			continue;
		/* kvfree_call_rcu() takes a member of the object, and then that member's offset. */
		if (use == BULKHEAD_USE_RELEASES && n + 1 < REGISTERS &&
		    use_of(uses >> BULKHEAD_USE_BITS) == use && argument(regs, n + 1) < PAGE_SIZE)
			pointer -= argument(regs, n + 1);
		if (!may_pass(cpu, callee, use, pointer))
			return -EPERM;
		if (use == BULKHEAD_USE_FREES)
			freed = pointer;
	}
	if (freed)
		bulkhead_vacate_slot(freed);
	return 0;
}
