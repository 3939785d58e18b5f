// SPDX-License-Identifier: GPL-2.0
/*
 * Lets one store, or one read of code, through without its key. The monitor makes a store of an
 * integer itself. For any other instruction, the key is opened for that alone, with interrupts off,
 * and the trap flag brings the CPU back to close it.
 */

#include <linux/uaccess.h>
#include <asm/debugreg.h>
#include <asm/insn.h>
#include <asm/insn-eval.h>

#include "entry/emulate.h"
#include "entry/mediate.h"
#include "memory/patches.h"
#include "objects/access.h"
#include "state/calls.h"
#include "state/keys.h"
#include "state/stats.h"

#define STEP_FLAGS	(X86_EFLAGS_TF | X86_EFLAGS_IF)
#define KEPT_FLAGS	(X86_EFLAGS_CF | X86_EFLAGS_PF | X86_EFLAGS_AF | X86_EFLAGS_ZF | \
			 X86_EFLAGS_SF | X86_EFLAGS_OF | X86_EFLAGS_DF | X86_EFLAGS_AC)
/* What another fault pushes, and the way from there into the monitor. */
#define FAULT_ROOM	512

/* Stepping would trap once for each element. Returns false if it has to be stepped after all. */
static bool emulate_string(const struct insn *insn, struct pt_regs *regs, const struct pt_regs *was,
			   size_t unit)
{
	size_t done, size = was->cx * unit;

	if ((insn->opcode.bytes[0] & ~1) == OPCODE_STOS) {
		for (done = 0; done < size; done += unit)
			memcpy((void *)was->di + done, &was->ax, unit);
	} else {
		for (done = 0; done < offset_in_page(was->si) + size; done += PAGE_SIZE)
			if (!bulkhead_is_readable((was->si & PAGE_MASK) + done))
				return false;
		if (copy_from_kernel_nofault((void *)was->di, (void *)was->si, size))
			return false;
		regs->si += size;
	}
	regs->di += size;
	regs->cx = 0;
	regs->ip += insn->length;
	return true;
}

#define EXCHANGE(type)										\
	({											\
		__label__ fault;								\
		type old = effect->old;								\
												\
		__try_cmpxchg_user((type __user *)address, &old, (type)effect->new, fault);	\
	})

/* Returns 1 if the memory no longer holds what was read, and -EFAULT if it cannot be written. */
static int exchange(unsigned long address, const struct bulkhead_effect *effect, size_t size)
{
	if (size <= sizeof(u16))
		return size == sizeof(u8) ? EXCHANGE(u8) : EXCHANGE(u16);
	return size == sizeof(u32) ? EXCHANGE(u32) : EXCHANGE(u64);
}

/* Spares a second exception. Returns false if it has to be stepped after all. */
static bool emulate(const struct bulkhead_store *store, const struct bulkhead_effect *effect,
		    struct pt_regs *regs)
{
	int outcome;

	if (!IS_ALIGNED(store->address, store->size))
		return false;
	pagefault_disable();
	outcome = effect->reads ? exchange(store->address, effect, store->size) :
				  copy_to_kernel_nofault((void *)store->address, &effect->new, store->size);
	pagefault_enable();
	/* If another CPU has come between, the instruction faults again. */
	if (outcome)
		return outcome > 0;
	memcpy(regs, &effect->regs, offsetof(struct pt_regs, orig_ax));
	regs->ip = effect->regs.ip;
	regs->flags = effect->regs.flags;
	return true;
}

/* Another CPU in the same module could change the saved registers meanwhile. */
static struct pt_regs copy_of(const struct pt_regs *regs)
{
	struct pt_regs copy = *regs;

	barrier_data(&copy);
	copy.cs = __KERNEL_CS;
	copy.ss = __KERNEL_DS;
	return copy;
}

/* A debugger may have the trap come only after a branch, and the key would stay open until then. */
static void step_branches(struct bulkhead_cpu *cpu, bool restores)
{
	u64 control;

	if (!restores)
		cpu->stepped_branches = test_thread_flag(TIF_BLOCKSTEP);
	if (!cpu->stepped_branches)
		return;
	control = __rdmsr(MSR_IA32_DEBUGCTLMSR) & ~DEBUGCTLMSR_BTF;
	native_wrmsrl(MSR_IA32_DEBUGCTLMSR, control | (restores ? DEBUGCTLMSR_BTF : 0));
}

/* Returns false if a further fault would push its frame, with the key open, off the module's stack. */
static bool begin_step(struct bulkhead_cpu *cpu, const struct pt_regs *was, u32 opened)
{
	if (!cpu->running)
		bulkhead_require_core_memory(was->sp - FAULT_ROOM, FAULT_ROOM);
	else if (!bulkhead_is_on_stack(cpu->running, was->sp - FAULT_ROOM, FAULT_ROOM))
		return false;
	step_branches(cpu, false);
	cpu->stepping = true;
	cpu->step = *was;
	cpu->step.flags = (was->flags & KEPT_FLAGS) | X86_EFLAGS_TF | X86_EFLAGS_FIXED;
	cpu->step_flags = was->flags & STEP_FLAGS;
	cpu->rights &= ~opened;
	return true;
}

/* A store that has faulted in its second page may have the key to its first. */
static enum bulkhead_verdict judge(const struct bulkhead_store *store, unsigned long address,
				   struct bulkhead_event *event, bool may_retag)
{
	unsigned long start = store->address;
	int key = bulkhead_key_at(start);

	if (!store->repeats && key >= 0 && !(bulkhead_rights(event->compartment) & WRITE_DISABLE(key)) &&
	    (start ^ address) & PAGE_MASK) {
		event->size -= PAGE_ALIGN(start) - start;
		event->after = NULL;
		start = PAGE_ALIGN(start);
	}
	return bulkhead_judge_write(start, event, may_retag);
}

/*
 * Returns false if the store is denied. Otherwise the interrupted code goes on. @opened are the
 * keys that this same instruction was given before it faulted again, on its second page.
 */
bool bulkhead_mediate(struct bulkhead_cpu *cpu, struct pt_regs *regs, unsigned long address,
		      u32 opened)
{
	struct pt_regs was = copy_of(regs);
	u32 source = cpu->asker;
	struct bulkhead_event event = { .kind = "write", .compartment = source, .ip = was.ip };
	int key = bulkhead_key_at(address);
	enum bulkhead_verdict verdict;
	struct bulkhead_effect effect;
	struct bulkhead_store store;
	bool is_known, is_foreseen;

	bulkhead_count(source, BULKHEAD_FAULTS);
	/* The TLB had an older key, and the fault has dropped it. */
	if (key < 0 || !(cpu->rights & WRITE_DISABLE(key)))
		return true;
	is_known = bulkhead_decode_store(&store, &was) && address - store.address < store.size;
	event.size = is_known ? store.size : SIZE_MAX;
	is_foreseen = is_known && bulkhead_foresee(&store, &was, &effect);
	if (is_foreseen) {
		event.before = effect.reads ? (u8 *)&effect.old : (u8 *)store.address;
		event.after = (u8 *)&effect.new;
	}
	/* Two CPUs could take a page from each other for ever, each before the other's store. */
	verdict = is_known ? judge(&store, address, &event, address != cpu->retried) :
			     bulkhead_judge_write(address, &event, address != cpu->retried);
	cpu->retried = verdict == BULKHEAD_RETRY ? address : 0;
	bulkhead_count_fault(&event);
	if (verdict == BULKHEAD_RETRY)
		return true;
	if ((verdict == BULKHEAD_DENY || !is_known) && bulkhead_deny(&event))
		return false;
	bulkhead_count(source, BULKHEAD_MEDIATED);
	cpu->step_unit = is_known && store.repeats ? store.unit : 0;
	if (is_foreseen ? emulate(&store, &effect, regs) :
			  is_known && store.repeats && emulate_string(&store.insn, regs, &was, store.unit))
		return true;
	return begin_step(cpu, &was, WRITE_DISABLE(key) | ACCESS_DISABLE(key) | opened);
}

/* The same for a read. A string instruction faults again for each element. */
bool bulkhead_mediate_read(struct bulkhead_cpu *cpu, struct pt_regs *regs, unsigned long address,
			   u32 opened)
{
	const struct pt_regs was = copy_of(regs);
	struct bulkhead_event event = {
		.kind = "read",
		.compartment = cpu->asker,
		.ip = was.ip,
		.object = "code",
		.rule = "code is execute-only",
		.is_grave = true,
	};

	if (bulkhead_key_at(address) != BULKHEAD_KEY_CODE)
		return true;
	if ((cpu->running || !bulkhead_core_may_read(address)) && bulkhead_deny(&event))
		return false;
	cpu->step_unit = 0;
	return begin_step(cpu, &was, ACCESS_DISABLE(BULKHEAD_KEY_CODE) | opened);
}

/* Closes the keys of a step, if there is one, and returns their bits. */
u32 bulkhead_end_step(struct bulkhead_cpu *cpu, struct pt_regs *regs)
{
	u32 during = cpu->rights;

	if (!cpu->stepping)
		return 0;
	step_branches(cpu, true);
	cpu->stepping = false;
	cpu->rights = bulkhead_rights(cpu->asker);
	regs->flags = (regs->flags & ~STEP_FLAGS) | cpu->step_flags;
	return regs->ip == cpu->step.ip ? cpu->rights & ~during : 0;
}

void bulkhead_handle_step(struct bulkhead_cpu *cpu, struct pt_regs *regs)
{
	if (!cpu->stepping ||
	    (unsigned long)regs - cpu->exception_stacks > cpu->exception_bytes - sizeof(*regs))
		return;
	set_debugreg(DR6_RESERVED, 6);
	/* A `rep movs` had its whole range checked, and has elements left. */
	if (!cpu->step_unit || cpu->step.cx <= 1 || regs->ip != cpu->step.ip) {
		bulkhead_end_step(cpu, regs);
		return;
	}
	cpu->step.cx--;
	cpu->step.si += cpu->step_unit;
	cpu->step.di += cpu->step_unit;
}
