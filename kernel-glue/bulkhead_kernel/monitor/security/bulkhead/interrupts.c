// SPDX-License-Identifier: GPL-2.0
/* Interrupts and exceptions. The handler gets a copy of the registers, on the core's stack. */

#include <linux/extable.h>
#include <linux/kdebug.h>
#include <linux/uaccess.h>
#include <asm/extable.h>
#include <asm/sections.h>
#include <asm/traps.h>

#include "binary.h"
#include "calls.h"
#include "interrupts.h"
#include "mediate.h"
#include "roots.h"
#include "stacks.h"
#include "stats.h"

/* BULKHEAD_CALL, as it is assembled. */
struct call_site {
	u8 lea[3];
	s32 handler;
	u8 call;
	s32 wrapper;
} __packed;

/* A module can jump here too, so the handler is read from the entry code and not from %r10. */
static unsigned long find_handler(unsigned long ip)
{
	const struct call_site *site = (struct call_site *)ip - 1;

	if ((char *)site < __entry_text_start || (char *)ip > __entry_text_end ||
	    ip + site->wrapper != (unsigned long)bulkhead_interrupt || site->call != 0xe8)
		return 0;
	return (unsigned long)&site->call + site->handler;
}

/* The monitor changes the saved registers, so they must be in the interrupted code's memory. */
static bool holds_registers(const struct bulkhead_cpu *cpu)
{
	if (cpu->open)
		return cpu->sp - cpu->open->stack->base <= BULKHEAD_STACK_SIZE - sizeof(struct pt_regs);
	bulkhead_require_core_memory(cpu->sp, sizeof(struct pt_regs));
	return true;
}

static void __noreturn forged_interrupt(void)
{
	panic("bulkhead: an interrupt was forged, or a module left its stack");
}

static void write_denied(struct pt_regs *regs, unsigned long error_code)
{
	pr_alert("bulkhead: denied a write by %pS; `bulkheadctl log` has the object\n",
		 (void *)regs->ip);
	die("write denied", regs, error_code);
}

/* A read that may fail, such as one of /proc/kcore, just fails. */
static void read_denied(struct pt_regs *regs, unsigned long error_code)
{
	if (fixup_exception(regs, X86_TRAP_PF, error_code, read_cr2()))
		return;
	pr_alert("bulkhead: denied a read of code by %pS\n", (void *)regs->ip);
	die("read denied", regs, error_code);
}

static bool is_key_fault(unsigned long handler, unsigned long error_code)
{
	return handler == (unsigned long)exc_page_fault && error_code & X86_PF_PK &&
	       read_cr2() >= TASK_SIZE_MAX;
}

void bulkhead_handle_interrupt(struct bulkhead_cpu *cpu)
{
	unsigned long handler = find_handler(cpu->resume.ip);
	struct pt_regs *regs = (struct pt_regs *)cpu->sp;
	struct bulkhead_call *call;
	u32 opened;

	if (!handler || !holds_registers(cpu)) {
		bulkhead_open_call(cpu, BULKHEAD_CORE, (unsigned long)forged_interrupt, NULL, 0);
		return;
	}
	opened = bulkhead_end_step(cpu, regs);
	/* It could not yet be checked, and other code must not run without the pinned bits. */
	if (regs->ip >= (unsigned long)bulkhead_cr4_unchecked &&
	    regs->ip < (unsigned long)bulkhead_cr4_checked)
		bulkhead_move_to_cr4(native_read_cr4() | bulkhead_root.cr4_pins);
	if (is_key_fault(handler, cpu->resume.si)) {
		bool is_write = cpu->resume.si & X86_PF_WRITE;

		if ((is_write ? bulkhead_mediate : bulkhead_mediate_read)(cpu, regs, read_cr2(), opened))
			return;
		handler = (unsigned long)(is_write ? write_denied : read_denied);
	} else if (handler == (unsigned long)exc_page_fault && read_cr2() < TASK_SIZE_MAX &&
		   bulkhead_lend_user_half(cpu)) {
		return;
	}
	if (!cpu->open) {
		bulkhead_jump(cpu, handler);
		return;
	}
	if (handler == (unsigned long)exc_int3 && bulkhead_take_detour(regs))
		return;
	bulkhead_count(cpu->open->target, BULKHEAD_INTERRUPTS);
	call = bulkhead_open_call(cpu, BULKHEAD_CORE, handler, regs, sizeof(*regs));
	call->handler = handler;
	cpu->resume.di = call->callee_sp + sizeof(long);
}

/* Of what a handler did to its copy, only what the interrupted instruction asked for is kept. */
void bulkhead_accept_fixup(const struct bulkhead_call *call)
{
	struct pt_regs copy = *(struct pt_regs *)(call->callee_sp + sizeof(long));
	struct pt_regs *regs = (struct pt_regs *)call->caller_sp;
	const struct exception_table_entry *entry;

	if (copy.ip == regs->ip)
		return;
	/* A warning goes on behind its ud2. A static key is a breakpoint while it is patched. */
	if ((call->handler == (unsigned long)exc_invalid_op && copy.ip == regs->ip + LEN_UD2) ||
	    call->handler == (unsigned long)exc_int3) {
		regs->ip = copy.ip;
		return;
	}
	entry = search_exception_tables(regs->ip);
	if (!entry)
		return;
	/* A fixup may put an error into any general register. */
	memcpy(regs, &copy, offsetof(struct pt_regs, orig_ax));
	regs->ip = (unsigned long)&entry->fixup + entry->fixup;
}
