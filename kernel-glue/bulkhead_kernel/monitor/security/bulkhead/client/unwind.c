// SPDX-License-Identifier: GPL-2.0
/* Backtraces across the modules' stacks. At a gate, %rbp leads to the caller's. */

#include <asm/stacktrace.h>
#include <asm/unwind.h>

#include "state/calls.h"

/* x86-64 has no stack of this type. */
#define STACK_TYPE_PRIVATE	STACK_TYPE_SOFTIRQ
#define MOST_FRAMES		256

/* Returns true if the unwinder has moved onto a module's stack, or off one. */
bool bulkhead_cross_stacks(struct unwind_state *state, void *address)
{
	u16 slot = bulkhead_stack_at((unsigned long)address);
	struct stack_info *info = &state->stack_info;

	if (!slot)
		return info->type == STACK_TYPE_PRIVATE && !get_stack_info(address, state->task, info, NULL);
	*info = (struct stack_info){
		.type = STACK_TYPE_PRIVATE,
		.begin = (unsigned long *)bulkhead_base_of(slot),
		.end = (unsigned long *)bulkhead_head_of(slot),
	};
	return address < (void *)info->end;
}

/* Linux prints each stack once and whole, but a gate leaves a stack and comes back to it. */
bool bulkhead_show_trace(struct task_struct *task, struct pt_regs *regs, unsigned long *stack,
			 const char *level)
{
	struct unwind_state state;
	unsigned int depth = 0;

	if (!(task == current ? this_cpu_read(bulkhead_top) : *bulkhead_saved_top(task)))
		return false;
	for (unwind_start(&state, task, regs, stack); !unwind_done(&state) && depth++ < MOST_FRAMES;
	     unwind_next_frame(&state))
		if (unwind_get_return_address(&state))
			_printk("%s %pBb\n", level, (void *)unwind_get_return_address(&state));
	return true;
}
