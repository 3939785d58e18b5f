// SPDX-License-Identifier: GPL-2.0
/*
 * A tracer runs as the core. Where a traced function has a module's rights, that is a call like an
 * interrupt's, and the tracer gets a copy of the registers. Where it has the monitor's, none runs.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/bulkhead_tracing.h>
#include <linux/ftrace.h>
#include <linux/kprobes.h>
#include <linux/vmalloc.h>
#include <asm/sections.h>
#include <asm/text-patching.h>

#include "client/tracing.h"
#include "gates/gates.h"
#include "state/lookup.h"

const unsigned long *bulkhead_traced __ro_after_init;
size_t bulkhead_nr_traced __ro_after_init;
unsigned int bulkhead_nr_probes;

/* A tracer may run within the scheduler. */
static void tell(const char *limit)
{
	printk_deferred(pr_fmt("%s\n"), limit);
}

bool bulkhead_is_busy(void)
{
	return READ_ONCE(bulkhead_root.active) && bulkhead_is_monitor();
}

bool bulkhead_may_probe(const void *address)
{
	return !bulkhead_is_gate((unsigned long)address);
}

/* The core cannot write a module's stack. */
bool bulkhead_may_hook_return(const struct pt_regs *regs)
{
	if (!regs || !bulkhead_stack_at(regs->sp))
		return true;
	DO_ONCE_LITE(tell, "returns in modules are not traced");
	return false;
}

#ifdef CONFIG_DYNAMIC_FTRACE
static bulkhead_tracer_t *tracer = ftrace_stub;

static void trace_as_core(struct pt_regs *copy, unsigned long parent)
{
	copy->orig_ax = 0;
	READ_ONCE(tracer)(copy->ip - MCOUNT_INSN_SIZE, parent, READ_ONCE(function_trace_op),
			  (struct ftrace_regs *)copy);
	if (copy->orig_ax)
		DO_ONCE_LITE(tell, "BPF's fentry misses calls with a module's rights");
}

static bulkhead_handler_t *const handler __section(".bulkhead.handlers") __used = trace_as_core;

/* Both of ftrace's trampolines call this. Nothing that a tracer changes in a module's registers counts. */
void bulkhead_trace(unsigned long ip, unsigned long parent, struct ftrace_ops *ops,
		    struct ftrace_regs *regs)
{
	if (this_cpu_read(bulkhead_running))
		bulkhead_relay((struct pt_regs *)regs, parent, &handler);
	else if (!bulkhead_is_busy())
		READ_ONCE(tracer)(ip, parent, ops, regs);
}

void bulkhead_set_tracer(bulkhead_tracer_t *new)
{
	WRITE_ONCE(tracer, new);
	/* As patching the call would. */
	text_poke_sync();
}

/* A site never calls BPF's code itself. The trampoline with registers goes on there, for the core. */
void *bulkhead_route_trace(unsigned long site, unsigned long target)
{
	if (target == MCOUNT_ADDR)
		return (void *)target;
	return bulkhead_route_branch((u8 *)site, target == FTRACE_ADDR ? ftrace_caller : ftrace_regs_caller);
}

/* ftrace has sorted them by now. */
static int __init keep_sites(void)
{
	size_t count = __stop_mcount_loc - __start_mcount_loc;
	void *copy = __vmalloc(count * sizeof(long), GFP_KERNEL | __GFP_NOFAIL);

	bulkhead_traced = memcpy(copy, __start_mcount_loc, count * sizeof(long));
	bulkhead_nr_traced = count;
	return 0;
}
core_initcall(keep_sites);
#endif
