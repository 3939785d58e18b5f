// SPDX-License-Identifier: GPL-2.0
/*
 * The calls that need more than a gate does by itself. The core sees to them, with the same gates
 * before and after: a call between modules leaves one for the core, and enters the other.
 *
 * Those are calls between modules, changes of space, arguments on the stack, checks on results or
 * on the core's values, credentials, static calls, modules without IR, and refusals. Any other call between the
 * core and a module of space 0 is direct, and the core checks its arguments after the switch.
 *
 * All modules share one copy of the gates. Code for each gate would save a lookup of about ten
 * instructions, but the monitor would have to admit thousands of new wrmsr instructions after
 * booting, where now it refuses every one.
 */

#include <linux/preempt.h>

#include "entry/privileged.h"
#include "entry/routes.h"
#include "gates/arguments.h"
#include "gates/checks.h"
#include "gates/counts.h"
#include "gates/fence.h"
#include "gates/gates.h"
#include "gates/recover.h"
#include "gates/supply.h"
#include "memory/spaces.h"
#include "objects/creds.h"
#include "objects/errands.h"
#include "state/keys.h"

/* In place of an error: the calling module has failed. */
#define AT_FAULT	1

struct stack_arguments {
	unsigned long words[BULKHEAD_ARGUMENT_BYTES / sizeof(long)];
};

typedef struct bulkhead_answer callee_t(long a0, long a1, long a2, long a3, long a4, long a5,
					struct stack_arguments rest);

unsigned long bulkhead_allocator __ro_after_init;

EXPORT_FROM_ASSEMBLY(bulkhead_gate);
EXPORT_FROM_ASSEMBLY(bulkhead_gate_wide);
#ifdef CONFIG_PREEMPTION
EXPORT_FROM_ASSEMBLY(bulkhead_preempt);
#endif

/* Any module may give up the CPU. */
asmlinkage void bulkhead_reschedule(void)
{
#ifdef CONFIG_PREEMPTION
	__preempt_schedule();
#endif
}

/* Runs with the caller's rights. Returns where the call goes on with those, or 0 if it crosses. */
asmlinkage unsigned long bulkhead_ask_the_way(unsigned long address, unsigned long ip)
{
	if (!this_cpu_read(bulkhead_running)) {
		const struct bulkhead_module *module = bulkhead_module_at(address);

		if (!module || module->compartment == BULKHEAD_CORE)
			return address;
	}
	/* It may have interrupted the monitor, which cannot be entered twice. */
	return in_nmi() ? 0 : bulkhead_ask(BULKHEAD_FIND_WAY, (void *)address, ip).value;
}

/* Returns where the call goes on, and else 0 with the caller's error. */
static __always_inline struct bulkhead_answer
admit(struct bulkhead_errand errand, const struct bulkhead_passing *passing, bool lends_rights)
{
	u32 function = bulkhead_function_of(errand);
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	long error = 0;

	if (errand.has_checks && function != BULKHEAD_NO_FUNCTION)
		error = bulkhead_check_arguments(passing, callee);
	/* A value may be a user's mistake, which the module has an error for. A pointer is its own. */
	if (!error && lends_rights && function != BULKHEAD_NO_FUNCTION &&
	    bulkhead_check_pointers(passing, callee))
		error = AT_FAULT;
	if (error)
		return (struct bulkhead_answer){ error };
	if (!errand.allocates)
		return (struct bulkhead_answer){ 0, bulkhead_bounded(errand.body) };
	passing->arguments[5] = errand.body;
	return (struct bulkhead_answer){ 0, bulkhead_allocator };
}

static noinline struct bulkhead_answer refuse(long error, unsigned long flags)
{
	if (error == AT_FAULT)
		bulkhead_recover(flags);
	return (struct bulkhead_answer){ error == AT_FAULT ? -EPERM : error };
}

/* For a direct call into the core, whose arguments the gate has put into the frame. */
asmlinkage struct bulkhead_answer bulkhead_check_call(struct bulkhead_call *call)
{
	const struct bulkhead_passing passing = { call->running, call->outgoing };
	struct bulkhead_answer answer;

	/* The policy is not replaced meanwhile. The callee comes to a point of preemption soon enough. */
	preempt_disable_notrace();
	answer = admit(call->errand, &passing, true);
	preempt_enable_no_resched_notrace();
	return answer.value ? answer : refuse(answer.error, arch_local_save_flags());
}

void bulkhead_move_to(u32 compartment)
{
	u32 space = bulkhead_cpu(smp_processor_id())->space;

	if (bulkhead_space_for(compartment, space) != space)
		bulkhead_service_for(BULKHEAD_GO_TO, compartment);
}

/* Copies what the caller has above its return address. Its stack may end before that many bytes. */
static void fetch_arguments(struct stack_arguments *copy, const unsigned long *first)
{
	size_t size = PAGE_SIZE - offset_in_page(first - 1) - sizeof(*first);

	if (size >= sizeof(*copy) || bulkhead_is_readable((unsigned long)first + size))
		*copy = *(const struct stack_arguments *)first;
	else
		memcpy_and_pad(copy, sizeof(*copy), first, size, 0);
}

static noinline struct bulkhead_answer call_core(struct bulkhead_request *request, callee_t *callee,
						 const struct stack_arguments *rest)
{
	const unsigned long *given = request->arguments;
	struct bulkhead_answer answer;

	bulkhead_move_to(BULKHEAD_CORE);
	raw_local_irq_restore(request->flags);
	answer = callee(given[0], given[1], given[2], given[3], given[4], given[5], *rest);
	request->flags = arch_local_irq_save();
	return answer;
}

struct bulkhead_answer bulkhead_call_module(struct bulkhead_request *request,
					    const struct bulkhead_route *route, int index,
					    const void *stack_arguments)
{
	u32 stack = bulkhead_take_stack(route->target);
	struct bulkhead_answer answer;

	bulkhead_move_to(bulkhead_from_party(route->target));
	answer = bulkhead_enter_for(request, route, index, stack, stack_arguments);
	bulkhead_give_stack(stack);
	return answer;
}

static struct bulkhead_answer make_call(struct bulkhead_request *request,
					const struct bulkhead_passing *passing,
					struct bulkhead_call *call)
{
	u32 party = passing->running >> 16;
	const struct bulkhead_route *route = bulkhead_find_route(party, request->address);
	int index = route ? (route - bulkhead_switchboard.routes) * ROUTE_WORDS : -1;
	struct bulkhead_errand errand;
	struct bulkhead_answer answer;
	struct bulkhead_route copy;

	if (!route) {
		answer.error = bulkhead_service(BULKHEAD_ADMIT_CALL, &(struct bulkhead_attempt){
			bulkhead_from_party(party), request->address, bulkhead_passing_ip(passing)
		});
		if (answer.error)
			return refuse(party ? AT_FAULT : answer.error, request->flags);
		route = &bulkhead_cpu(smp_processor_id())->route;
	}
	/* Another CPU may retire it. */
	copy = *route;
	barrier_data(&copy);
	route = &copy;
	/* Else only a hostile caller comes here for a function that must not have the core's rights. */
	if (route->source != party || route->target == NOBODY)
		return (struct bulkhead_answer){ -EPERM };
	errand = route->errand;
	if (route->target && route->target != party && unlikely(bulkhead_is_shut_out(route)))
		return (struct bulkhead_answer){ bulkhead_turn_away(request, route) };
	answer = admit(errand, passing, party && route->target != party && route->gate != BULKHEAD_NONE);
	if (!answer.value)
		return refuse(answer.error, request->flags);
	bulkhead_count_call(route, index);
	if (route->target) {
		answer = bulkhead_call_module(request, route, index, passing->stack);
	} else {
		call->errand = errand;
		memcpy(call->outgoing, request->arguments, sizeof(call->outgoing));
		if (bulkhead_is_about_creds(errand.body))
			bulkhead_watch_creds(call);
		answer = call_core(request, (void *)answer.value, (void *)passing->stack);
		if (bulkhead_prepares_creds(errand.body))
			bulkhead_note_prepared(call, (void *)answer.error);
	}
	if (errand.has_checks && bulkhead_function_of(errand) != BULKHEAD_NO_FUNCTION &&
	    !bulkhead_is_failure(errand, answer.error))
		answer.error = bulkhead_check_result(bulkhead_from_party(party),
						     bulkhead_function_of(errand), answer.error);
	return answer;
}

static noinline struct bulkhead_answer cross_from_core(struct bulkhead_request *request)
{
	const unsigned long *above = (unsigned long *)(request + 1);
	struct stack_arguments rest;
	const struct bulkhead_passing passing = { 0, request->arguments, rest.words, above[0] };

	fetch_arguments(&rest, above + 1);
	return make_call(request, &passing, NULL);
}

static struct bulkhead_answer cross_from_module(struct bulkhead_request *request, u32 running)
{
	const struct bulkhead_leaving *leaving = bulkhead_leaving_of(running);
	struct bulkhead_call *call = this_cpu_read(bulkhead_top);
	const struct bulkhead_passing passing = { running, request->arguments, call->gap };

	/* What it was granted for its last call has ended. */
	call->errand = (struct bulkhead_errand){ 0, BULKHEAD_NO_FUNCTION };
	if (bulkhead_is_handler(request->address)) {
		bulkhead_move_to(BULKHEAD_CORE);
		return (struct bulkhead_answer){ (long)bulkhead_run_handler(call, request) };
	}
	if (!leaving)
		return (struct bulkhead_answer){ -EFAULT };
	/* Another CPU in the module could change them after they were checked. */
	fetch_arguments((void *)call->gap, leaving->arguments);
	return make_call(request, &passing, call);
}

/* It may have come within a gate. 0 is what a handler answers if the NMI was not its own. */
static noinline struct bulkhead_answer skip_in_nmi(const struct bulkhead_request *request)
{
	pr_warn_once("bulkhead: no module runs in an NMI or a breakpoint, so %ps is skipped\n",
		     (void *)request->address);
	return (struct bulkhead_answer){};
}

/* @running is the caller's. Interrupts are off before and after. */
asmlinkage struct bulkhead_answer bulkhead_cross(struct bulkhead_request *request, u32 running)
{
	struct bulkhead_answer answer;

	if (!running && in_nmi())
		return skip_in_nmi(request);
	answer = running ? cross_from_module(request, running) : cross_from_core(request);
	request->flags &= X86_EFLAGS_IF;
	bulkhead_move_to(bulkhead_from_party(running >> 16));
	return answer;
}
