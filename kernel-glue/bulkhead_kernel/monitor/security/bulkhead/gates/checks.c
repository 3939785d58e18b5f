// SPDX-License-Identifier: GPL-2.0
/* The values that may cross a gate. */

#include <linux/bitops.h>
#include <linux/swab.h>
#include <linux/uaccess.h>

#include "entry/services.h"
#include "gates/checks.h"
#include "gates/supply.h"
#include "state/log.h"
#include "state/lookup.h"

#define REGISTERS	6

unsigned long bulkhead_passing_ip(const struct bulkhead_passing *passing)
{
	const struct bulkhead_leaving *leaving =
		passing->running ? bulkhead_leaving_of(passing->running) : NULL;

	return leaving ? READ_ONCE(leaving->ip) : passing->ip;
}

/* Takes the register or the stack slot that holds the value, or a pointer to it. */
static bool passes(const struct bulkhead_check *check, u64 value)
{
	const struct bulkhead_range *range;

	if (check->offset != BULKHEAD_NONE) {
		const void *address = (void *)value + check->offset;

		/* With no memory there, no value crosses. */
		if (copy_from_kernel_nofault(&value, address, check->width / 8))
			return true;
	}
	value &= GENMASK_ULL(check->width - 1, 0);
	if (check->big_endian)
		value = swab64(value) >> (64 - check->width);
	if (check->is_signed)
		value = sign_extend64(value, check->width - 1);
	bulkhead_for_each(range, ranges, check->ranges)
		if (value - range->low <= range->high - range->low)
			return true;
	return false;
}

/* Returns 0 to go on, or the error that the caller gets instead. */
static noinline long refuse(const struct bulkhead_check *check,
			    const struct bulkhead_function *function, u32 sender, unsigned long ip)
{
	struct bulkhead_event event = {
		.kind = "value",
		.compartment = sender,
		.ip = ip,
		.object = bulkhead_string(function->name),
		.field = bulkhead_string(check->value),
		.rule = "the value is outside its ranges",
	};

	/* A value that the callee refuses is legal, and gets the callee's own answer. */
	if (check->origin == BULKHEAD_ORIGIN_GUARD)
		return bulkhead_root.enforcing ? -(long)check->error : 0;
	return bulkhead_service(BULKHEAD_LOG_REFUSAL, &event) ? -(long)(check->error ?: EPERM) : 0;
}

long bulkhead_check_arguments(const struct bulkhead_passing *passing,
			      const struct bulkhead_function *callee)
{
	u32 source = bulkhead_passing_source(passing);
	const struct bulkhead_check *check;
	long error;

	bulkhead_for_each(check, checks, callee->checks) {
		u32 n = check->argument;

		if (!bulkhead_check_applies(check, callee, source) ||
		    n >= REGISTERS + BULKHEAD_ARGUMENT_BYTES / 8)
			continue;
		this_cpu_inc(bulkhead_supplies[passing->running >> 16]->checked);
		if (passes(check, n < REGISTERS ? passing->arguments[n] : passing->stack[n - REGISTERS]))
			continue;
		error = refuse(check, callee, source, bulkhead_passing_ip(passing));
		if (error)
			return error;
	}
	return 0;
}

/* Returns the result, or the error that the caller gets instead. */
long bulkhead_check_result(u32 source, u32 function, long result)
{
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	const struct bulkhead_check *check;
	long error;

	bulkhead_for_each(check, checks, callee->checks) {
		if (!bulkhead_check_applies(check, callee, source) || check->argument != BULKHEAD_NONE)
			continue;
		this_cpu_inc(bulkhead_supplies[bulkhead_party_of(callee->compartment)]->checked);
		error = passes(check, result) ? 0 : refuse(check, callee, callee->compartment, 0);
		if (error)
			return error;
	}
	return result;
}
