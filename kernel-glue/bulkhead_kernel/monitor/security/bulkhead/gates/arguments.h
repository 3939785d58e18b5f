/* SPDX-License-Identifier: GPL-2.0 */
/* The pointers that a module may pass to a function that has other rights. */

#ifndef _BULKHEAD_GATES_ARGUMENTS_H
#define _BULKHEAD_GATES_ARGUMENTS_H

#include "gates/checks.h"

long bulkhead_check_pointers(const struct bulkhead_passing *passing,
			     const struct bulkhead_function *callee);

#endif /* _BULKHEAD_GATES_ARGUMENTS_H */
