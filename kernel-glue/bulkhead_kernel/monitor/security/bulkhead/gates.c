// SPDX-License-Identifier: GPL-2.0
/* Decides on calls and returns between compartments. The monitor itself knows the source. */

#include <linux/kallsyms.h>
#include <linux/uaccess.h>

#include "calls.h"
#include "checks.h"
#include "gates.h"
#include "heap.h"
#include "interrupts.h"
#include "keys.h"
#include "log.h"
#include "module.h"
#include "policy.h"

struct destination {
	u32 compartment;
	unsigned long body;
	/* NULL if the source has none. */
	const struct bulkhead_gate *gate;
	/* NULL unless the policy names the function. */
	const struct bulkhead_entry *entry;
};

static struct destination find_destination(u32 source, unsigned long address)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);
	const struct bulkhead_entry *entries = module ? module->entries : bulkhead_root.entries;
	u32 count = module ? module->nr_entries : bulkhead_root.nr_entries;
	struct destination to = { module ? module->compartment : BULKHEAD_CORE, address };
	u32 i = bulkhead_bisect(&address, entries, count, sizeof(*entries),
				bulkhead_compare_addresses);

	for (; i < count && entries[i].address == address && !to.gate; i++) {
		to.entry = &entries[i];
		to.body = entries[i].body;
		to.gate = bulkhead_find_gate(source, entries[i].function);
	}
	return to;
}

static bool keeps_rights(const struct bulkhead_gate *gate)
{
	return gate && gate->id == BULKHEAD_NONE;
}

/*
 * Returns where a call that needs no monitor goes on, or else 0. It runs with the caller's rights,
 * so it writes nothing, and nothing rests on its answer.
 */
asmlinkage unsigned long bulkhead_shortcut(unsigned long target, unsigned long ip)
{
	u32 source = bulkhead_running(bulkhead_cpu(smp_processor_id()));
	const struct bulkhead_module *module = bulkhead_module_at(target);
	const struct bulkhead_module *caller = bulkhead_module_at(ip);
	struct destination to;

	if (module && module->compartment == BULKHEAD_CORE && source == BULKHEAD_CORE)
		return target;
	/* The NMI may have interrupted the monitor, which cannot be entered twice. */
	if (in_nmi())
		panic("bulkhead: %ps was called from an NMI", (void *)target);
	to = find_destination(source, target);
	if (to.compartment == source)
		return to.body;
	/* A function that was lent its caller's rights calls only others of its kind. */
	if (source != BULKHEAD_CORE && module && caller && caller->compartment != source)
		return to.body;
	if (keeps_rights(to.gate) &&
	    !bulkhead_root.policy.functions[to.gate->function].checks.length)
		return to.body;
	return 0;
}

static void copy_arguments(unsigned long *copy, unsigned long sp)
{
	size_t size = BULKHEAD_ARGUMENT_BYTES, in_page = PAGE_SIZE - offset_in_page(sp - 1) - 1;

	/* The caller's stack may end before that many bytes. */
	if (in_page < size && bulkhead_key_at(sp + in_page) < 0)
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

	sprint_symbol_no_offset(name, cpu->resume.target);
	name[strcspn(name, " ")] = '\0';
	/* The gate pass has renamed a module's function, and put a stub in its place. */
	if (strstr(name, BULKHEAD_BODY_SUFFIX))
		*strstr(name, BULKHEAD_BODY_SUFFIX) = '\0';
	return bulkhead_deny(&event);
}

void bulkhead_handle_call(struct bulkhead_cpu *cpu)
{
	unsigned long arguments[BULKHEAD_ARGUMENT_BYTES / sizeof(long)] = {};
	u32 source = bulkhead_running(cpu);
	struct destination to = find_destination(source, cpu->resume.target);
	struct bulkhead_call *call;
	long error = 0;

	copy_arguments(arguments, cpu->sp);
	if (to.gate)
		error = bulkhead_check_arguments(source, to.gate->function, &cpu->resume,
						 arguments);
	else if (to.body != (unsigned long)bulkhead_allocate ||
		 !bulkhead_is_site_of(source, cpu->resume.di))
		error = refuse_call(cpu, "there is no gate") ? -EPERM : 0;
	if (error) {
		cpu->resume.ax = error;
		return;
	}
	if (keeps_rights(to.gate) || to.compartment == source) {
		bulkhead_jump(cpu, to.body);
		return;
	}
	call = bulkhead_open_call(cpu, to.compartment, to.body, arguments, sizeof(arguments));
	if (!call) {
		refuse_call(cpu, "there is no free stack");
		cpu->resume.ax = -ENOMEM;
		return;
	}
	call->function = to.gate ? to.gate->function : BULKHEAD_NONE;
	bulkhead_count(source, BULKHEAD_CALLS);
}

static void __noreturn forged_return(void)
{
	pr_alert("bulkhead: denied a return with no call open\n");
	/* There is nowhere to go on. The oops ends the task, and its calls with it. */
	asm volatile("ud2");
	unreachable();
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
