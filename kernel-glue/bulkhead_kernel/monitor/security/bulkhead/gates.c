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
static noinline unsigned long follow_static_call(unsigned long address)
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

/* @module is the one at @address, or NULL for the core. */
static __always_inline struct destination
find_in(const struct bulkhead_module *module, u32 source, unsigned long address)
{
	struct destination to = { module ? module->compartment : BULKHEAD_CORE, address };
	const struct bulkhead_entries *entries = bulkhead_entries_of(module);
	const struct bulkhead_entry *entry;
	u32 probes = 0;

	while ((entry = bulkhead_next_entry(entries, address, &probes))) {
		to.entry = entry;
		to.body = entry->body;
		if (to.compartment != source)
			to.gate = bulkhead_find_gate(source, entry->function);
		if (to.gate || (to.compartment == source && entry->is_ruled))
			break;
	}
	return to;
}

static noinline struct destination find_entry(u32 source, unsigned long address)
{
	return find_in(bulkhead_module_at(address), source, address);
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

static __always_inline struct destination
find_destination(const struct bulkhead_module *module, u32 source, unsigned long address)
{
	struct destination to = find_in(module, source, address);

	if (unlikely(!to.gate && (!to.entry || to.compartment != source))) {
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

static noinline unsigned long find_shortcut(struct bulkhead_regs *regs, u32 source,
					    const struct bulkhead_module *module)
{
	const struct bulkhead_module *caller;
	struct destination to;

	if (source == BULKHEAD_CORE && (!module || module->compartment == BULKHEAD_CORE))
		return regs->target;
	/* The NMI may have interrupted the monitor, which cannot be entered twice. */
	if (in_nmi())
		panic("bulkhead: %ps was called from an NMI", (void *)regs->target);
	if (source == BULKHEAD_CORE || regs->target == (unsigned long)bulkhead_allocate)
		return 0;
	to = find_destination(module, source, regs->target);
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

/*
 * Returns where a call that needs no monitor goes on, or else 0. It runs with the caller's rights,
 * with interrupts off, and nothing rests on its answer.
 */
asmlinkage unsigned long bulkhead_shortcut(struct bulkhead_regs *regs)
{
	u32 probes = 0, source = bulkhead_running(bulkhead_cpu(smp_processor_id()));
	const struct bulkhead_module *module = bulkhead_module_at(regs->target);
	const struct bulkhead_entry *entry = NULL;

	/* Most calls lead from one file of a module to another. */
	if (module && module->compartment == source && source != BULKHEAD_CORE &&
	    !module->entries.has_rules && !in_nmi())
		entry = bulkhead_next_entry(&module->entries, regs->target, &probes);
	return entry ? entry->body : find_shortcut(regs, source, module);
}

/* Returns the caller's stack arguments. With @is_checked, another CPU cannot change them. */
static const unsigned long *stack_arguments(struct bulkhead_cpu *cpu, bool is_checked)
{
	size_t size = BULKHEAD_ARGUMENT_BYTES, in_page = PAGE_SIZE - offset_in_page(cpu->sp - 1) - 1;

	/* The caller's stack may end before that many bytes. */
	if (in_page < size && !bulkhead_is_readable(cpu->sp + in_page))
		size = in_page;
	else if (!is_checked)
		return (const unsigned long *)cpu->sp;
	memcpy_and_pad(cpu->arguments, sizeof(cpu->arguments), (void *)cpu->sp, size, 0);
	return cpu->arguments;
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

static __always_inline struct bulkhead_call *
open_gate(struct bulkhead_cpu *cpu, const struct destination *to, const unsigned long *arguments)
{
	u32 source = bulkhead_running(cpu);
	struct bulkhead_call *call =
		bulkhead_open_call(cpu, to->compartment, to->body, arguments, BULKHEAD_ARGUMENT_BYTES);

	if (call) {
		bulkhead_count_call(source, to->gate);
	} else {
		refuse_call(cpu, "there is no free stack");
		cpu->resume.ax = -ENOMEM;
	}
	return call;
}

/* A module's allocation stands for a call of the site's allocator, and needs that gate. */
static noinline void handle_allocation(struct bulkhead_cpu *cpu)
{
	struct destination to = { BULKHEAD_CORE, cpu->resume.target };
	u32 source = bulkhead_running(cpu);
	struct bulkhead_instance instance;
	long error;

	if (bulkhead_describe_site((void *)cpu->resume.di, &instance) && instance.owner == source)
		to.gate = find_entry(source, (unsigned long)instance.site->allocator).gate;
	if (to.gate)
		error = bulkhead_check_pointers(cpu, to.gate->function, 1);
	else
		error = refuse_call(cpu, "there is no gate") ? -EPERM : 0;
	if (error)
		cpu->resume.ax = error;
	else if (source == BULKHEAD_CORE)
		bulkhead_jump(cpu, to.body);
	else
		open_gate(cpu, &to, stack_arguments(cpu, false));
}

static struct bulkhead_check_runs checks_of(u32 source, const struct bulkhead_gate *gate,
					    u32 function)
{
	if (gate)
		return bulkhead_root.gate_checks[gate - bulkhead_root.policy.gates];
	return function == BULKHEAD_NONE ? (struct bulkhead_check_runs){} :
					   bulkhead_find_checks(source, function);
}

/* Returns 0 to go on, or the error that the caller gets instead. */
static long admit(const struct bulkhead_cpu *cpu, const struct destination *to,
		  struct bulkhead_slice checks, const unsigned long *stack)
{
	u32 source = bulkhead_running(cpu);
	long error = 0;

	if (to->body == (unsigned long)bulkhead_reschedule)
		return 0;
	if (!to->gate && to->compartment != source)
		return refuse_call(cpu, "there is no gate") ? -EPERM : 0;
	if (checks.length)
		error = bulkhead_check_arguments(source, to->entry->function, checks, &cpu->resume,
						 stack);
	if (error || source == BULKHEAD_CORE || !to->gate || keeps_rights(to->gate))
		return error;
	return bulkhead_check_pointers(cpu, to->gate->function, 0);
}

void bulkhead_handle_call(struct bulkhead_cpu *cpu)
{
	unsigned long target = cpu->resume.target;
	u32 source = bulkhead_running(cpu), function;
	struct bulkhead_check_runs checks;
	const unsigned long *arguments;
	struct bulkhead_call *call;
	struct destination to;
	long error;

	if (target == (unsigned long)bulkhead_allocate)
		return handle_allocation(cpu);
	to = find_destination(bulkhead_module_at(target), source, target);
	function = to.entry ? to.entry->function : BULKHEAD_NONE;
	checks = checks_of(source, to.gate, function);
	arguments = stack_arguments(cpu, checks.arguments.length);
	error = admit(cpu, &to, checks.arguments, arguments);
	if (error) {
		cpu->resume.ax = error;
		return;
	}
	if (keeps_rights(to.gate))
		to.compartment = source;
	if (to.compartment == source &&
	    (!checks.result.length || !bulkhead_checks_result(source, function)))
		return bulkhead_jump(cpu, to.body);
	call = open_gate(cpu, &to, arguments);
	if (call) {
		call->function = function;
		call->checks = checks.result;
	}
}

static void __noreturn forged_return(void)
{
	pr_alert("bulkhead: denied a return with no call open\n");
	bulkhead_oops();
}

static noinline void refuse_return(struct bulkhead_cpu *cpu)
{
	struct bulkhead_event event = {
		.kind = "return",
		.compartment = bulkhead_running(cpu),
		.ip = cpu->resume.ip,
		.rule = "no such call is open",
	};

	if (bulkhead_deny(&event))
		bulkhead_open_call(cpu, BULKHEAD_CORE, (unsigned long)forged_return, NULL, 0);
}

void bulkhead_handle_return(struct bulkhead_cpu *cpu)
{
	struct bulkhead_call *call = bulkhead_returning_call(cpu);

	if (!call)
		return refuse_return(cpu);
	if (call->handler)
		bulkhead_accept_fixup(call);
	else if (call->checks.length)
		cpu->resume.ax = bulkhead_check_result(call->source, call->function, call->checks,
						       cpu->resume.ax) ?: cpu->resume.ax;
	bulkhead_close_call(cpu, call);
}
