/* SPDX-License-Identifier: GPL-2.0 */
/* Which root each CPU has loaded. */

#ifndef _BULKHEAD_MEMORY_ROOTS_H
#define _BULKHEAD_MEMORY_ROOTS_H

#include "state/root.h"

void bulkhead_count_root(unsigned long value, int step);
long bulkhead_load_root(struct bulkhead_cpu *cpu, unsigned long value, unsigned long ip);
void bulkhead_go_to(struct bulkhead_cpu *cpu, u32 compartment);
bool bulkhead_lend_user_half(struct bulkhead_cpu *cpu);

#endif /* _BULKHEAD_MEMORY_ROOTS_H */
