/* SPDX-License-Identifier: GPL-2.0 */
/* Walks up a stack by the unwinder's tables. */

#ifndef _BULKHEAD_STATE_PLACES_H
#define _BULKHEAD_STATE_PLACES_H

#include <linux/types.h>

/* Where some code has stopped. */
struct bulkhead_place {
	/* One past the start of the instruction there, as a return address is. */
	unsigned long ip;
	unsigned long sp, bp;
	/* NULL for the current one. */
	struct task_struct *task;
};

bool bulkhead_take_return(struct bulkhead_place *place);
bool bulkhead_step_up(struct bulkhead_place *place);

/* The macro UNWIND makes these, in the order of their addresses. */
struct bulkhead_mark {
	unsigned long address, kind;
};

extern const struct bulkhead_mark __start_bulkhead_marks[], __stop_bulkhead_marks[];

#endif /* _BULKHEAD_STATE_PLACES_H */
