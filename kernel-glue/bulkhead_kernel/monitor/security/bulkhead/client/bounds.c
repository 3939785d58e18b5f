// SPDX-License-Identifier: GPL-2.0
/*
 * A key lets a copy run on from one object of a module's heap, class or stack into the next. So the
 * module checks each one first, with its own rights. That stops a bug, and not code that skips it.
 */

#include <linux/kfence.h>

#include "client/bounds.h"
#include "entry/services.h"
#include "gates/gates.h"
#include "gates/recover.h"
#include "objects/access.h"
#include "objects/heap.h"
#include "objects/rows.h"
#include "objects/stacked.h"

/* Runs as the core, for any module, which can only make itself fail by it. */
static void report_overrun(unsigned long start, unsigned long to, size_t size, unsigned long ip)
{
	struct bulkhead_event event = {
		.kind = "write",
		.compartment = bulkhead_owner_of(this_cpu_read(bulkhead_top)->running),
		.ip = ip,
		.size = size,
		.rule = BULKHEAD_OVERRUN,
	};
	struct bulkhead_instance instance;
	unsigned long flags;
	bool is_denied;

	raw_local_irq_save(flags);
	if (bulkhead_find_static(start, &instance) || bulkhead_find_local(start, 0, &instance))
		bulkhead_describe(&instance, to, &event);
	event.field = NULL;
	is_denied = bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
	raw_local_irq_restore(flags);
	if (is_denied) {
		bulkhead_end_call(flags);
		bulkhead_oops();
	}
}
BULKHEAD_TWIN(report_overrun, .is_open = true);

static bool stays_in_local(u16 slot, unsigned long to, size_t size)
{
	const unsigned long *word = (void *)round_down(to, sizeof(long));

	if (size > (unsigned long)bulkhead_head_of(slot) - to)
		return false;
	for (; (unsigned long)word < to + size; word++)
		if (bulkhead_is_tripwire(word))
			return false;
	return true;
}

/* A store to any slab that has no key is mediated, and so checked already. */
static bool stays_in_slot(void *to, size_t size, void *anchor)
{
	struct slab *slab;

	if (!bulkhead_tag_of(PFN_DOWN((unsigned long)anchor - PAGE_OFFSET)))
		return true;
	slab = virt_to_slab(anchor);
	return !slab || is_kfence_address(anchor) || bulkhead_is_in_slot(slab, anchor, to, size);
}

/* @anchor lies in the object that the code means to write, at or before @to. */
void bulkhead_bound_copy(void *to, size_t size, void *anchor)
{
	u16 slot = this_cpu_read(bulkhead_running);

	if (!slot || !size)
		return;
	if (bulkhead_is_on_stack(slot, (unsigned long)to, 1) ? !stays_in_local(slot, (unsigned long)to, size) :
							      !stays_in_slot(to, size, anchor))
		bulkhead_call_across((long)anchor, (long)to, size, _RET_IP_, 0, report_overrun);
}
EXPORT_SYMBOL(bulkhead_bound_copy);
