// SPDX-License-Identifier: GPL-2.0
/* The monitor's one entry point in C. */

#include <asm/processor-flags.h>

#include "entry/editions.h"
#include "entry/interrupts.h"
#include "entry/mediate.h"
#include "entry/pointers.h"
#include "entry/privileged.h"
#include "entry/routes.h"
#include "entry/services.h"
#include "memory/code.h"
#include "memory/domains.h"
#include "memory/patches.h"
#include "memory/registry.h"
#include "memory/roots.h"
#include "memory/spaces.h"
#include "memory/stacks.h"
#include "memory/tables.h"
#include "memory/tags.h"
#include "objects/heap.h"
#include "state/log.h"

static long serve_modules(enum bulkhead_service service, void *argument)
{
	long error;

	switch (service) {
	case BULKHEAD_LINK_MODULE:
		return bulkhead_link_module(argument);
	case BULKHEAD_UNLINK_MODULE:
		error = bulkhead_unlink_module(argument);
		if (!error)
			bulkhead_retire_routes(argument);
		return error;
	case BULKHEAD_BURY_MODULE:
		return bulkhead_bury_module(argument);
	case BULKHEAD_RECLAIM_ROUTES:
		bulkhead_reclaim_routes();
		return 0;
	case BULKHEAD_ADOPT_EDITION:
		return bulkhead_adopt_edition(argument);
	default:
		return -EINVAL;
	}
}

static long patch_code(const struct bulkhead_patch *asked)
{
	struct bulkhead_patch patch = *asked;
	long error;

	barrier_data(&patch);
	error = bulkhead_serve_patch(&patch);
	if (!error)
		bulkhead_retire_static_call(patch.address);
	return error;
}

static long serve_tables(enum bulkhead_service service, void *argument, unsigned long number)
{
	long result;

	switch (service) {
	case BULKHEAD_ADOPT_ROOT:
		return bulkhead_adopt_table(number, BULKHEAD_USER_TABLE + bulkhead_top_level()) ?
			       0 : -EPERM;
	case BULKHEAD_RELEASE_TABLE:
		return bulkhead_release_table(number);
	case BULKHEAD_RETAG:
		return bulkhead_serve_tagging(argument);
	case BULKHEAD_PATCH_CODE:
		return patch_code(argument);
	case BULKHEAD_READ_CODE:
		return bulkhead_word_of_code(number);
	case BULKHEAD_ADMIT_GENERATED:
		return bulkhead_admit_generated((unsigned long)argument, number);
	case BULKHEAD_ADD_SPARES:
		return bulkhead_add_spares(number);
	case BULKHEAD_TRIM_COPIES:
		bulkhead_trim_copies();
		return 0;
	case BULKHEAD_OPEN_DOMAIN:
		return bulkhead_open_domain(number);
	case BULKHEAD_ADD_STACK:
		return bulkhead_add_stack(number, bulkhead_from_party(number >> 16));
	case BULKHEAD_RESET_STACK:
		return bulkhead_reset_stack(number);
	case BULKHEAD_REMOVE_STACK:
		return bulkhead_remove_stack(number);
	default:
		arch_spin_lock(&bulkhead_root.lock);
		result = serve_modules(service, argument);
		arch_spin_unlock(&bulkhead_root.lock);
		return result;
	}
}

static noinline long log_refusal(const struct bulkhead_event *asked)
{
	struct bulkhead_event event = *asked;

	barrier_data(&event);
	if (event.compartment >= bulkhead_root.policy.nr_compartments ||
	    event.party > bulkhead_root.policy.nr_compartments)
		return -EINVAL;
	return bulkhead_deny(&event) ? -EPERM : 0;
}

static long serve_for_compartment(struct bulkhead_cpu *cpu, enum bulkhead_service service,
				  u32 compartment)
{
	switch (service) {
	case BULKHEAD_ADMIT_RELEASE:
		bulkhead_admit_release(cpu, compartment);
		return 0;
	case BULKHEAD_RAISE_FENCE:
		return bulkhead_is_enforced(compartment) && bulkhead_set_fence(compartment, BULKHEAD_FENCED);
	case BULKHEAD_AUDIT_ONE:
		WRITE_ONCE(bulkhead_root.domains[compartment].is_audited, true);
		fallthrough;
	case BULKHEAD_LIFT_FENCE:
		bulkhead_set_fence(compartment, BULKHEAD_UNFENCED);
		return 0;
	default:
		WRITE_ONCE(bulkhead_root.domains[compartment].is_audited, false);
		return 0;
	}
}

static long serve_core(struct bulkhead_cpu *cpu, enum bulkhead_service service, void *argument,
		       unsigned long number)
{
	long result;

	switch (service) {
	case BULKHEAD_LOAD_ROOT:
		return bulkhead_load_root(cpu, number, 0);
	case BULKHEAD_GO_TO:
		if (number >= bulkhead_root.policy.nr_compartments || !bulkhead_rights(number))
			return -EINVAL;
		bulkhead_go_to(cpu, number);
		return 0;
	case BULKHEAD_ADMIT_CALL:
		return bulkhead_admit_call(cpu, argument);
	case BULKHEAD_VACATE_SLOT:
		bulkhead_vacate_slot(number);
		return 0;
	case BULKHEAD_ENFORCE:
		WRITE_ONCE(bulkhead_root.enforcing, true);
		return 0;
	case BULKHEAD_ADMIT_RELEASE:
	case BULKHEAD_RAISE_FENCE:
	case BULKHEAD_LIFT_FENCE:
	case BULKHEAD_AUDIT_ONE:
	case BULKHEAD_ENFORCE_ONE:
		if (number >= bulkhead_root.policy.nr_compartments || number == BULKHEAD_CORE)
			return -EINVAL;
		return serve_for_compartment(cpu, service, number);
	case BULKHEAD_LOG_REFUSAL:
		return log_refusal(argument);
	case BULKHEAD_MATCH_TEMPLATE:
		return bulkhead_is_checked(argument) ? 0 : -ENOEXEC;
	case BULKHEAD_DO_NOTHING:
		return 0;
	default:
		arch_spin_lock(&bulkhead_root.tables_lock);
		result = serve_tables(service, argument, number);
		arch_spin_unlock(&bulkhead_root.tables_lock);
		return result;
	}
}

static void __noreturn announce_end(const char *what)
{
	pr_alert("bulkhead: denied %s\n", what);
	bulkhead_oops();
}

/* Has a module's call end, or else the task, as the core and on the core's stack. */
static struct bulkhead_answer end_task(struct bulkhead_cpu *cpu, const char *what)
{
	const struct bulkhead_call *call = this_cpu_read(bulkhead_top);
	unsigned long *frame = (void *)(cpu->running ? (long)call : cpu->sp), end = (long)announce_end;

	bulkhead_go_to(cpu, BULKHEAD_CORE);
	frame -= 2;
	bulkhead_require_core_memory((unsigned long)frame, 2 * sizeof(*frame));
	frame[0] = X86_EFLAGS_FIXED;
	frame[1] = (unsigned long)bulkhead_end_task;
	cpu->sp = (unsigned long)frame;
	if (cpu->running && call->running == cpu->running)
		end = bulkhead_root.abandon;
	if (bulkhead_switchboard.owners[(u16)cpu->running])
		bulkhead_head_of(cpu->running)->state = STACK_DEAD;
	cpu->running = 0;
	cpu->stepping = false;
	cpu->rights = bulkhead_root.core_rights;
	return (struct bulkhead_answer){ end, (unsigned long)what };
}

/* Nothing is known to go on with, so this ends the call in `audit` too. */
static noinline struct bulkhead_answer refuse_entry(struct bulkhead_cpu *cpu, unsigned int service,
						    const struct pt_regs *regs)
{
	struct bulkhead_event event = {
		.kind = "instruction",
		.compartment = cpu->asker,
		.object = service == SERVICE_FORGED_CR4 ? "CR4" : RIGHTS_REGISTER,
		.rule = "it jumped past the monitor's checks",
		.is_final = true,
	};

	if (service == SERVICE_LEFT_STACK) {
		event.object = "its stack pointer";
		event.rule = "a module stays on its own stack";
		if (get_kernel_nofault(event.ip, &regs->ip))
			event.ip = 0;
	}
	bulkhead_check_cpu_number();
	bulkhead_deny(&event);
	return end_task(cpu, service == SERVICE_LEFT_STACK ? "a module that left its stack" :
							     "a jump into the monitor");
}

static noinline struct bulkhead_answer refuse_return(struct bulkhead_cpu *cpu, unsigned long ip)
{
	struct bulkhead_event event = {
		.kind = "return",
		.compartment = cpu->asker,
		.ip = ip,
		.rule = "no such call is open",
		.is_grave = true,
	};

	return bulkhead_deny(&event) ? end_task(cpu, "a return with no call open") :
				       (struct bulkhead_answer){};
}

/* The true address is known, so the call goes on either way. */
static noinline long refuse_stacked_address(const struct bulkhead_cpu *cpu, unsigned long ip)
{
	const struct bulkhead_event event = {
		.kind = "return",
		.compartment = cpu->asker,
		.ip = ip,
		.object = "a return address",
		.rule = "a function returns to its caller",
	};

	return bulkhead_deny(&event) ? -EPERM : 0;
}

static __always_inline struct bulkhead_answer change_entries(const void *changes, u32 count)
{
	u64 last = 0;

	return bulkhead_change_entries(changes, count, &last) ? (struct bulkhead_answer){ 0, last } :
								(struct bulkhead_answer){ -EPERM };
}

static struct bulkhead_answer serve(struct bulkhead_cpu *cpu, unsigned int service, void *argument,
				    unsigned long number)
{
	struct bulkhead_answer answer = { -EPERM };

	switch (service) {
	case SERVICE_FORGED_RIGHTS:
	case SERVICE_FORGED_CR4:
	case SERVICE_LEFT_STACK:
		return refuse_entry(cpu, service, argument);
	case SERVICE_STEPPED:
		bulkhead_handle_step(cpu, argument);
		break;
	case SERVICE_FALSE_RETURN:
		return refuse_return(cpu, number);
	case SERVICE_CHANGED_RETURN:
		answer.error = refuse_stacked_address(cpu, number);
		break;
	case BULKHEAD_INTERRUPT:
		answer.error = bulkhead_handle_interrupt(cpu, argument, number >> 32, (u32)number);
		return answer.error < 0 ? refuse_entry(cpu, SERVICE_LEFT_STACK, argument) : answer;
	case BULKHEAD_FIND_WAY:
		answer.value = bulkhead_find_way(cpu->asker, (unsigned long)argument, number);
		break;
	case BULKHEAD_RUN_INSTRUCTION:
		return bulkhead_serve_instruction(cpu, argument);
	case BULKHEAD_REFUSE_POINTER:
		answer.error = bulkhead_refuse_pointer(cpu->asker, argument);
		break;
	case BULKHEAD_REMEMBER_POINTER:
		bulkhead_remember_pointer(argument, number);
		break;
	case BULKHEAD_CHANGE_ENTRIES:
		if (!cpu->running || !bulkhead_refuse("table", "a page table", "a module changes none"))
			return change_entries(argument, number);
		break;
	default:
		if (!cpu->running)
			answer.error = serve_core(cpu, service, argument, number);
	}
	return answer;
}

/* The core can write bulkhead_running too. Only a module can have its stack say the same. */
static bool is_genuine(const struct bulkhead_cpu *cpu, unsigned int service)
{
	u16 slot = cpu->running;

	if (cpu->stepping && service != SERVICE_STEPPED && service != BULKHEAD_INTERRUPT)
		return false;
	return !cpu->running || (bulkhead_switchboard.owners[slot] &&
				 READ_ONCE(bulkhead_head_of(slot)->state) == smp_processor_id());
}

static noinline struct bulkhead_answer serve_anyone(unsigned int service, void *argument,
						    unsigned long number, struct bulkhead_cpu *cpu)
{
	struct bulkhead_answer answer;

	cpu->running = this_cpu_read(bulkhead_running);
	this_cpu_write(bulkhead_running, 0);
	cpu->asker = bulkhead_owner_of(cpu->running);
	if (!cpu->stepping)
		cpu->rights = bulkhead_rights(cpu->asker);
	if (service == SERVICE_FORGED_MSR)
		bulkhead_halt_for_msr(number);
	if (service == BULKHEAD_INTERRUPT || service == SERVICE_LEFT_STACK)
		bulkhead_check_interrupted(cpu, argument);
	if (!is_genuine(cpu, service) && service != SERVICE_LEFT_STACK)
		service = SERVICE_FORGED_RIGHTS;
	answer = serve(cpu, service, argument, number);
	this_cpu_write(bulkhead_running, cpu->running);
	return answer;
}

asmlinkage struct bulkhead_answer bulkhead_dispatch(unsigned int service, void *argument,
						    unsigned long number, struct bulkhead_cpu *cpu)
{
	/* Most entries are for this. */
	if (service != BULKHEAD_CHANGE_ENTRIES || this_cpu_read(bulkhead_running) || cpu->stepping)
		return serve_anyone(service, argument, number, cpu);
	cpu->asker = BULKHEAD_CORE;
	cpu->rights = bulkhead_root.core_rights;
	return change_entries(argument, number);
}
