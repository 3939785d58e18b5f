/* SPDX-License-Identifier: GPL-2.0 */
/* Private stacks. Each call into a module takes one with the module's key, and gives it back. */

#ifndef _BULKHEAD_STACKS_H
#define _BULKHEAD_STACKS_H

#include <linux/thread_info.h>

#include "monitor.h"

#define BULKHEAD_STACK_SIZE	THREAD_SIZE
#define BULKHEAD_MAX_STACKS	32768

struct bulkhead_stack {
	/* 0 while the record is unused. */
	unsigned long base;
	u32 compartment;
	/* Counts each start and stop of the code on it. Written by the CPU that runs that. */
	u32 turn;
	struct bulkhead_stack *next_free;
};

struct bulkhead_stacks {
	struct bulkhead_stack *unused;
	/* How many records have ever been used. Readers of these two need no lock. */
	u32 count;
	struct bulkhead_stack all[BULKHEAD_MAX_STACKS];
};

/* For the monitor, with its lock held, and for the last two the tables' as well. */
struct bulkhead_stack *bulkhead_take_stack(u32 compartment);
void bulkhead_give_stack(struct bulkhead_stack *stack);
long bulkhead_add_stack(const struct bulkhead_stack *new);
long bulkhead_remove_stack(u32 compartment);

int bulkhead_provide_stacks(u32 compartment);
void bulkhead_withdraw_stacks(u32 compartment);
const struct bulkhead_stack *bulkhead_stack_at(unsigned long address);

#endif /* _BULKHEAD_STACKS_H */
