// SPDX-License-Identifier: GPL-2.0
/* A module fills its own trace events, in the core's buffers, between reserving and committing. */

#include <linux/bulkhead_tracing.h>

#include "objects/events.h"
#include "state/calls.h"
#include "state/modules.h"

struct loan {
	/* The call that it was made in, or NULL. */
	const struct bulkhead_call *call;
	struct bulkhead_span record, regs;
};

/* A tracepoint runs with preemption off. There is one for each level of interrupts. */
static DEFINE_PER_CPU(struct loan, loans[4]);

static struct loan *own_loan(void)
{
	return raw_cpu_ptr(&loans[interrupt_context_level()]);
}

void bulkhead_lend_event(void *record, size_t size, struct pt_regs *regs)
{
	*own_loan() = (struct loan){
		this_cpu_read(bulkhead_top), { (unsigned long)record, size },
		{ (unsigned long)regs, regs ? sizeof(*regs) : 0 }
	};
}

void bulkhead_end_event(void)
{
	own_loan()->call = NULL;
}

bool bulkhead_is_lent_event(u32 compartment, unsigned long address, u64 size)
{
	const struct loan *loan = own_loan();

	return loan->call && loan->call == this_cpu_read(bulkhead_top) &&
	       bulkhead_owner_of(loan->call->running) == compartment &&
	       (bulkhead_holds(loan->record, address, size) ||
		bulkhead_holds(loan->regs, address, size));
}
