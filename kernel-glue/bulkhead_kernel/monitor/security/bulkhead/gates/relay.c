// SPDX-License-Identifier: GPL-2.0
/*
 * An interrupt in a module is a call into the core, whose handler gets a copy of the registers. So
 * preemption happens as the core, and a task saves no rights.
 *
 * An NMI takes the core's rights on its own stack. It gives a module's back only if the head of
 * that module's stack says that it runs on this CPU.
 */

#include <linux/bsearch.h>
#include <linux/kdebug.h>
#include <linux/uaccess.h>
#include <asm/extable.h>
#include <asm/text-patching.h>
#include <asm/traps.h>

#include "entry/interrupts.h"
#include "gates/gates.h"
#include "gates/recover.h"
#include "gates/supply.h"
#include "state/modules.h"

/* A module's registers are a copy in the frame of its call. */
static void fail(const char *what, struct pt_regs *regs, unsigned long error_code)
{
	if ((void *)regs == this_cpu_read(bulkhead_top))
		bulkhead_end_call(regs->flags);
	die(what, regs, error_code);
}

static void write_denied(struct pt_regs *regs, unsigned long error_code)
{
	pr_alert_ratelimited("bulkhead: denied a write by %pS; `bulkheadctl log` has the object\n",
			     (void *)regs->ip);
	fail("write denied", regs, error_code);
}

/* A read that may fail, such as one of /proc/kcore, just fails. */
static void read_denied(struct pt_regs *regs, unsigned long error_code)
{
	if (fixup_exception(regs, X86_TRAP_PF, error_code, read_cr2()))
		return;
	pr_alert_ratelimited("bulkhead: denied a read of code by %pS\n", (void *)regs->ip);
	fail("read denied", regs, error_code);
}

static bulkhead_handler_t *const denials[] __section(".bulkhead.handlers") = {
	write_denied, read_denied
};

bool bulkhead_is_handler(unsigned long address)
{
	return address >= (unsigned long)__start_bulkhead_handlers &&
	       address < (unsigned long)__stop_bulkhead_handlers && IS_ALIGNED(address, sizeof(long));
}

/* For a breakpoint's handler that emulates a call. A module does the push itself, from the copy. */
void bulkhead_push(struct pt_regs *regs, unsigned long value)
{
	if ((void *)regs == this_cpu_read(bulkhead_top))
		regs->orig_ax = value;
	else
		*(unsigned long *)regs->sp = value;
}

/* Runs as the core. Returns the copy if the handler has moved that on, and else NULL. */
struct pt_regs *bulkhead_run_handler(struct bulkhead_call *call,
				     const struct bulkhead_request *request)
{
	bulkhead_handler_t *handler = *(bulkhead_handler_t **)request->address;
	struct pt_regs *copy = (void *)call->gap;
	unsigned long ip;

	if (!bulkhead_is_on_stack(call->running, request->arguments[0], sizeof(*copy)))
		return NULL;
	*copy = *(struct pt_regs *)request->arguments[0];
	/* A tracer reads the arguments from there. */
	if (!bulkhead_is_on_stack(call->running, copy->sp - sizeof(long), sizeof(long)))
		return NULL;
	copy->cs = __KERNEL_CS;
	ip = copy->ip;
	this_cpu_inc(bulkhead_supplies[call->running >> 16]->interrupts);
	handler(copy, request->arguments[1]);
	if (call->has_oopsed) {
		bulkhead_end_call(copy->flags);
		bulkhead_oops();
	}
	/* A probe of an instruction of one byte goes on where the breakpoint did. */
	return copy->ip == ip && (void *)handler != exc_int3 ? NULL : copy;
}

static int compare_fixup(const void *ip, const void *item)
{
	const struct exception_table_entry *entry = item;
	unsigned long at = (unsigned long)&entry->insn + entry->insn;

	return ((unsigned long)ip > at) - ((unsigned long)ip < at);
}

/* It asks nothing of the core, whose tables are read-only. */
static const struct exception_table_entry *fixup_for(unsigned long ip)
{
	const struct bulkhead_module *module = bulkhead_module_at(ip);

	return __inline_bsearch((void *)ip, module ? module->fixups : __start___ex_table,
				module ? module->nr_fixups : __stop___ex_table - __start___ex_table,
				sizeof(*__start___ex_table), compare_fixup);
}

/* Of what a handler did to its copy, only what the interrupted instruction asked for is kept. */
static void relay(struct pt_regs *regs, unsigned long error_code, bulkhead_handler_t *const *handler)
{
	const struct pt_regs *copy = bulkhead_relay(regs, error_code, handler);
	const struct exception_table_entry *entry = copy ? fixup_for(regs->ip) : NULL;

	if (!copy)
		return;
	/* A breakpoint stands for an instruction, and a warning goes on behind its ud2. */
	if ((void *)*handler == exc_int3) {
		memcpy(regs, copy, offsetof(struct pt_regs, orig_ax));
		regs->ip = copy->ip;
		regs->flags = copy->flags;
		/* Linux leaves a gap below the stack pointer for this. */
		if (copy->sp < regs->sp)
			*(unsigned long *)copy->sp = copy->orig_ax;
		regs->sp = copy->sp;
	} else if ((void *)*handler == exc_invalid_op && copy->ip == regs->ip + LEN_UD2) {
		regs->ip += LEN_UD2;
	} else if (entry) {
		/* A fixup may put an error into any general register. */
		memcpy(regs, copy, offsetof(struct pt_regs, orig_ax));
		regs->ip = (unsigned long)&entry->fixup + entry->fixup;
	}
}

static enum bulkhead_trap trap_of(void *handler)
{
	if (handler == exc_page_fault)
		return BULKHEAD_PAGE_FAULT;
	return handler == exc_int3 ? BULKHEAD_BREAKPOINT : BULKHEAD_OTHER_TRAP;
}

/*
 * Runs with the interrupted code's @rights, for all but what the core takes with its own. Within a
 * gate they may be forged, and the monitor then puts them right.
 */
asmlinkage void bulkhead_divert(struct pt_regs *regs, unsigned long error_code,
				bulkhead_handler_t *const *handler, u32 rights)
{
	enum bulkhead_outcome outcome = BULKHEAD_FOR_LINUX;
	enum bulkhead_trap trap = trap_of(*handler);

	if (rights == bulkhead_root.core_rights && user_mode(regs)) {
		/* A CPU may check a kernel page's key first. Linux expects a plain fault there. */
		if (read_cr2() >= TASK_SIZE_MAX)
			error_code &= ~X86_PF_PK;
	} else if (rights == bulkhead_root.core_rights && in_nmi()) {
		/* The monitor may be busy. A read that may fail, as a probe's may, just fails. */
		if (!(error_code & X86_PF_WRITE))
			error_code &= ~X86_PF_PK;
	} else if (rights == bulkhead_root.core_rights || trap ||
		   bulkhead_is_gate(regs->ip) || rights != bulkhead_own_rights()) {
		outcome = bulkhead_ask(BULKHEAD_INTERRUPT, regs, (u64)trap << 32 | (u32)error_code).error;
	}
	if (outcome == BULKHEAD_HANDLED)
		return;
	if (outcome != BULKHEAD_FOR_LINUX)
		handler = &denials[outcome - BULKHEAD_WRITE_DENIED];
	if (this_cpu_read(bulkhead_running))
		relay(regs, error_code, handler);
	else
		(*handler)(regs, error_code);
}
