/* SPDX-License-Identifier: GPL-2.0 */
/* The values that may cross a gate. */

#ifndef _BULKHEAD_CHECKS_H
#define _BULKHEAD_CHECKS_H

#include "monitor.h"

/* The shortest runs of a function's checks that hold all those which apply to one source. */
struct bulkhead_check_runs {
	struct bulkhead_slice arguments, result;
};

bool bulkhead_is_ruled(const struct bulkhead_function *function);
bool bulkhead_checks_result(u32 source, u32 function);
struct bulkhead_check_runs bulkhead_find_checks(u32 source, u32 function);
long bulkhead_check_arguments(u32 source, u32 function, struct bulkhead_slice run,
			      const struct bulkhead_regs *regs, const unsigned long *stack);
long bulkhead_check_result(u32 source, u32 function, struct bulkhead_slice run,
			   unsigned long result);

#endif /* _BULKHEAD_CHECKS_H */
