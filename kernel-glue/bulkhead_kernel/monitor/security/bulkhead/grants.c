// SPDX-License-Identifier: GPL-2.0
/*
 * Out-parameters. A compartment that passes a pointer into an object of its own, as an argument
 * that the callee is known to write through, grants the bytes from there to the object's end. The
 * grant lasts while the call is open, holds for that task alone, and can be passed on.
 */

#include <linux/sched.h>

#include "calls.h"
#include "grants.h"
#include "locals.h"

#define MAX_HOPS	4

static bool passes(const struct bulkhead_call *call, unsigned long start, unsigned long address)
{
	const unsigned long *arguments = call->caller.reversed_arguments;
	u32 n = ARRAY_SIZE(call->caller.reversed_arguments), uses;

	if (call->function == BULKHEAD_NONE)
		return false;
	uses = bulkhead_root.policy.functions[call->function].uses;
	for (; uses && n; uses >>= BULKHEAD_USE_BITS) {
		enum bulkhead_use use = uses & (BIT(BULKHEAD_USE_BITS) - 1);
		unsigned long pointer = arguments[--n];

		if ((use == BULKHEAD_USE_CHANGES || use == BULKHEAD_USE_WRITES) &&
		    bulkhead_home_of(pointer) - start <= address - start)
			return true;
	}
	return false;
}

static bool is_granted(const struct bulkhead_instance *instance, unsigned long address, u32 writer,
		       unsigned int hops)
{
	u32 i;

	for (i = 0; hops && i < READ_ONCE(bulkhead_root.nr_calls); i++) {
		const struct bulkhead_call *call = &bulkhead_root.calls[i];

		if (READ_ONCE(call->task) == current && call->target == writer &&
		    passes(call, instance->start, address) &&
		    (call->source == instance->owner ||
		     is_granted(instance, address, call->source, hops - 1)))
			return true;
	}
	return false;
}

bool bulkhead_is_granted(const struct bulkhead_instance *instance, unsigned long address,
			 u32 writer)
{
	return is_granted(instance, address, writer, MAX_HOPS);
}
