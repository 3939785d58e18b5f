// SPDX-License-Identifier: GPL-2.0
/* A task's stack, and what its open calls into modules mean to the rest of Linux. */

#include <linux/export.h>
#include <linux/sched/signal.h>
#include <linux/vmalloc.h>

#include "client/tasks.h"
#include "entry/services.h"
#include "gates/supply.h"
#include "linux/port.h"
#include "objects/contents.h"

static void note_stack(const void *start, size_t size, const struct task_struct *task)
{
	size_t offset;

	for (offset = 0; is_vmalloc_addr(start) && offset < size; offset += PAGE_SIZE)
		WRITE_ONCE(vmalloc_to_page(start + offset)->index, (unsigned long)task);
	bulkhead_mark_stack(start, size);
}

/* Linux counts it when the task is made, and again when that ends. */
void bulkhead_count_stack(struct task_struct *task, int step)
{
	if (bulkhead_nr_frames)
		note_stack(task_stack_page(task), THREAD_SIZE, step > 0 ? task : NULL);
}

/* Those that are older than the pages' records. No other CPU runs yet. */
void __init bulkhead_mark_first_stacks(void)
{
	struct task_struct *task;

	read_lock(&tasklist_lock);
	for_each_process(task)
		bulkhead_count_stack(task, 1);
	read_unlock(&tasklist_lock);
	bulkhead_count_stack(&init_task, 1);
}

/* Each CPU that has run has one. No other starts under a policy. */
void bulkhead_mark_interrupt_stacks(void)
{
	unsigned int cpu;
	void *top;

	for_each_possible_cpu(cpu) {
		top = per_cpu(BULKHEAD_INTERRUPT_STACK, cpu);
		if (top)
			note_stack(PTR_ALIGN(top, PAGE_SIZE) - IRQ_STACK_SIZE, IRQ_STACK_SIZE, NULL);
	}
}

/* After an oops, or if the task ends within a call, none of them will return. */
void bulkhead_task_died(void)
{
	struct bulkhead_call *call;
	unsigned long flags;

	if (!bulkhead_root.active || in_nmi())
		return;
	/* The next task would run with the monitor's rights. */
	if (bulkhead_is_monitor())
		panic("bulkhead: an oops in the monitor");
	raw_local_irq_save(flags);
	if (bulkhead_cpu(smp_processor_id())->space)
		bulkhead_service_for(BULKHEAD_GO_TO, BULKHEAD_CORE);
	bulkhead_for_each_call(call)
		if (!bulkhead_service_for(BULKHEAD_RESET_STACK, call->running))
			bulkhead_give_stack(call->running);
	this_cpu_write(bulkhead_top, NULL);
	raw_local_irq_restore(flags);
}

/* A module cannot write its task, so it counts on its stack. It can only add to the task's count. */
void bulkhead_count_faults_off(int step)
{
	u16 slot = this_cpu_read(bulkhead_running);

	if (slot)
		bulkhead_head_of(slot)->faults_off += step;
	else
		current->pagefault_disabled += step;
}
EXPORT_SYMBOL(bulkhead_count_faults_off);

bool bulkhead_has_turned_faults_off(void)
{
	const struct bulkhead_call *call;

	bulkhead_for_each_call(call)
		if (READ_ONCE(bulkhead_head_of(call->running)->faults_off))
			return true;
	return false;
}
