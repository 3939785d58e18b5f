/* SPDX-License-Identifier: GPL-2.0 */
/* Locks that a module takes with its own rights. */

#ifndef _BULKHEAD_GATES_QUICK_H
#define _BULKHEAD_GATES_QUICK_H

/* Returns what stands in for a function of the core, or 0. */
unsigned long bulkhead_find_quick(const char *name);

#endif /* _BULKHEAD_GATES_QUICK_H */
