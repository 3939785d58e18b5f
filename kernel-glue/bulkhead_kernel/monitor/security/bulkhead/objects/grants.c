// SPDX-License-Identifier: GPL-2.0
/*
 * Out-parameters. A compartment that passes a pointer into an object of its own, as an argument
 * that the callee is known to write through, grants the bytes from there to the object's end. The
 * grant lasts while the call is open, holds for that task alone, and can be passed on.
 */

#include "objects/errands.h"
#include "objects/grants.h"
#include "objects/slots.h"

#define MAX_HOPS	4

static bool passes(struct bulkhead_errand errand, const unsigned long *arguments,
		   unsigned long start, unsigned long address)
{
	u32 n, uses, function = bulkhead_function_of(errand);

	if (function >= bulkhead_root.policy.nr_functions)
		return false;
	uses = bulkhead_root.policy.functions[function].uses;
	for (n = 0; uses && n < 6; n++, uses >>= BULKHEAD_USE_BITS) {
		enum bulkhead_use use = uses % BULKHEAD_USE_COUNTED;

		if ((use == BULKHEAD_USE_CHANGES || use == BULKHEAD_USE_WRITES) &&
		    bulkhead_home_of(arguments[n]) - start <= address - start)
			return true;
	}
	return false;
}

static bool is_granted(const struct bulkhead_instance *instance, unsigned long address, u32 writer,
		       unsigned int hops)
{
	const struct bulkhead_call *call;

	bulkhead_for_each_call(call) {
		u32 module = bulkhead_owner_of(call->running), source = BULKHEAD_NONE;

		if (writer == BULKHEAD_CORE &&
		    passes(call->errand, call->outgoing, instance->start, address))
			source = module;
		if (writer == module && passes(call->incoming, call->arguments, instance->start, address))
			source = bulkhead_from_party(call->source);
		if (source == instance->owner ||
		    (source != BULKHEAD_NONE && hops > 1 && is_granted(instance, address, source, hops - 1)))
			return true;
	}
	return false;
}

bool bulkhead_is_granted(const struct bulkhead_instance *instance, unsigned long address,
			 u32 writer)
{
	return is_granted(instance, address, writer, MAX_HOPS);
}
