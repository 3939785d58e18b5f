// SPDX-License-Identifier: GPL-2.0
/* Decides on calls and returns between compartments. The monitor itself knows the source. */

#include <linux/kallsyms.h>
#include <linux/static_call.h>
#include <linux/uaccess.h>
#include <asm/text-patching.h>
#include <asm/unaligned.h>

#include "allocate.h"
#include "arguments.h"
#include "calls.h"
#include "checks.h"
#include "gates.h"
#include "interrupts.h"
#include "keys.h"
#include "module.h"
#include "stats.h"

struct destination {
	u32 compartment;
	unsigned long body;
	/* NULL if the source has none. */
	const struct bulkhead_gate *gate;
	/* NULL unless the policy names the function. */
	const struct bulkhead_entry *entry;
};

/* A static call's trampoline is a jump, and then three bytes that mark it. */
static unsigned long follow_static_call(unsigned long address)
{
	static const u8 mark[] = { 0x0f, 0xb9, 0xcc };
	const u8 *code = (const u8 *)address;

	/* Only the monitor can read code. */
	if (!bulkhead_is_monitor() || address < __START_KERNEL_map ||
	    !IS_ALIGNED(address, 4) || bulkhead_key_at(address) < 0 ||
	    bulkhead_key_at(address + JMP32_INSN_SIZE + sizeof(mark) - 1) < 0 ||
	    memcmp(code + JMP32_INSN_SIZE, mark, sizeof(mark)))
		return address;
	/* It returns at once, or is being changed. */
	if (code[0] != JMP32_INSN_OPCODE)
		return (unsigned long)bulkhead_do_nothing;
	return address + JMP32_INSN_SIZE + (s32)get_unaligned_le32(code + 1);
}

static struct destination find_entry(u32 source, unsigned long address)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);
	struct destination to = { module ? module->compartment : BULKHEAD_CORE, address };
	const struct bulkhead_entry *entry;
	u32 probes = 0;

	while (!to.gate &&
	       (entry = bulkhead_next_entry(bulkhead_entries_of(module), address, &probes))) {
		if (to.entry && to.entry->is_ruled && to.compartment == source)
			break;
		to.entry = entry;
		to.body = entry->body;
		if (to.compartment != source)
			to.gate = bulkhead_find_gate(source, entry->function);
	}
	return to;
}

/* What a static call holds while it is turned off. */
static bool does_nothing(unsigned long address)
{
#ifdef CONFIG_RETHUNK
	if (address == (unsigned long)x86_return_thunk)
		return true;
#endif
	return address == (unsigned long)bulkhead_do_nothing ||
	       address == (unsigned long)__static_call_return0;
}

static struct destination find_destination(u32 source, unsigned long address)
{
	struct destination to = find_entry(source, address);

	if (!to.gate && (!to.entry || to.compartment != source)) {
		address = follow_static_call(address);
		if (does_nothing(address))
			return (struct destination){ source, address };
		if (address != to.body)
			to = find_entry(source, address);
	}
	return to;
}

/* Any module may give up the CPU. */
asmlinkage void bulkhead_reschedule(void)
{
#ifdef CONFIG_PREEMPTION
	__preempt_schedule();
#endif
}

static bool keeps_rights(const struct bulkhead_gate *gate)
{
	return gate && gate->id == BULKHEAD_NONE;
}

/* Says whether a compartment may branch straight to an address of the core's. */
bool bulkhead_needs_no_gate(u32 source, unsigned long address)
{
	struct destination to = find_entry(source, address);

	return does_nothing(address) ||
	       (to.compartment == BULKHEAD_CORE && keeps_rights(to.gate) && !to.entry->is_ruled);
}

/*
 * Returns where a call that needs no monitor goes on, or else 0. It runs with the caller's rights,
 * with interrupts off, and nothing rests on its answer.
 */
asmlinkage unsigned long bulkhead_shortcut(struct bulkhead_regs *regs)
{
	u32 source = bulkhead_running(bulkhead_cpu(smp_processor_id()));
	const struct bulkhead_module *module = bulkhead_module_at(regs->target), *caller;
	struct destination to;

	if (source == BULKHEAD_CORE && (!module || module->compartment == BULKHEAD_CORE))
		return regs->target;
	/* The NMI may have interrupted the monitor, which cannot be entered twice. */
	if (in_nmi())
		panic("bulkhead: %ps was called from an NMI", (void *)regs->target);
	if (source == BULKHEAD_CORE || regs->target == (unsigned long)bulkhead_allocate)
		return 0;
	to = find_destination(source, regs->target);
	if (to.entry && to.entry->is_ruled)
		return 0;
	if (!to.entry && module && bulkhead_spans(module->patchable.trampolines, regs->target))
		return 0;
	if (to.compartment == source || keeps_rights(to.gate))
		return to.body;
	if (to.entry && to.entry->quick && to.entry->quick(regs))
		return (unsigned long)bulkhead_do_nothing;
	/* A function that was lent its caller's rights calls only others of its kind. */
	caller = module ? bulkhead_module_at(regs->ip) : NULL;
	return caller && caller->compartment != source ? to.body : 0;
}

static void copy_arguments(unsigned long *copy, unsigned long sp)
{
	size_t size = BULKHEAD_ARGUMENT_BYTES, in_page = PAGE_SIZE - offset_in_page(sp - 1) - 1;

	/* The caller's stack may end before that many bytes. */
	if (in_page < size && !bulkhead_is_readable(sp + in_page))
		size = in_page;
	memcpy(copy, (void *)sp, size);
}

static noinline bool refuse_call(const struct bulkhead_cpu *cpu, const char *rule)
{
	char name[KSYM_SYMBOL_LEN];
	struct bulkhead_event event = {
		.kind = "call",
		.compartment = bulkhead_running(cpu),
		.ip = cpu->resume.ip,
		.object = name,
		.rule = rule,
	};
	const struct bulkhead_module *module = bulkhead_module_at(cpu->resume.target);

	event.owner = bulkhead_compartment_name(module ? module->compartment : BULKHEAD_CORE);
	bulkhead_name_function(name, cpu->resume.target);
	return bulkhead_deny(&event);
}

/* A module's allocation stands for a call of the site's allocator, and needs that gate. */
static long admit_allocation(const struct bulkhead_cpu *cpu, struct destination *to)
{
	u32 source = bulkhead_running(cpu);
	struct bulkhead_instance instance;

	if (bulkhead_describe_site((void *)cpu->resume.di, &instance) && instance.owner == source)
		to->gate = find_entry(source, (unsigned long)instance.site->allocator).gate;
	if (!to->gate)
		return refuse_call(cpu, "there is no gate") ? -EPERM : 0;
	return bulkhead_check_pointers(source, to->gate->function, &cpu->resume, 1);
}

/* Returns 0 to go on, or the error that the caller gets instead. */
static long admit(const struct bulkhead_cpu *cpu, const struct destination *to,
		  const unsigned long *stack)
{
	u32 source = bulkhead_running(cpu), function = to->entry ? to->entry->function : 0;
	long error;

	if (to->body == (unsigned long)bulkhead_reschedule)
		return 0;
	if (!to->gate && to->compartment != source)
		return refuse_call(cpu, "there is no gate") ? -EPERM : 0;
	if (!to->entry || function == BULKHEAD_NONE)
		return 0;
	error = bulkhead_check_arguments(source, function, &cpu->resume, stack);
	if (error || source == BULKHEAD_CORE || !to->gate || keeps_rights(to->gate))
		return error;
	return bulkhead_check_pointers(source, function, &cpu->resume, 0);
}

void bulkhead_handle_call(struct bulkhead_cpu *cpu)
{
	unsigned long arguments[BULKHEAD_ARGUMENT_BYTES / sizeof(long)] = {};
	u32 source = bulkhead_running(cpu), function = BULKHEAD_NONE;
	struct destination to = { BULKHEAD_CORE, cpu->resume.target };
	struct bulkhead_call *call;
	long error;

	copy_arguments(arguments, cpu->sp);
	if (to.body == (unsigned long)bulkhead_allocate) {
		error = admit_allocation(cpu, &to);
	} else {
		to = find_destination(source, cpu->resume.target);
		error = admit(cpu, &to, arguments);
		function = to.entry ? to.entry->function : BULKHEAD_NONE;
		if (keeps_rights(to.gate))
			to.compartment = source;
	}
	if (error) {
		cpu->resume.ax = error;
		return;
	}
	if (to.compartment == source &&
	    (function == BULKHEAD_NONE || !bulkhead_checks_result(source, function))) {
		bulkhead_jump(cpu, to.body);
		return;
	}
	call = bulkhead_open_call(cpu, to.compartment, to.body, arguments, sizeof(arguments));
	if (!call) {
		refuse_call(cpu, "there is no free stack");
		cpu->resume.ax = -ENOMEM;
		return;
	}
	call->function = function;
	bulkhead_count_call(source, to.gate);
}

static void __noreturn forged_return(void)
{
	pr_alert("bulkhead: denied a return with no call open\n");
	bulkhead_oops();
}

void bulkhead_handle_return(struct bulkhead_cpu *cpu)
{
	struct bulkhead_call *call = bulkhead_returning_call(cpu);
	struct bulkhead_event event = {
		.kind = "return",
		.compartment = bulkhead_running(cpu),
		.ip = cpu->resume.ip,
		.rule = "no such call is open",
	};

	if (!call) {
		if (bulkhead_deny(&event))
			bulkhead_open_call(cpu, BULKHEAD_CORE, (unsigned long)forged_return,
					   NULL, 0);
		return;
	}
	if (call->handler)
		bulkhead_accept_fixup(call);
	else if (call->function != BULKHEAD_NONE)
		cpu->resume.ax = bulkhead_check_result(call->source, call->function,
						       cpu->resume.ax) ?: cpu->resume.ax;
	bulkhead_close_call(cpu, call);
}
