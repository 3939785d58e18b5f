// SPDX-License-Identifier: GPL-2.0
/* Tops up what the monitor takes in atomic context: stacks, and spare pages for tables. */

#include <linux/irq_work.h>
#include <linux/workqueue.h>

#include "spaces.h"
#include "stacks.h"
#include "worker.h"

static void top_up(struct work_struct *work)
{
	u32 i;

	mutex_lock(&bulkhead_mutex);
	bulkhead_provide_spares();
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		if (i != BULKHEAD_CORE && bulkhead_root.domains[i].nr_modules)
			bulkhead_provide_stacks(i);
	mutex_unlock(&bulkhead_mutex);
}
BULKHEAD_CALLBACK(top_up);

static DECLARE_WORK(top_up_work, top_up);

static void queue_top_up(struct irq_work *work)
{
	queue_work(system_highpri_wq, &top_up_work);
}
BULKHEAD_CALLBACK(queue_top_up);

static DEFINE_IRQ_WORK(running_low, queue_top_up);

/* It works in any context. */
void bulkhead_wake_worker(void)
{
	irq_work_queue(&running_low);
}
