// SPDX-License-Identifier: GPL-2.0
/* The monitor's one entry point in C, and the services that it gives the core. */

#include <asm/processor-flags.h>

#include "calls.h"
#include "domains.h"
#include "gates.h"
#include "interrupts.h"
#include "log.h"
#include "mediate.h"
#include "module.h"
#include "pointers.h"
#include "stacks.h"

struct bulkhead_root bulkhead_root __page_aligned_bss;
DEFINE_MUTEX(bulkhead_mutex);

static_assert(offsetof(struct bulkhead_root, active) == ROOT_ACTIVE);
static_assert(offsetof(struct bulkhead_root, core_rights) == ROOT_CORE_RIGHTS);
static_assert(offsetof(struct bulkhead_root, cpus) == ROOT_CPUS);
static_assert(offsetof(struct bulkhead_cpu, sp) == CPU_SP);
static_assert(offsetof(struct bulkhead_cpu, rights) == CPU_RIGHTS);
static_assert(offsetof(struct bulkhead_cpu, busy) == CPU_BUSY);
static_assert(offsetof(struct bulkhead_cpu, stepping) == CPU_STEPPING);

static long serve_locked(enum bulkhead_service service, void *argument)
{
	switch (service) {
	case BULKHEAD_LINK_MODULE:
		return bulkhead_link_module(argument);
	case BULKHEAD_UNLINK_MODULE:
		return bulkhead_unlink_module(argument);
	case BULKHEAD_RELEASE_KEY:
		return bulkhead_release_key((unsigned long)argument);
	case BULKHEAD_ADD_STACK:
		return bulkhead_add_stack(argument);
	case BULKHEAD_REMOVE_STACK:
		return bulkhead_remove_stack((unsigned long)argument);
	default:
		return -EINVAL;
	}
}

static long serve(u32 source, enum bulkhead_service service, void *argument)
{
	struct bulkhead_event event;
	long result;

	if (service == BULKHEAD_REFUSE_POINTER)
		return bulkhead_refuse_pointer(source, argument);
	if (source != BULKHEAD_CORE)
		return -EPERM;
	switch (service) {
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
		arch_spin_lock(&bulkhead_root.lock);
		result = serve_locked(service, argument);
		arch_spin_unlock(&bulkhead_root.lock);
		return result;
	}
}

asmlinkage void bulkhead_dispatch(const struct bulkhead_regs *regs, unsigned int reason,
				  struct bulkhead_cpu *cpu)
{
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
		cpu->resume.ax = serve(bulkhead_running(cpu), (u32)cpu->resume.di,
				       (void *)cpu->resume.si);
	}
}
