// SPDX-License-Identifier: GPL-2.0
/*
 * What the callers of a module that has failed get. It is refused new work, but may still finish
 * what is under way and let go of what it has, or it could never be unloaded.
 */

#include <linux/bio.h>
#include <linux/bsearch.h>
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/module.h>
#include <linux/netdevice.h>

#include "gates/fence.h"
#include "gates/supply.h"
#include "objects/errands.h"

/* Other devices on a line are served this often, while nobody silences the fenced module's. */
#define LINE_PAUSE	(HZ / 100)

static DECLARE_BITMAP(paused_lines, NR_IRQS);

static void resume_lines(struct work_struct *work)
{
	unsigned int line;

	for_each_set_bit(line, paused_lines, NR_IRQS)
		/* It may have been freed meanwhile, and requested again. */
		if (test_and_clear_bit(line, paused_lines) && irq_has_action(line) &&
		    irqd_irq_disabled(irq_get_irq_data(line)))
			enable_irq(line);
}
BULKHEAD_CALLBACK(resume_lines);

static DECLARE_DELAYED_WORK(resuming, resume_lines);

static void pause_line(unsigned int line)
{
	if (line >= NR_IRQS || test_bit(line, paused_lines))
		return;
	disable_irq_nosync(line);
	set_bit(line, paused_lines);
	schedule_delayed_work(&resuming, LINE_PAUSE);
}

/* Else napi_disable() would wait for ever. */
static void end_poll(struct napi_struct *napi, int budget)
{
	if (IS_ENABLED(CONFIG_NET) && budget && test_bit(NAPI_STATE_SCHED, &napi->state) &&
	    list_empty(&napi->poll_list))
		napi_complete_done(napi, 0);
}

static int compare_function(const void *function, const void *row)
{
	return *(const u32 *)function - ((const struct bulkhead_failure *)row)->function;
}

/* Returns NULL if the policy knows none. Preemption is off. */
const struct bulkhead_failure *bulkhead_failure_of(struct bulkhead_errand errand)
{
	u32 function = bulkhead_function_of(errand);

	return __inline_bsearch(&function, bulkhead_root.policy.failures, bulkhead_root.policy.nr_failures,
				sizeof(struct bulkhead_failure), compare_function);
}

/*
 * Does what the function owes its caller, and returns its result. A call that has begun may have
 * kept or freed what it was handed, which is therefore left alone. So is all that a module hands over.
 */
long bulkhead_answer_for(struct bulkhead_errand errand, u32 source, const unsigned long *arguments,
			 bool has_begun)
{
	const struct bulkhead_failure *failure = bulkhead_failure_of(errand);

	switch (failure ? failure->answer : BULKHEAD_ANSWER_ERROR) {
	case BULKHEAD_ANSWER_ERROR:
		return -EIO;
	case BULKHEAD_ANSWER_SIGBUS:
		return (__force long)VM_FAULT_SIGBUS;
#ifdef CONFIG_BLOCK
	case BULKHEAD_ANSWER_REQUEST:
		return (__force long)BLK_STS_IOERR;
	case BULKHEAD_ANSWER_BIO:
		if (!source && !has_begun)
			bio_io_error((void *)arguments[0]);
		break;
#endif
	case BULKHEAD_ANSWER_PACKET:
		if (IS_ENABLED(CONFIG_NET) && !source && !has_begun)
			dev_kfree_skb_any((void *)arguments[0]);
		break;
	case BULKHEAD_ANSWER_POLL:
		if (!source)
			end_poll((void *)arguments[0], arguments[1]);
		break;
	case BULKHEAD_ANSWER_INTERRUPT:
		if (!source && in_hardirq())
			pause_line(arguments[0]);
		break;
	}
	return 0;
}

/* A check on a result allows only what the function returns when it works. */
bool bulkhead_is_failure(struct bulkhead_errand errand, long result)
{
	const struct bulkhead_module *module = bulkhead_module_at(errand.body);

	return module && READ_ONCE(module->fence) && bulkhead_failure_of(errand) &&
	       result == bulkhead_answer_for(errand, NOBODY, NULL, true);
}

bool bulkhead_fence_holds(const struct bulkhead_module *module, const struct bulkhead_route *route)
{
	const struct bulkhead_failure *failure = bulkhead_failure_of(route->errand);
	const struct bulkhead_call *call;

	if (READ_ONCE(module->fence) == BULKHEAD_BURIED)
		return true;
	if (!failure || !failure->fenced || READ_ONCE(module->module->state) == MODULE_STATE_GOING)
		return false;
	/* It is a part of an open call, unless an interrupt has come between. */
	bulkhead_for_each_call(call)
		if (call->running >> 16 == route->target && !((call->count ^ preempt_count()) & CONTEXT_BITS))
			return false;
	return true;
}

/* Interrupts are off before and after. */
long bulkhead_turn_away(const struct bulkhead_request *request, const struct bulkhead_route *route)
{
	long result;

	this_cpu_inc(bulkhead_supplies[route->target]->refused);
	/* The policy is not replaced meanwhile. */
	preempt_disable();
	raw_local_irq_restore(request->flags);
	result = bulkhead_answer_for(route->errand, route->source, request->arguments, false);
	raw_local_irq_disable();
	preempt_enable_no_resched();
	return result;
}
