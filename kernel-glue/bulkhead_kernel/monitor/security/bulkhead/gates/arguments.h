/* SPDX-License-Identifier: GPL-2.0 */
/* The pointers that a module may pass to a function that has other rights. */

#ifndef _BULKHEAD_GATES_ARGUMENTS_H
#define _BULKHEAD_GATES_ARGUMENTS_H

#include "gates/checks.h"
#include "objects/pointees.h"

long bulkhead_check_pointers(const struct bulkhead_passing *passing,
			     const struct bulkhead_function *callee);

__printf(2, 0) int bulkhead_vsprintf(char *buffer, const char *format, va_list values);
__printf(2, 3) int bulkhead_sprintf(char *buffer, const char *format, ...);

/* Returns what runs in place of a function that is told no length. */
static __always_inline long bulkhead_bounded(long function)
{
	if (!bulkhead_is_unbounded(function))
		return function;
	return function == (long)sprintf ? (long)bulkhead_sprintf : (long)bulkhead_vsprintf;
}

#endif /* _BULKHEAD_GATES_ARGUMENTS_H */
