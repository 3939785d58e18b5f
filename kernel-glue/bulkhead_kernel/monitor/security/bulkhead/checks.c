// SPDX-License-Identifier: GPL-2.0
/* The values that may cross a gate. */

#include <linux/bitops.h>
#include <linux/swab.h>
#include <linux/uaccess.h>

#include "calls.h"
#include "checks.h"
#include "policy.h"
#include "stats.h"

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
static long judge(const struct bulkhead_check *check, const struct bulkhead_function *function,
		  u32 sender, unsigned long ip, u64 value)
{
	struct bulkhead_event event = {
		.kind = "value",
		.compartment = sender,
		.ip = ip,
		.object = bulkhead_string(function->name),
		.field = bulkhead_string(check->value),
		.rule = "the value is outside its ranges",
	};

	bulkhead_count(sender, BULKHEAD_CHECKED);
	if (passes(check, value))
		return 0;
	/* A value that the callee refuses is legal, and gets the callee's own answer. */
	if (check->origin == BULKHEAD_ORIGIN_GUARD)
		return bulkhead_root.enforcing ? -(long)check->error : 0;
	return bulkhead_deny(&event) ? -(long)(check->error ?: EPERM) : 0;
}

/* Within a compartment, only rules count. */
static bool applies(const struct bulkhead_check *check, const struct bulkhead_function *callee,
		    u32 source)
{
	return (check->source == BULKHEAD_NONE || check->source == source) &&
	       (callee->compartment != source || check->origin == BULKHEAD_ORIGIN_RULE);
}

bool bulkhead_is_ruled(const struct bulkhead_function *function)
{
	const struct bulkhead_check *check;

	bulkhead_for_each(check, checks, function->checks)
		if (check->origin == BULKHEAD_ORIGIN_RULE)
			return true;
	return false;
}

/* Says whether a rule checks the result, so that the call has to come back through the monitor. */
bool bulkhead_checks_result(u32 source, u32 function)
{
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	const struct bulkhead_check *check;

	bulkhead_for_each(check, checks, callee->checks)
		if (applies(check, callee, source) && check->argument == BULKHEAD_NONE &&
		    check->origin == BULKHEAD_ORIGIN_RULE)
			return true;
	return false;
}

struct bulkhead_check_runs bulkhead_find_checks(u32 source, u32 function)
{
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	struct bulkhead_check_runs runs = {};
	const struct bulkhead_check *check;

	bulkhead_for_each(check, checks, callee->checks) {
		struct bulkhead_slice *run =
			check->argument == BULKHEAD_NONE ? &runs.result : &runs.arguments;
		u32 number = check - bulkhead_root.policy.checks;

		if (!applies(check, callee, source))
			continue;
		if (!run->length)
			run->first = number;
		run->length = number + 1 - run->first;
	}
	return runs;
}

long bulkhead_check_arguments(u32 source, u32 function, struct bulkhead_slice run,
			      const struct bulkhead_regs *regs, const unsigned long *stack)
{
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	const u32 registers = ARRAY_SIZE(regs->reversed_arguments);
	const struct bulkhead_check *check;
	long error;

	bulkhead_for_each(check, checks, run) {
		u32 n = check->argument;

		if (!applies(check, callee, source) ||
		    n >= registers + BULKHEAD_ARGUMENT_BYTES / 8)
			continue;
		error = judge(check, callee, source, regs->ip, n < registers ?
			      regs->reversed_arguments[registers - 1 - n] : stack[n - registers]);
		if (error)
			return error;
	}
	return 0;
}

long bulkhead_check_result(u32 source, u32 function, struct bulkhead_slice run,
			   unsigned long result)
{
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	const struct bulkhead_check *check;
	long error;

	bulkhead_for_each(check, checks, run) {
		if (!applies(check, callee, source) || check->argument != BULKHEAD_NONE)
			continue;
		error = judge(check, callee, callee->compartment, 0, result);
		if (error)
			return error;
	}
	return 0;
}
