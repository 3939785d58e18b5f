/* SPDX-License-Identifier: GPL-2.0 */
/* Decides how calls go, and remembers it in the switchboard. */

#ifndef _BULKHEAD_ENTRY_ROUTES_H
#define _BULKHEAD_ENTRY_ROUTES_H

#include "state/modules.h"

/* A call that has no route in the switchboard. */
struct bulkhead_attempt {
	u32 source;
	unsigned long address, ip;
};

bool bulkhead_needs_no_gate(u32 source, unsigned long address);

/* For the monitor. The last three need its lock. */
unsigned long bulkhead_find_way(u32 source, unsigned long address, unsigned long ip);
long bulkhead_admit_call(struct bulkhead_cpu *cpu, const struct bulkhead_attempt *asked);
void bulkhead_retire_static_call(unsigned long address);
void bulkhead_admit_release(struct bulkhead_cpu *cpu, u32 compartment);
bool bulkhead_set_fence(u32 compartment, enum bulkhead_fence fence);
void bulkhead_retire_routes(const struct bulkhead_module *module);
void bulkhead_retire_all_routes(void);
void bulkhead_reclaim_routes(void);

#endif /* _BULKHEAD_ENTRY_ROUTES_H */
