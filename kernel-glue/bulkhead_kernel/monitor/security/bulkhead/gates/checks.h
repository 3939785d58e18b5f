/* SPDX-License-Identifier: GPL-2.0 */
/* The values that may cross a gate. All of this runs as the core. */

#ifndef _BULKHEAD_GATES_CHECKS_H
#define _BULKHEAD_GATES_CHECKS_H

#include "state/calls.h"

/* What a caller passes, out of its reach. */
struct bulkhead_passing {
	/* The caller's &bulkhead_running. */
	u32 running;
	unsigned long *arguments;
	/* NULL if no check reads the stack. */
	unsigned long *stack;
	/* Where the core calls from. A module's stack has that. */
	unsigned long ip;
};

static inline u32 bulkhead_passing_source(const struct bulkhead_passing *passing)
{
	return bulkhead_from_party(passing->running >> 16);
}

unsigned long bulkhead_passing_ip(const struct bulkhead_passing *passing);
long bulkhead_check_arguments(const struct bulkhead_passing *passing,
			      const struct bulkhead_function *callee);
long bulkhead_check_result(u32 source, u32 function, long result);

#endif /* _BULKHEAD_GATES_CHECKS_H */
