// SPDX-License-Identifier: GPL-2.0
/*
 * Open calls. On entry to the monitor, @cpu->resume is set to return to whoever entered it. These
 * functions change that. The caller's registers stay here, out of the callee's reach.
 */

#include <linux/sched.h>

#include "calls.h"
#include "keys.h"
#include "roots.h"
#include "spaces.h"
#include "stacks.h"

static struct bulkhead_call *take_call(u32 target)
{
	struct bulkhead_root *root = &bulkhead_root;
	struct bulkhead_stack *stack = NULL;
	struct bulkhead_call *call = NULL;
	/* A call into a module leaves room for the call out of it, which must not fail. */
	u32 limit = target == BULKHEAD_CORE ? BULKHEAD_MAX_CALLS : BULKHEAD_MAX_CALLS / 2;

	arch_spin_lock(&root->lock);
	if (!root->free_calls && root->nr_calls >= limit)
		goto unlock;
	if (target != BULKHEAD_CORE) {
		stack = bulkhead_take_stack(target);
		if (!stack)
			goto unlock;
	}
	call = root->free_calls ?: &root->calls[root->nr_calls++];
	root->free_calls = call->outer;
	call->stack = stack;
unlock:
	arch_spin_unlock(&root->lock);
	return call;
}

static void give_call(struct bulkhead_call *call)
{
	arch_spin_lock(&bulkhead_root.lock);
	if (call->stack)
		bulkhead_give_stack(call->stack);
	WRITE_ONCE(call->task, NULL);
	call->outer = bulkhead_root.free_calls;
	bulkhead_root.free_calls = call;
	arch_spin_unlock(&bulkhead_root.lock);
}

static void run_in(struct bulkhead_cpu *cpu, struct bulkhead_call *call)
{
	u32 compartment = call ? call->target : BULKHEAD_CORE;

	if (cpu->open)
		WRITE_ONCE(cpu->open->stack->turn, cpu->open->stack->turn + 1);
	if (call)
		WRITE_ONCE(call->stack->turn, call->stack->turn + 1);
	cpu->open = call;
	cpu->rights = bulkhead_rights(compartment);
	if (call ? !bulkhead_resides(compartment, cpu->space) : cpu->space)
		bulkhead_go_home(cpu, compartment);
}

/* The core chooses its stack pointer, and the monitor must not write there what the core could not. */
void bulkhead_require_core_memory(unsigned long start, size_t size)
{
	int first = bulkhead_key_at(start), last = first;

	if (offset_in_page(start) + size > PAGE_SIZE)
		last = bulkhead_key_at(start + size - 1);
	if (first < 0 || last < 0 ||
	    bulkhead_root.core_rights & (WRITE_DISABLE(first) | WRITE_DISABLE(last)))
		panic("bulkhead: the core has left its stack");
}

/*
 * Goes on at @body with the rights and a stack of @target, and with @arguments above the return
 * address. Returns NULL, and changes nothing, if there is no stack for it.
 */
struct bulkhead_call *bulkhead_open_call(struct bulkhead_cpu *cpu, u32 target, unsigned long body,
					 const void *arguments, size_t size)
{
	struct bulkhead_call *call = take_call(target);
	unsigned long top;

	if (!call)
		return NULL;
	call->caller = cpu->resume;
	call->caller_sp = cpu->sp;
	call->caller_top = (cpu->open ? cpu->open->stack->base : cpu->sp) + BULKHEAD_STACK_SIZE;
	call->outer = cpu->open;
	call->source = bulkhead_running(cpu);
	call->target = target;
	call->function = BULKHEAD_NONE;
	call->checks.length = 0;
	call->handler = 0;
	call->core_sp = cpu->open ? cpu->open->core_sp : cpu->sp - sizeof(struct bulkhead_regs);

	top = call->stack ? call->stack->base + BULKHEAD_STACK_SIZE : call->core_sp;
	top = round_down(top - size, 16);
	if (!call->stack)
		bulkhead_require_core_memory(top - sizeof(long), size + sizeof(long));
	memcpy((void *)top, arguments, size);
	call->callee_sp = top - sizeof(long);
	*(unsigned long *)call->callee_sp = (unsigned long)bulkhead_return;
	/* Pairs with the load in find_in_callers(). */
	smp_store_release(&call->task, current);

	cpu->sp = call->callee_sp;
	cpu->resume.ip = body;
	/* The frame pointer leads on to the caller's stack. The core hands %rbx back untouched. */
	cpu->resume.bp = call->caller_sp - 2 * sizeof(long);
	cpu->resume.bx = call - bulkhead_root.calls;
	run_in(cpu, call->stack ? call : NULL);
	return call;
}

/* Returns the call that ends here, or NULL if this is not the return of an open one. */
struct bulkhead_call *bulkhead_returning_call(const struct bulkhead_cpu *cpu)
{
	struct bulkhead_call *call = cpu->open;

	/* The core may have changed tasks or CPUs since, so it has to say which call it means. */
	if (!call) {
		if (cpu->resume.bx >= bulkhead_root.nr_calls)
			return NULL;
		call = &bulkhead_root.calls[cpu->resume.bx];
		if (READ_ONCE(call->task) != current || call->stack)
			return NULL;
	}
	/* One word was the return address, and entry.S took the next for one. */
	return cpu->sp == call->callee_sp + 2 * sizeof(long) ? call : NULL;
}

/* Goes back to the caller. Only the result and the interrupt flag are the callee's. */
void bulkhead_close_call(struct bulkhead_cpu *cpu, struct bulkhead_call *call)
{
	call->caller.ax = cpu->resume.ax;
	call->caller.dx = cpu->resume.dx;
	call->caller.flags = cpu->resume.flags;
	cpu->resume = call->caller;
	cpu->sp = call->caller_sp;
	run_in(cpu, call->outer);
	give_call(call);
}

/* Goes on at @address with the caller's own rights and stack, as if it had called that. */
void bulkhead_jump(struct bulkhead_cpu *cpu, unsigned long address)
{
	cpu->sp -= sizeof(long);
	cpu->resume.ip = address;
}

void bulkhead_drop_calls(void)
{
	u32 i;

	for (i = 0; i < READ_ONCE(bulkhead_root.nr_calls); i++)
		if (READ_ONCE(bulkhead_root.calls[i].task) == current)
			give_call(&bulkhead_root.calls[i]);
}

bool bulkhead_is_called_by(u32 compartment)
{
	u32 i;

	for (i = 0; i < READ_ONCE(bulkhead_root.nr_calls); i++)
		if (READ_ONCE(bulkhead_root.calls[i].task) == current &&
		    bulkhead_root.calls[i].source == compartment)
			return true;
	return false;
}

bool bulkhead_has_calls(const struct task_struct *task)
{
	u32 i;

	for (i = 0; i < READ_ONCE(bulkhead_root.nr_calls); i++)
		if (READ_ONCE(bulkhead_root.calls[i].task) == task)
			return true;
	return false;
}

/* After an oops, no call of the task will return. */
void bulkhead_task_died(void)
{
	if (!bulkhead_root.active || in_nmi())
		return;
	/* The next task would run with the monitor's rights. */
	if (bulkhead_is_monitor())
		panic("bulkhead: an oops in the monitor");
	bulkhead_service(BULKHEAD_DROP_CALLS, NULL);
}
