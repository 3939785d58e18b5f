// SPDX-License-Identifier: GPL-2.0
/* Backtraces across private stacks. A callee's frame pointer leads to its caller's stack. */

#include <asm/stacktrace.h>
#include <asm/unwind.h>

#include "calls.h"
#include "stacks.h"

/* x86-64 has no stack of this type. */
#define STACK_TYPE_PRIVATE	STACK_TYPE_SOFTIRQ

/* Returns true if the unwinder has moved onto a private stack, or off one. */
bool bulkhead_cross_stacks(struct unwind_state *state, unsigned long *frame, size_t size)
{
	struct stack_info *info = &state->stack_info;
	const struct bulkhead_stack *stack;

	if (on_stack(info, frame, size))
		return false;
	stack = bulkhead_stack_at((unsigned long)frame);
	if (!stack)
		return info->type == STACK_TYPE_PRIVATE &&
		       !get_stack_info(frame, state->task, info, NULL);
	*info = (struct stack_info){
		.type = STACK_TYPE_PRIVATE,
		.begin = (unsigned long *)stack->base,
		.end = (unsigned long *)(stack->base + BULKHEAD_STACK_SIZE),
	};
	return true;
}

/* Linux prints each stack once and whole, but a gate leaves a stack and comes back to it. */
bool bulkhead_show_trace(struct task_struct *task, struct pt_regs *regs, unsigned long *stack,
			 const char *level)
{
	struct unwind_state state;
	unsigned int depth = 0;

	if (!bulkhead_has_calls(task))
		return false;
	for (unwind_start(&state, task, regs, stack); !unwind_done(&state) && depth++ < 256;
	     unwind_next_frame(&state))
		if (unwind_get_return_address(&state))
			_printk("%s %pBb\n", level, (void *)unwind_get_return_address(&state));
	return true;
}
