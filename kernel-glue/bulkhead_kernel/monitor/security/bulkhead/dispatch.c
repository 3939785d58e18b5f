// SPDX-License-Identifier: GPL-2.0
/* The monitor's one entry point in C, and the services that it gives the core. */

#include <asm/processor-flags.h>

#include "calls.h"
#include "code.h"
#include "domains.h"
#include "gates.h"
#include "interrupts.h"
#include "log.h"
#include "mediate.h"
#include "module.h"
#include "pointers.h"
#include "privileged.h"
#include "roots.h"
#include "spaces.h"
#include "stacks.h"
#include "tables.h"
#include "tags.h"

struct bulkhead_root bulkhead_root __page_aligned_bss;
DEFINE_MUTEX(bulkhead_mutex);

static_assert(offsetof(struct bulkhead_root, active) == ROOT_ACTIVE);
static_assert(offsetof(struct bulkhead_root, core_rights) == ROOT_CORE_RIGHTS);
static_assert(offsetof(struct bulkhead_root, cpus) == ROOT_CPUS);
static_assert(offsetof(struct bulkhead_root, cr4_pins) == ROOT_CR4_PINS);
static_assert(offsetof(struct bulkhead_root, enforcing) == ROOT_ENFORCING);
static_assert(offsetof(struct bulkhead_cpu, gs_base) == CPU_GS_BASE);
static_assert(offsetof(struct bulkhead_cpu, sp) == CPU_SP);
static_assert(offsetof(struct bulkhead_cpu, rights) == CPU_RIGHTS);
static_assert(offsetof(struct bulkhead_cpu, busy) == CPU_BUSY);
static_assert(offsetof(struct bulkhead_cpu, stepping) == CPU_STEPPING);

static long serve_modules(enum bulkhead_service service, void *argument)
{
	switch (service) {
	case BULKHEAD_LINK_MODULE:
		return bulkhead_link_module(argument);
	case BULKHEAD_UNLINK_MODULE:
		return bulkhead_unlink_module(argument);
	case BULKHEAD_ADD_STACK:
		return bulkhead_add_stack(argument);
	case BULKHEAD_REMOVE_STACK:
		return bulkhead_remove_stack((unsigned long)argument);
	default:
		return -EINVAL;
	}
}

static long serve_tables(enum bulkhead_service service, void *argument)
{
	unsigned long number = (unsigned long)argument;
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
		return bulkhead_serve_patch(argument);
	case BULKHEAD_ADD_SPARES:
		return bulkhead_add_spares(number);
	case BULKHEAD_TRIM_COPIES:
		bulkhead_trim_copies();
		return 0;
	case BULKHEAD_OPEN_DOMAIN:
		return bulkhead_open_domain(number);
	default:
		arch_spin_lock(&bulkhead_root.lock);
		result = serve_modules(service, argument);
		arch_spin_unlock(&bulkhead_root.lock);
		return result;
	}
}

static noinline long serve_core(enum bulkhead_service service, void *argument)
{
	struct bulkhead_event event;
	long result;

	switch (service) {
	case BULKHEAD_DO_NOTHING:
		return 0;
	case BULKHEAD_ENFORCE:
		WRITE_ONCE(bulkhead_root.enforcing, true);
		return 0;
	case BULKHEAD_DROP_CALLS:
		bulkhead_drop_calls();
		return 0;
	case BULKHEAD_LOG_REFUSAL:
		event = *(struct bulkhead_event *)argument;
		if (event.compartment >= bulkhead_root.policy.nr_compartments)
			return -EINVAL;
		return bulkhead_deny(&event) ? -EPERM : 0;
	default:
		arch_spin_lock(&bulkhead_root.tables_lock);
		result = serve_tables(service, argument);
		arch_spin_unlock(&bulkhead_root.tables_lock);
		return result;
	}
}

static struct bulkhead_answer serve(struct bulkhead_cpu *cpu)
{
	enum bulkhead_service service = (u32)cpu->resume.di;
	void *argument = (void *)cpu->resume.si;
	struct bulkhead_answer answer = { -EPERM };
	u64 last = 0;

	if (service == BULKHEAD_CHANGE_ENTRIES) {
		if ((!cpu->open || !bulkhead_refuse("table", "a page table", "a module changes none")) &&
		    bulkhead_change_entries(argument, cpu->resume.dx, &last))
			answer = (struct bulkhead_answer){ 0, last };
	} else if (service == BULKHEAD_RUN_INSTRUCTION) {
		answer = bulkhead_serve_instruction(cpu, argument);
	} else if (service == BULKHEAD_REFUSE_POINTER) {
		answer.error = bulkhead_refuse_pointer(bulkhead_running(cpu), argument);
	} else if (!cpu->open) {
		answer.error = service == BULKHEAD_LOAD_ROOT ?
				       bulkhead_load_root(cpu, cpu->resume.si, 0) :
				       serve_core(service, argument);
	}
	return answer;
}

static void __noreturn forged_entry(void)
{
	pr_alert("bulkhead: denied a jump into the monitor\n");
	bulkhead_oops();
}

/* Nothing is known to go on with, so this ends the task in `audit` too. */
static noinline void refuse_entry(struct bulkhead_cpu *cpu, const void *stack, unsigned int reason)
{
	cpu->resume.bp = 0;
	bulkhead_refuse_always("instruction", reason == REASON_FORGED_CR4 ? "CR4" : "PKRS",
			       "it jumped past the monitor's checks");
	if (!cpu->open)
		cpu->sp = (unsigned long)stack;
	cpu->stepping = false;
	bulkhead_open_call(cpu, BULKHEAD_CORE, (unsigned long)forged_entry, NULL, 0);
}

/* The monitor reads the saved registers with its own rights, and later pushes beside them. */
static bool is_genuine(const struct bulkhead_cpu *cpu, const struct bulkhead_regs *regs,
		       unsigned int reason)
{
	if (reason > REASON_SERVICE)
		return false;
	return !cpu->open || reason == REASON_STEPPED || reason == REASON_INTERRUPT ||
	       (unsigned long)regs - cpu->open->stack->base < BULKHEAD_STACK_SIZE;
}

asmlinkage void bulkhead_dispatch(const struct bulkhead_regs *regs, unsigned int reason,
				  struct bulkhead_cpu *cpu)
{
	struct bulkhead_answer answer;

	if (!is_genuine(cpu, regs, reason))
		return refuse_entry(cpu, regs, reason);
	/* Unless a handler decides otherwise, this returns to whoever entered. */
	cpu->resume = *regs;
	cpu->resume.flags = (cpu->resume.flags & X86_EFLAGS_IF) | X86_EFLAGS_FIXED;
	cpu->sp = (unsigned long)(regs + 1);

	switch (reason) {
	case REASON_CALL:
		bulkhead_handle_call(cpu);
		break;
	case REASON_RETURN:
		bulkhead_handle_return(cpu);
		break;
	case REASON_INTERRUPT:
		bulkhead_handle_interrupt(cpu);
		break;
	case REASON_STEPPED:
		bulkhead_handle_step(cpu);
		break;
	default:
		answer = serve(cpu);
		cpu->resume.ax = answer.error;
		cpu->resume.dx = answer.value;
	}
}
