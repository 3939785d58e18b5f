// SPDX-License-Identifier: GPL-2.0
/* What a task's open calls into modules mean to the rest of Linux. */

#include <linux/export.h>

#include "client/tasks.h"
#include "entry/services.h"
#include "gates/supply.h"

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
