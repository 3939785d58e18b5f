// SPDX-License-Identifier: GPL-2.0
/*
 * Finds the local at an address, by walking up from where its stack's code has stopped: at a call
 * to another compartment, in an interrupt or in the scheduler.
 */

#include <linux/kallsyms.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/switch_to.h>
#include <asm/tsc.h>
#include <asm/unaligned.h>

#include "calls.h"
#include "module.h"
#include "policy.h"
#include "stacked.h"
#include "stacks.h"

/* Code that runs for longer without stopping is taken to have no local there. */
#define PATIENCE_MS	2000

struct frame {
	unsigned long ip, sp, bp;
};

/* A frame that is aligned at run time addresses its locals from %rsp, and any other from %rbp. */
static unsigned long local_address(const struct bulkhead_local_label *label,
				   const struct frame *frame)
{
	const u8 *lea = label->lea;

	switch (lea[2]) {
	case 0x45:
		return frame->bp + (s8)lea[3];
	case 0x85:
		return frame->bp + (s32)get_unaligned_le32(&lea[3]);
	case 0x04:
		return frame->sp;
	case 0x44:
		return frame->sp + (s8)lea[4];
	case 0x84:
		return frame->sp + (s32)get_unaligned_le32(&lea[4]);
	default:
		return 0;
	}
}

/* Returns the start of the function that an address returns to, or 0. kallsyms is slow. */
static unsigned long function_of(unsigned long ip)
{
	struct bulkhead_cpu *cpu = bulkhead_cpu(smp_processor_id());
	typeof(*cpu->functions) *known = &cpu->functions[hash_64(ip, ilog2(ARRAY_SIZE(cpu->functions)))];
	u64 nr_links = READ_ONCE(bulkhead_root.nr_links);
	unsigned long size, offset;

	if (known->ip != ip || known->nr_links != nr_links) {
		if (!kallsyms_lookup_size_offset(ip - 1, &size, &offset))
			return 0;
		*known = (typeof(*known)){ ip, ip - 1 - offset, nr_links };
	}
	return known->start;
}

/* Locals whose lifetimes are apart may share their bytes, so the caller may ask for another. */
static bool find_in_frame(const struct frame *frame, unsigned long address, unsigned int skip,
			  struct bulkhead_instance *found)
{
	const struct bulkhead_module *module = bulkhead_module_at(frame->ip);
	struct bulkhead_labels labels = module ? module->labels : bulkhead_core_labels();
	unsigned long function = function_of(frame->ip);
	size_t i = 0;

	if (!function)
		return false;
	if (!module)
		i = bulkhead_bisect(&function, labels.locals, labels.nr_locals,
				    sizeof(*labels.locals), bulkhead_compare_addresses);
	for (; i < labels.nr_locals && (module || labels.locals[i].function == function); i++) {
		const struct bulkhead_local_label *label = &labels.locals[i];
		unsigned long start = local_address(label, frame);

		if (label->function != function || address - start >= label->size || skip--)
			continue;
		*found = (struct bulkhead_instance){
			start, label->size, module ? module->compartment : BULKHEAD_CORE,
			label->name, label->type
		};
		return true;
	}
	return false;
}

static bool step_up(struct frame *frame)
{
	unsigned long record[2];
	struct pt_regs regs;

	/* Entry code marks saved registers so. */
	if (frame->bp & 1) {
		if (copy_from_kernel_nofault(&regs, (void *)frame->bp - 1, sizeof(regs)))
			return false;
		*frame = (struct frame){ regs.ip + 1, regs.sp, regs.bp };
	} else {
		if (copy_from_kernel_nofault(record, (void *)frame->bp, sizeof(record)))
			return false;
		*frame = (struct frame){ record[1], frame->bp + sizeof(record), record[0] };
	}
	return true;
}

/* Walks up as long as that stays on one stack. Only its compartment can have written the frames. */
static bool find_above(struct frame frame, unsigned long address, unsigned int skip,
		       struct bulkhead_instance *found)
{
	while (address >= frame.sp && frame.bp - frame.sp < THREAD_SIZE) {
		unsigned long below = frame.sp;

		if (!(frame.bp & 1) && address < frame.bp)
			return find_in_frame(&frame, address, skip, found);
		if (!step_up(&frame) || frame.sp <= below)
			return false;
	}
	return false;
}

static bool is_stack_of(const struct task_struct *task, unsigned long address)
{
	return address - (unsigned long)READ_ONCE(task->stack) < THREAD_SIZE;
}

/* The core may have called from its interrupt stack, whose frames lead on to the task's. */
static bool find_interrupted(const struct task_struct *task, struct frame frame,
			     unsigned long address, unsigned int skip, struct bulkhead_instance *found)
{
	while (!is_stack_of(task, frame.bp)) {
		unsigned long below = frame.sp;

		if (frame.bp - below >= IRQ_STACK_SIZE || !step_up(&frame) || frame.sp <= below)
			return false;
	}
	/* This frame's function has changed stacks, and has no locals that others could know. */
	return step_up(&frame) && find_above(frame, address, skip, found);
}

static bool find_in_callers(unsigned long address, unsigned int skip,
			    struct bulkhead_instance *found)
{
	u32 i;

	for (i = 0; i < READ_ONCE(bulkhead_root.nr_calls); i++) {
		const struct bulkhead_call *call = &bulkhead_root.calls[i];
		/* Pairs with the store in bulkhead_open_call(). */
		const struct task_struct *task = smp_load_acquire(&call->task);
		struct frame frame = { call->caller.ip, call->caller_sp, call->caller.bp };

		if (!task)
			continue;
		/* A module can forge its frames, so they say nothing of memory beyond its stack. */
		if (address >= frame.sp && address < call->caller_top &&
		    find_above(frame, address, skip, found))
			return true;
		if (call->source == BULKHEAD_CORE && is_stack_of(task, address) &&
		    !is_stack_of(task, frame.sp) &&
		    find_interrupted(task, frame, address, skip, found))
			return true;
	}
	return false;
}

/* With interrupts off, no task that is on the list is freed. */
static const struct task_struct *task_at(unsigned long address)
{
	const struct task_struct *process, *thread;

	if (!is_vmalloc_addr((void *)address))
		return NULL;
	for_each_process_thread(process, thread)
		if (is_stack_of(thread, address))
			return thread;
	return NULL;
}

static bool find_in_sleeper(unsigned long address, unsigned int skip,
			    struct bulkhead_instance *found)
{
	const struct task_struct *task = task_at(address);
	struct inactive_task_frame saved;
	unsigned long sp;

	if (!task || READ_ONCE(task->on_cpu))
		return false;
	sp = READ_ONCE(task->thread.sp);
	return !copy_from_kernel_nofault(&saved, (void *)sp, sizeof(saved)) &&
	       find_above((struct frame){ saved.ret_addr, sp + sizeof(saved), saved.bp }, address,
			  skip, found);
}

bool bulkhead_find_local(unsigned long address, unsigned int skip, struct bulkhead_instance *found)
{
	return find_in_callers(address, skip, found) || find_in_sleeper(address, skip, found);
}

/* Changes whenever a stack's code starts or stops, and is odd while it runs on another CPU. */
static unsigned long turn_of(const struct bulkhead_stack *stack, const struct task_struct *task)
{
	const struct bulkhead_call *own = bulkhead_cpu(smp_processor_id())->open;

	if (stack)
		return own && own->stack == stack ? 0 : READ_ONCE(stack->turn);
	if (!task || task == current)
		return 0;
	return 2 * (READ_ONCE(task->nvcsw) + READ_ONCE(task->nivcsw)) + READ_ONCE(task->on_cpu);
}

/* An interrupt may stop a function that has no frame, and so hide the locals of its caller. */
static bool is_interrupted(unsigned long address)
{
	u32 i;

	for (i = 0; i < READ_ONCE(bulkhead_root.nr_calls); i++) {
		const struct bulkhead_call *call = &bulkhead_root.calls[i];

		/* Pairs with the store in bulkhead_open_call(). */
		if (smp_load_acquire(&call->task) && READ_ONCE(call->handler) &&
		    address >= call->caller_sp && address < call->caller_top)
			return call->task != current;
	}
	return false;
}

/*
 * A waiter can be running again before its waker has finished with its entry. Frames cannot be
 * walked while their code runs, so this waits until that stops, as it does to sleep or to take
 * the waker's lock.
 */
bool bulkhead_await_local(unsigned long address, struct bulkhead_instance *found)
{
	const struct bulkhead_stack *stack;
	const struct task_struct *task;
	unsigned long turn;
	u64 deadline;

	if (bulkhead_find_local(address, 0, found))
		return true;
	stack = bulkhead_stack_at(address);
	task = task_at(address);
	deadline = rdtsc() + (u64)PATIENCE_MS * tsc_khz;
	do {
		turn = turn_of(stack, task);
		/* The turn is read before and after the frames. */
		smp_rmb();
		if (bulkhead_find_local(address, 0, found))
			return true;
		/* The same. */
		smp_rmb();
		if (!(turn & 1) && !is_interrupted(address) && turn == turn_of(stack, task))
			return false;
		cpu_relax();
	} while (rdtsc() < deadline);
	return false;
}

/* A binary module's locals have no labels, so all of its stack that is in use counts as one. */
bool bulkhead_find_binary_stack(unsigned long address, struct bulkhead_instance *found)
{
	u32 i;

	for (i = 0; i < READ_ONCE(bulkhead_root.nr_calls); i++) {
		const struct bulkhead_call *call = &bulkhead_root.calls[i];

		/* Pairs with the store in bulkhead_open_call(). */
		if (smp_load_acquire(&call->task) && call->source != BULKHEAD_CORE &&
		    bulkhead_root.policy.compartments[call->source].binary &&
		    address >= call->caller_sp && address < call->caller_top) {
			*found = (struct bulkhead_instance){
				call->caller_sp, call->caller_top - call->caller_sp, call->source,
				"local stack in module", ""
			};
			return true;
		}
	}
	return false;
}
