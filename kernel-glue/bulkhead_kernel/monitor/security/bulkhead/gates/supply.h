/* SPDX-License-Identifier: GPL-2.0 */
/* The modules' free stacks. A stack is named by what &bulkhead_running is on it. */

#ifndef _BULKHEAD_GATES_SUPPLY_H
#define _BULKHEAD_GATES_SUPPLY_H

#include "state/root.h"

/* One CPU's, for one party. */
struct bulkhead_supply {
	u32 count, stacks[SUPPLY_SIZE];
	/* @calls are those that have no gate. */
	u64 calls, interrupts, checked, unwound, refused;
	/* Why the last call that failed could not be unwound. */
	const char *unsafe;
	struct bulkhead_shelves *shelves;
};

static_assert(offsetof(struct bulkhead_supply, stacks) == SUPPLY_STACKS);

/* By party. Each is there from before its first module on. */
extern struct bulkhead_supply __percpu **bulkhead_supplies;

/* In any context, with interrupts off. */
u32 bulkhead_take_stack(u32 party);
asmlinkage void bulkhead_give_stack(u32 stack);

/* These may sleep. The caller holds bulkhead_mutex. */
int bulkhead_begin_supplies(void);
void bulkhead_end_supplies(void);
int bulkhead_provide_stacks(u32 party);
void bulkhead_trim_stacks(u32 party);

#endif /* _BULKHEAD_GATES_SUPPLY_H */
