/* SPDX-License-Identifier: GPL-2.0 */
/* The values that may cross a gate. */

#ifndef _BULKHEAD_CHECKS_H
#define _BULKHEAD_CHECKS_H

#include "monitor.h"

bool bulkhead_is_ruled(const struct bulkhead_function *function);
bool bulkhead_checks_result(u32 source, u32 function);
long bulkhead_check_arguments(u32 source, u32 function, const struct bulkhead_regs *regs,
			      const unsigned long *stack);
long bulkhead_check_result(u32 source, u32 function, unsigned long result);

#endif /* _BULKHEAD_CHECKS_H */
