// SPDX-License-Identifier: GPL-2.0
/* Tops up what is taken in atomic context: stacks, and spare pages for tables. */

#include <linux/workqueue.h>

#include "entry/services.h"
#include "gates/supply.h"
#include "gates/worker.h"
#include "memory/spaces.h"

/* A burst may come again, so its stacks stay for this long. */
#define TRIM_DELAY	(5 * HZ)

int bulkhead_grow_spares(gfp_t flags)
{
	struct page *pages = alloc_pages(flags, BULKHEAD_SPARE_ORDER);

	return !pages || bulkhead_service_for(BULKHEAD_ADD_SPARES, page_to_pfn(pages)) ? -ENOMEM : 0;
}

int bulkhead_provide_spares(gfp_t flags)
{
	if (READ_ONCE(bulkhead_root.nr_spares) > BULKHEAD_SPARES)
		return 0;
	bulkhead_service(BULKHEAD_TRIM_COPIES, NULL);
	while (READ_ONCE(bulkhead_root.nr_spares) < BULKHEAD_SPARES + BULKHEAD_SPARES / 2)
		if (bulkhead_grow_spares(flags))
			return -ENOMEM;
	return 0;
}

/* The caller holds bulkhead_mutex. */
static void top_up(void)
{
	u32 i;

	do {
		bulkhead_provide_spares(GFP_KERNEL);
		for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
			if (i != BULKHEAD_CORE && bulkhead_root.domains[i].nr_modules)
				bulkhead_provide_stacks(bulkhead_party_of(i));
	} while (xchg(&bulkhead_lacks_stacks, false));
}

/* For a task on its way to user mode, which holds no lock and no stack. Interrupts are off. */
void bulkhead_await_stacks(void)
{
	local_irq_enable();
	if (!mutex_lock_killable(&bulkhead_mutex)) {
		if (READ_ONCE(bulkhead_lacks_stacks))
			top_up();
		mutex_unlock(&bulkhead_mutex);
	}
	local_irq_disable();
}

static void trim(struct work_struct *work)
{
	u32 i;

	mutex_lock(&bulkhead_mutex);
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		if (i != BULKHEAD_CORE)
			bulkhead_trim_stacks(bulkhead_party_of(i));
	mutex_unlock(&bulkhead_mutex);
}
BULKHEAD_CALLBACK(trim);

static DECLARE_DELAYED_WORK(trim_work, trim);

static void attend(struct work_struct *work)
{
	mutex_lock(&bulkhead_mutex);
	top_up();
	mutex_unlock(&bulkhead_mutex);
	queue_delayed_work(system_long_wq, &trim_work, TRIM_DELAY);
}
BULKHEAD_CALLBACK(attend);

static DECLARE_WORK(attend_work, attend);

static void on_alarm(struct irq_work *work)
{
	queue_work(system_highpri_wq, &attend_work);
}
BULKHEAD_CALLBACK(on_alarm);

static int __init worker_init(void)
{
	init_irq_work(&bulkhead_alarm, on_alarm);
	return 0;
}
early_initcall(worker_init);
