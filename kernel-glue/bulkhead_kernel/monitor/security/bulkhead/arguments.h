/* SPDX-License-Identifier: GPL-2.0 */
/* Checks on the pointers that a module hands to a function with other rights. */

#ifndef _BULKHEAD_ARGUMENTS_H
#define _BULKHEAD_ARGUMENTS_H

#include "monitor.h"

long bulkhead_check_pointers(const struct bulkhead_cpu *cpu, u32 function, u32 skip);

#endif /* _BULKHEAD_ARGUMENTS_H */
