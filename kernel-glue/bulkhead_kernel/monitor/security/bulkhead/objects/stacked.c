// SPDX-License-Identifier: GPL-2.0
/*
 * Finds the local at an address, by walking up from where its stack's code has stopped: at a call
 * to another compartment, in an interrupt or in the scheduler.
 */

#include <linux/kallsyms.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/switch_to.h>
#include <asm/tsc.h>

#include "linux/port.h"
#include "objects/contents.h"
#include "objects/stacked.h"
#include "state/calls.h"
#include "state/modules.h"
#include "state/places.h"

/* Code that runs for longer without stopping is taken to have no local there. */
#define PATIENCE_MS	2000
#define STILL_WALKS	8
#define MOST_FRAMES	256

/* The functions of recent return addresses, each good until the next module is linked. */
struct function {
	unsigned long ip, start;
	u64 nr_links;
};

/* Two to a place, the later first. Else two busy ones that collide would each miss every time. */
static DEFINE_PER_CPU(struct function, functions[64][2]);

/* A frame addresses its locals from %rsp or from %rbp. */
static unsigned long local_address(const struct bulkhead_local_label *label,
				   const struct bulkhead_place *frame)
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
	struct function *known = this_cpu_ptr(&functions[hash_64(ip, ilog2(ARRAY_SIZE(functions)))][0]);
	u64 nr_links = READ_ONCE(bulkhead_root.nr_links);
	unsigned long size, offset;
	int i;

	for (i = 0; i < ARRAY_SIZE(functions[0]); i++)
		if (known[i].ip == ip && known[i].nr_links == nr_links)
			return known[i].start;
	if (!kallsyms_lookup_size_offset(ip - 1, &size, &offset))
		return 0;
	known[1] = known[0];
	known[0] = (struct function){ ip, ip - 1 - offset, nr_links };
	return known[0].start;
}

static bool find_in_frame(const struct bulkhead_place *frame, unsigned long address,
			  unsigned int skip, struct bulkhead_instance *found)
{
	const struct bulkhead_module *module = bulkhead_module_at(frame->ip);
	struct bulkhead_labels labels = module ? module->labels : bulkhead_core_labels();
	unsigned long function = function_of(frame->ip), word;
	size_t i;

	if (!function)
		return false;
	i = bulkhead_bisect(&function, labels.locals, labels.nr_locals, sizeof(*labels.locals),
			    bulkhead_compare_addresses);
	for (; i < labels.nr_locals && labels.locals[i].function == function; i++) {
		const struct bulkhead_local_label *label = &labels.locals[i];
		unsigned long start = local_address(label, frame);

		if (address - start >= label->size || skip--)
			continue;
		*found = (struct bulkhead_instance){
			start, label->size, module ? module->compartment : BULKHEAD_CORE,
			label->name, label->type, .shape = label->shape
		};
		/* Code that was interrupted has no such word, and a tracer may have replaced it. */
		if (!get_kernel_nofault(word, (unsigned long *)frame->sp - 1) && word == frame->ip)
			found->witness = (unsigned long *)frame->sp - 1;
		return true;
	}
	return false;
}

/* Walks up as far as one party's code goes. Only that party can have written the frames. */
static bool find_above(struct bulkhead_place place, unsigned long address, unsigned int skip,
		       struct bulkhead_instance *found)
{
	unsigned int count;

	/* Once past the address, it can only get further away. */
	for (count = 0; count < MOST_FRAMES && place.sp - address - 1 >= THREAD_SIZE; count++) {
		struct bulkhead_place frame = place;

		if (!bulkhead_step_up(&place))
			return false;
		if (place.sp - frame.sp < THREAD_SIZE && address - frame.sp < place.sp - frame.sp)
			return find_in_frame(&frame, address, skip, found);
	}
	return false;
}

static bool find_on_module_stack(u16 slot, unsigned long address, unsigned int skip,
				 struct bulkhead_instance *found)
{
	const struct bulkhead_leaving *leaving = bulkhead_leaving_of(slot);

	return leaving && find_above((struct bulkhead_place){
		leaving->ip, (unsigned long)leaving->arguments, leaving->bp
	}, address, skip, found);
}

/* The core's frames that lie above each of a task's calls. They may be ending on another CPU. */
static bool find_in_callers(struct task_struct *task, const struct bulkhead_call *call,
			    unsigned long address, unsigned int skip, struct bulkhead_instance *found)
{
	struct bulkhead_place place = { .task = task };
	unsigned int count;
	unsigned long *bp;

	for (count = 0; call && count < MOST_FRAMES; count++) {
		if (get_kernel_nofault(bp, (unsigned long **)&call->bp) ||
		    get_kernel_nofault(place.bp, bp) ||
		    get_kernel_nofault(call, (const struct bulkhead_call **)&call->outer))
			return false;
		place.sp = (unsigned long)(bp + 2);
		if (bulkhead_take_return(&place) && find_above(place, address, skip, found))
			return true;
	}
	return false;
}

/* With interrupts off, no task that a stack's page has led to is freed. client/tasks.c notes them. */
static struct task_struct *task_at(unsigned long address)
{
	unsigned long frame = bulkhead_frame_of(address);

	if (!is_vmalloc_addr((void *)address) || !(bulkhead_contents_of(frame) & BULKHEAD_HOLDS_FRAMES))
		return NULL;
	return (struct task_struct *)READ_ONCE(pfn_to_page(frame)->index);
}

static bool find_in_other_task(unsigned long address, unsigned int skip,
			       struct bulkhead_instance *found)
{
	struct task_struct *task = task_at(address);
	struct inactive_task_frame saved;
	struct bulkhead_call *top;
	unsigned long sp;

	if (!task)
		return false;
	if (READ_ONCE(task->on_cpu))
		return find_in_callers(task, per_cpu(bulkhead_top, task_cpu(task)), address, skip,
				       found);
	sp = READ_ONCE(task->thread.sp);
	/* A task that has ended may have lost its stack. */
	if (copy_from_kernel_nofault(&saved, (void *)sp, sizeof(saved)) ||
	    get_kernel_nofault(top, bulkhead_saved_top(task)))
		return false;
	return find_above((struct bulkhead_place){ saved.ret_addr, sp + sizeof(saved), saved.bp, task },
			  address, skip, found) ||
	       find_in_callers(task, top, address, skip, found);
}

bool bulkhead_find_local(unsigned long address, unsigned int skip, struct bulkhead_instance *found)
{
	u16 slot = bulkhead_stack_at(address);

	if (slot)
		return find_on_module_stack(slot, address, skip, found);
	return find_in_callers(current, this_cpu_read(bulkhead_top), address, skip, found) ||
	       find_in_other_task(address, skip, found);
}

/* The same for the core, whose own frames come first. */
noinline bool bulkhead_find_any_local(unsigned long address, unsigned int skip,
				      struct bulkhead_instance *found)
{
	struct bulkhead_place here = {};

	asm volatile("leaq 1(%%rip), %0; movq %%rsp, %1; movq %%rbp, %2"
		     : "=&a"(here.ip), "=&c"(here.sp), "=&d"(here.bp), ASM_CALL_CONSTRAINT);
	if (find_above(here, address, skip, found))
		return true;
	return bulkhead_find_local(address, skip, found);
}

/* Changes when a stack's code starts or stops, and is odd while it runs on another CPU. */
static unsigned long turn_of(u16 slot, const struct task_struct *task)
{
	unsigned long state;

	if (slot) {
		state = READ_ONCE(bulkhead_head_of(slot)->state);
		return state < STACK_FREE ? state != smp_processor_id() : state & ~1;
	}
	if (!task || task == current)
		return 0;
	return 2 * (READ_ONCE(task->nvcsw) + READ_ONCE(task->nivcsw)) + READ_ONCE(task->on_cpu);
}

unsigned long bulkhead_turn_at(unsigned long address)
{
	return turn_of(0, task_at(address));
}

/*
 * A waiter can be running again before its waker has finished with its entry. Frames cannot be
 * walked while their code runs, so this waits until that stops, as it does to sleep or to take
 * the waker's lock. It waits for the first local only.
 */
bool bulkhead_await_local(unsigned long address, unsigned int skip, struct bulkhead_instance *found)
{
	u16 slot = bulkhead_stack_at(address);
	const struct task_struct *task;
	unsigned int still = 0;
	unsigned long turn;
	u64 deadline;

	if (bulkhead_find_local(address, skip, found))
		return true;
	if (skip)
		return false;
	task = slot ? NULL : task_at(address);
	deadline = rdtsc() + (u64)PATIENCE_MS * tsc_khz;
	do {
		turn = turn_of(slot, task);
		/* The turn is read before and after the frames. */
		smp_rmb();
		if (bulkhead_find_local(address, 0, found))
			return true;
		/* The same. */
		smp_rmb();
		/* A loop can run, and stop at the same place again, within one walk. */
		still = !(turn & 1) && turn == turn_of(slot, task) ? still + 1 : 0;
		cpu_relax();
	} while (still < STILL_WALKS && rdtsc() < deadline);
	return false;
}

/* A binary module's locals have no labels, so all of its stack that is in use counts as one. */
bool bulkhead_find_binary_stack(unsigned long address, struct bulkhead_instance *found)
{
	u16 slot = bulkhead_stack_at(address);
	const struct bulkhead_leaving *leaving = slot ? bulkhead_leaving_of(slot) : NULL;
	unsigned long start = leaving ? (unsigned long)leaving->arguments : ULONG_MAX;

	if (address < start || !bulkhead_root.policy.compartments[bulkhead_owner_of(slot)].binary)
		return false;
	*found = (struct bulkhead_instance){
		start, (unsigned long)bulkhead_head_of(slot) - start, bulkhead_owner_of(slot),
		"local stack in module", ""
	};
	return address - start < found->size;
}
