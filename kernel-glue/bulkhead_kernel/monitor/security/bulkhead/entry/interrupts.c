// SPDX-License-Identifier: GPL-2.0
/* Interrupts and exceptions that need the monitor. Whoever asks may have made them up. */

#include <linux/bsearch.h>
#include <linux/cache.h>
#include <asm/text-patching.h>
#include <asm/traps.h>

#include "entry/interrupts.h"
#include "entry/mediate.h"
#include "entry/privileged.h"
#include "memory/roots.h"
#include "state/keys.h"
#include "state/modules.h"

/* Returns true if the breakpoint stands for a branch, which is then taken. */
static bool take_detour(struct pt_regs *regs)
{
	unsigned long address = READ_ONCE(regs->ip) - INT3_INSN_SIZE;
	const struct bulkhead_module *module = bulkhead_module_at(address);
	const struct bulkhead_detour *detour = NULL;

	if (module)
		detour = __inline_bsearch(&address, module->detours, module->nr_detours,
					  sizeof(*detour), bulkhead_compare_addresses);
	if (detour)
		regs->ip = detour->stub;
	return detour;
}

/* Returns an enum bulkhead_outcome, or -EFAULT if the registers are not on the module's stack. */
long bulkhead_handle_interrupt(struct bulkhead_cpu *cpu, struct pt_regs *regs,
			       enum bulkhead_trap trap, unsigned long error_code)
{
	unsigned long address = read_cr2();
	u32 opened;

	/* The monitor changes them, so they must be in the interrupted code's memory. */
	if (!cpu->running)
		bulkhead_require_core_memory((unsigned long)regs, sizeof(*regs));
	else if (!bulkhead_is_on_stack(cpu->running, (unsigned long)regs, sizeof(*regs)))
		return -EFAULT;
	opened = bulkhead_end_step(cpu, regs);
	if (trap == BULKHEAD_BREAKPOINT && cpu->running && take_detour(regs))
		return BULKHEAD_HANDLED;
	if (trap != BULKHEAD_PAGE_FAULT || user_mode(regs))
		return BULKHEAD_FOR_LINUX;
	if (address < TASK_SIZE_MAX)
		return bulkhead_lend_user_half(cpu) ? BULKHEAD_HANDLED : BULKHEAD_FOR_LINUX;
	if (!(error_code & X86_PF_PK))
		return BULKHEAD_FOR_LINUX;
	if (error_code & X86_PF_WRITE)
		return bulkhead_mediate(cpu, regs, address, opened) ? BULKHEAD_HANDLED :
								      BULKHEAD_WRITE_DENIED;
	return bulkhead_mediate_read(cpu, regs, address, opened) ? BULKHEAD_HANDLED :
								   BULKHEAD_READ_DENIED;
}
