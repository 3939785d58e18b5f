/* SPDX-License-Identifier: GPL-2.0 */
/* Open calls: what the monitor remembers between a gate and its return. */

#ifndef _BULKHEAD_CALLS_H
#define _BULKHEAD_CALLS_H

#include "monitor.h"

#define BULKHEAD_MAX_CALLS	16384

struct bulkhead_call {
	/* NULL while the record is free. */
	struct task_struct *task;
	struct bulkhead_regs caller;
	/* The part of the caller's stack that is in use. */
	unsigned long caller_sp, caller_top;
	/* The call that the caller is in, if the caller is a module. Else the next free record. */
	struct bulkhead_call *outer;
	/* NULL if the callee is the core. */
	struct bulkhead_stack *stack;
	/* Where the callee's return address lies, and where the core's stack is free from. */
	unsigned long callee_sp, core_sp;
	u32 source, target;
	/* The policy's function or BULKHEAD_NONE, and the checks on its result. */
	u32 function;
	struct bulkhead_slice checks;
	/* For an interrupt: its handler, which was given a copy of the registers. */
	unsigned long handler;
};

static inline u32 bulkhead_running(const struct bulkhead_cpu *cpu)
{
	return cpu->open ? cpu->open->target : BULKHEAD_CORE;
}

static inline bool bulkhead_is_monitor(void)
{
	return irqs_disabled() && bulkhead_cpu(raw_smp_processor_id())->busy;
}

struct bulkhead_call *bulkhead_open_call(struct bulkhead_cpu *cpu, u32 target, unsigned long body,
					 const void *arguments, size_t size);
struct bulkhead_call *bulkhead_returning_call(const struct bulkhead_cpu *cpu);
void bulkhead_close_call(struct bulkhead_cpu *cpu, struct bulkhead_call *call);
void bulkhead_jump(struct bulkhead_cpu *cpu, unsigned long address);
void bulkhead_require_core_memory(unsigned long start, size_t size);
void bulkhead_drop_calls(void);
bool bulkhead_is_called_by(u32 compartment);
bool bulkhead_has_calls(const struct task_struct *task);

#endif /* _BULKHEAD_CALLS_H */
