// SPDX-License-Identifier: GPL-2.0
/*
 * Ends a call in which a module has failed. The module's frames all lie on the call's own stack, so
 * they are simply left. The caller gets an answer that it knows, and releases its own locks.
 *
 * The locks that the call has noted are given back with the module's rights and through its gates,
 * so a forged note gains nothing.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/extable.h>
#include <linux/kdebug.h>
#include <linux/panic.h>
#include <linux/sched/task_stack.h>

#include "gates/fence.h"
#include "gates/gates.h"
#include "gates/recover.h"
#include "gates/supply.h"
#include "objects/creds.h"
#include "state/log.h"
#include "state/lookup.h"

static bool is_release(const struct bulkhead_call *call)
{
	return call->incoming.body == (long)bulkhead_root.release;
}

static const char *why_unsafe(const struct bulkhead_call *call)
{
	const struct bulkhead_head *head = bulkhead_head_of(call->running);
	unsigned int i, count = READ_ONCE(head->nr_notes);

	if (is_release(call))
		return "it has failed again while it gave back its locks";
	if (!bulkhead_failure_of(call->incoming))
		return "the policy knows no result that its caller could take for a failure";
	if (bulkhead_root.policy.compartments[bulkhead_owner_of(call->running)].binary)
		return "it was built without gates, so its locks are not known";
	if (count > BULKHEAD_NOTES)
		return "it holds too many locks";
	if (READ_ONCE(head->nr_owed))
		return "it has released a lock that it did not take, and that its caller may count on";
	for (i = 0; i < count; i++)
		if (!READ_ONCE(head->notes[i].release))
			return "it holds a lock that its file never releases";
	return NULL;
}

/* Fences the module, and says once what becomes of the call. Interrupts are off. */
static bool may_recover(struct bulkhead_call *call)
{
	u32 compartment = bulkhead_owner_of(call->running);
	const char *name = bulkhead_compartment_name(compartment), *why;

	if (call->is_lost)
		return false;
	why = why_unsafe(call);
	if (bulkhead_service_for(BULKHEAD_RAISE_FENCE, compartment)) {
		pr_alert("%s has failed in %ps, and is fenced until it is loaded again\n", name,
			 (void *)(long)call->incoming.body);
		dump_stack();
	}
	if (!why)
		return true;
	call->is_lost = true;
	this_cpu_write(bulkhead_supplies[call->running >> 16]->unsafe, why);
	pr_alert_ratelimited("cannot unwind %s: %s\n", name, why);
	return false;
}

static void release_locks(const struct bulkhead_call *call, unsigned long flags)
{
	const struct bulkhead_head *head = bulkhead_head_of(call->running);
	struct bulkhead_request request = { { (unsigned long)head }, .flags = flags };

	if (!READ_ONCE(head->nr_notes) ||
	    bulkhead_service_for(BULKHEAD_ADMIT_RELEASE, bulkhead_owner_of(call->running)))
		return;
	if (flags & X86_EFLAGS_IF)
		trace_hardirqs_on();
	bulkhead_call_module(&request, &bulkhead_cpu(smp_processor_id())->route, -1, NULL);
	trace_hardirqs_off();
	bulkhead_move_to(BULKHEAD_CORE);
}

static void restore_context(const struct bulkhead_call *call)
{
	preempt_count_set((preempt_count() & ~CONTEXT_BITS) | (call->count & CONTEXT_BITS));
}

/* Afterwards the CPU is as it was when the call began, but for interrupts. */
static void let_go(struct bulkhead_call *call, unsigned long flags)
{
	/* A release may sleep, and the module may have been about to. */
	if (in_task())
		__set_current_state(TASK_RUNNING);
	if (!is_release(call))
		release_locks(call, flags & X86_EFLAGS_IF);
	bulkhead_settle_creds(call, true);
	if (softirq_count() && !(call->count & SOFTIRQ_MASK))
		lockdep_softirqs_on(_RET_IP_);
	preempt_count_set(call->count & ~PREEMPT_NEED_RESCHED);
}

void bulkhead_recover(unsigned long flags)
{
	struct bulkhead_call *call = this_cpu_read(bulkhead_top);
	unsigned long state = arch_local_irq_save();
	long result;

	trace_hardirqs_off();
	restore_context(call);
	bulkhead_move_to(BULKHEAD_CORE);
	if (!may_recover(call)) {
		if (flags & X86_EFLAGS_IF)
			trace_hardirqs_on();
		arch_local_irq_restore(state);
		return;
	}
	this_cpu_inc(bulkhead_supplies[call->running >> 16]->unwound);
	let_go(call, flags);
	result = bulkhead_answer_for(call->incoming, call->source, call->arguments, true);
	bulkhead_service_for(BULKHEAD_RESET_STACK, call->running);
	if (call->flags & X86_EFLAGS_IF)
		trace_hardirqs_on();
	bulkhead_unwind(result, call->flags);
}

void bulkhead_end_call(unsigned long flags)
{
	bulkhead_recover(flags);
	trace_hardirqs_off();
	let_go(this_cpu_read(bulkhead_top), flags);
}

/* The monitor has found a module outside its gates, or off its stack. */
void bulkhead_abandon(const char *what)
{
	pr_alert("denied %s\n", what);
	bulkhead_end_call(0);
	bulkhead_oops();
}

/* A module has returned as if from another kind of interrupt, or has dealt with credentials. */
asmlinkage void bulkhead_judge_return(void)
{
	struct bulkhead_call *call = this_cpu_read(bulkhead_top);
	int count = preempt_count();
	bool has_moved = (count ^ call->count) & CONTEXT_BITS, is_denied = false;
	const struct bulkhead_event event = {
		.kind = "return",
		.compartment = bulkhead_owner_of(call->running),
		.ip = (long)call->incoming.body,
		.object = has_moved ? "the preemption count" : "the task's credentials",
		.rule = "a call ends in the context that it began in",
	};

	if (has_moved)
		restore_context(call);
	bulkhead_move_to(BULKHEAD_CORE);
	if (has_moved || bulkhead_has_other_creds(call))
		is_denied = bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
	if (is_denied) {
		bulkhead_recover(0);
		count = call->count & ~PREEMPT_NEED_RESCHED;
	}
	bulkhead_settle_creds(call, is_denied);
	if (has_moved)
		preempt_count_set(count);
}

/* Where the core goes on after an oops in a function that a module has called. */
static void __noreturn leave_callee(unsigned long flags)
{
	const void *plug = current->plug;

	if (plug >= task_stack_page(current) && plug < (void *)this_cpu_read(bulkhead_top))
		current->plug = NULL;
	bulkhead_end_call(flags);
	bulkhead_oops();
}

/*
 * The callee's own locks are not known. Ending the task would lose those too, and all of the callers'.
 * But in an interrupt, Linux's panic is better than a lock that hangs the machine with no word.
 */
static bool unwinds_callee(struct bulkhead_call *call, struct pt_regs *regs)
{
	if (call->is_lost)
		return false;
	if (!in_task() || !object_is_on_stack((void *)regs->sp) || bulkhead_is_monitor()) {
		pr_alert("cannot unwind %s: the core has failed in an interrupt, and may hold locks\n",
			 bulkhead_compartment_name(bulkhead_owner_of(call->running)));
		return false;
	}
	if (!may_recover(call))
		return false;
	regs->di = regs->flags;
	regs->flags = X86_EFLAGS_FIXED;
	regs->sp = (unsigned long)call - sizeof(long);
	regs->ip = (unsigned long)leave_callee;
	return true;
}

/* Under `enforce`, an oops in a module is a failure like a denial. Its handler is let finish first. */
static int on_oops(struct notifier_block *block, unsigned long event, void *data)
{
	struct bulkhead_call *call = this_cpu_read(bulkhead_top);
	const struct die_args *oops = data;
	unsigned long flags;
	bool unwinds;

	/* After any other trap, Linux would go on to send the task a signal. */
	if (!call || (event != DIE_OOPS && (event != DIE_TRAP || search_exception_tables(oops->regs->ip))) ||
	    !bulkhead_is_enforced(bulkhead_owner_of(call->running)) || panic_on_oops)
		return NOTIFY_DONE;
	if (event == DIE_TRAP)
		pr_alert("%s at %pS\n", oops->str, (void *)oops->regs->ip);
	local_irq_save(flags);
	if ((void *)oops->regs == call)
		unwinds = call->has_oopsed = may_recover(call);
	else
		unwinds = unwinds_callee(call, oops->regs);
	local_irq_restore(flags);
	return unwinds ? NOTIFY_STOP : NOTIFY_DONE;
}
BULKHEAD_CALLBACK(on_oops);

static int __init recover_init(void)
{
	/* Probes and debuggers come first. */
	static struct notifier_block block = { .notifier_call = on_oops, .priority = INT_MIN };

	return register_die_notifier(&block);
}
early_initcall(recover_init);
