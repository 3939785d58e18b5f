/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for a task's open calls into modules. */

#ifndef _LINUX_BULKHEAD_TASKS_H
#define _LINUX_BULKHEAD_TASKS_H

#include <linux/percpu.h>
#include <linux/sched/task_stack.h>

struct bulkhead_call;

/* The innermost call into a module that the CPU's task has open, or NULL. */
DECLARE_PER_CPU(struct bulkhead_call *, bulkhead_top);
extern bool bulkhead_lacks_stacks;

void bulkhead_count_stack(struct task_struct *task, int step);
void bulkhead_await_stacks(void);
bool bulkhead_has_turned_faults_off(void);

/* While a task is off its CPU, the word above its stack's canary has that. It starts as 0. */
static inline struct bulkhead_call **bulkhead_saved_top(const struct task_struct *task)
{
	return (struct bulkhead_call **)end_of_stack(task) + 1;
}

static inline void bulkhead_switch_tasks(struct task_struct *from, struct task_struct *to)
{
	*bulkhead_saved_top(from) = this_cpu_read(bulkhead_top);
	this_cpu_write(bulkhead_top, *bulkhead_saved_top(to));
}

static __always_inline void bulkhead_throttle_task(void)
{
	if (unlikely(bulkhead_lacks_stacks))
		bulkhead_await_stacks();
}

/* As preempt_enable(), for a function that a module may run with its own rights. */
static __always_inline void bulkhead_enable_preemption(void)
{
	/* The section ends before the count falls. */
	barrier();
	if (unlikely(__preempt_count_dec_and_test()))
		asm volatile("call bulkhead_preempt" : ASM_CALL_CONSTRAINT : : "memory");
}

static inline bool bulkhead_faults_are_off(void)
{
	return this_cpu_read(bulkhead_top) && bulkhead_has_turned_faults_off();
}

#endif /* _LINUX_BULKHEAD_TASKS_H */
