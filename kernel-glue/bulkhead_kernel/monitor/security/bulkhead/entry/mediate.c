// SPDX-License-Identifier: GPL-2.0
/*
 * Lets one store, or one read of code, through without its key. The monitor makes a plain move
 * itself. For any other instruction, the key is opened for that alone,
 * with interrupts off, and the trap flag brings the CPU back to close it.
 */

#include <linux/uaccess.h>
#include <asm/debugreg.h>
#include <asm/insn.h>
#include <asm/insn-eval.h>

#include "entry/mediate.h"
#include "memory/code.h"
#include "objects/access.h"
#include "state/calls.h"
#include "state/keys.h"
#include "state/stats.h"

#define STEP_FLAGS	(X86_EFLAGS_TF | X86_EFLAGS_IF)
#define OPCODE_MOV	0x88
#define OPCODE_MOV_NUMBER 0xc6
#define OPCODE_MOVS	0xa4
#define OPCODE_STOS	0xaa
/* Larger than anything but a save of vector state can store. */
#define UNKNOWN_SIZE	64

/* A fault tells where a store starts, and only its instruction tells how long it is. */
static size_t store_size(const struct insn *insn)
{
	u8 first = insn->opcode.bytes[0], second = insn->opcode.bytes[1];

	if (insn->vex_prefix.nbytes || (first >= 0xd8 && first <= 0xdf))
		return UNKNOWN_SIZE;
	/* In the one-byte opcodes that store, the lowest bit is clear for a byte. */
	if (first != 0x0f)
		return first == 0x8c ? 2 : first & 1 ? insn->opnd_bytes : 1;
	switch (second) {
	case 0x90 ... 0x9f:			/* setcc */
	case 0xb0: case 0xc0:			/* cmpxchg and xadd of a byte */
		return 1;
	case 0xa4: case 0xa5: case 0xac: case 0xad:	/* shld, shrd */
	case 0xab: case 0xb3: case 0xba: case 0xbb:	/* bts, btr, btc */
	case 0xb1: case 0xc1: case 0xc3:		/* cmpxchg, xadd, movnti */
		return insn->opnd_bytes;
	case 0xc7:				/* cmpxchg8b, cmpxchg16b; or xsaves */
		return X86_MODRM_REG(insn->modrm.value) == 1 ? 2 * insn->opnd_bytes : 0;
	case 0xae:				/* fxsave, xsave */
		return 0;
	default:
		return UNKNOWN_SIZE;
	}
}

static bool is_forward_string(struct insn *insn, const struct pt_regs *regs)
{
	u8 opcode = insn->opcode.bytes[0] & ~1;

	return (opcode == OPCODE_MOVS || opcode == OPCODE_STOS) && insn_has_rep_prefix(insn) &&
	       insn->addr_bytes == sizeof(long) && !(regs->flags & X86_EFLAGS_DF);
}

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

/* Spares a second exception. Returns false if it has to be stepped after all. */
static bool emulate_move(struct insn *insn, struct pt_regs *regs, struct pt_regs *was,
			 unsigned long address, size_t size)
{
	u8 opcode = insn->opcode.bytes[0] & ~1;
	long value = insn->immediate.value;

	/* At the start of a page, the fault may be for the second part of a store. */
	if (!offset_in_page(address) || size > PAGE_SIZE - offset_in_page(address) ||
	    !IS_ALIGNED(address, size) || (opcode != OPCODE_MOV && opcode != OPCODE_MOV_NUMBER))
		return false;
	if (opcode == OPCODE_MOV) {
		/* Without REX, these are %ah to %bh. */
		if (size == 1 && !insn->rex_prefix.nbytes && X86_MODRM_REG(insn->modrm.value) >= 4)
			return false;
		value = regs_get_register(was, insn_get_modrm_reg_off(insn, was));
	}
	if (copy_to_kernel_nofault((void *)address, &value, size))
		return false;
	regs->ip = was->ip + insn->length;
	return true;
}

static void begin_step(struct bulkhead_cpu *cpu, struct pt_regs *regs, const struct pt_regs *was,
		       u32 opened)
{
	cpu->stepping = true;
	cpu->step_ip = was->ip;
	cpu->step_flags = was->flags & STEP_FLAGS;
	cpu->rights &= ~opened;
	regs->flags = (was->flags & ~STEP_FLAGS) | X86_EFLAGS_TF;
}

/*
 * Returns false if the store is denied. Otherwise the interrupted code goes on. @opened are the
 * keys that this same instruction was given before it faulted again, on its second page.
 */
bool bulkhead_mediate(struct bulkhead_cpu *cpu, struct pt_regs *regs, unsigned long address,
		      u32 opened)
{
	/* Another CPU in the same module could change the saved registers meanwhile. */
	struct pt_regs was = *regs;
	u32 source = cpu->asker;
	struct bulkhead_event event = { .kind = "write", .compartment = source, .ip = was.ip };
	int key = bulkhead_key_at(address);
	enum bulkhead_verdict verdict;
	size_t unit = 0, size;
	bool repeats = false;
	struct insn insn;

	bulkhead_count(source, BULKHEAD_FAULTS);
	/* The TLB had an older key, and the fault has dropped it. */
	if (key < 0 || !(cpu->rights & WRITE_DISABLE(key)))
		return true;
	if (!insn_decode_kernel(&insn, (void *)was.ip)) {
		unit = store_size(&insn);
		repeats = is_forward_string(&insn, &was);
	}
	if (!unit || check_mul_overflow(unit, repeats ? was.cx : 1UL, &size))
		size = SIZE_MAX;
	event.size = size;
	if (repeats)
		address = was.di;
	/* Two CPUs could take a page from each other for ever, each before the other's store. */
	verdict = bulkhead_judge_write(address, &event, address != cpu->retried);
	cpu->retried = verdict == BULKHEAD_RETRY ? address : 0;
	bulkhead_count_fault(&event);
	if (verdict == BULKHEAD_RETRY)
		return true;
	if (verdict == BULKHEAD_DENY && bulkhead_deny(&event))
		return false;
	bulkhead_count(source, BULKHEAD_MEDIATED);
	if (repeats ? emulate_string(&insn, regs, &was, unit) :
		      unit && emulate_move(&insn, regs, &was, address, unit))
		return true;

	cpu->step_repeats = repeats;
	begin_step(cpu, regs, &was, WRITE_DISABLE(key) | ACCESS_DISABLE(key) | opened);
	return true;
}

/* The same for a read. A string instruction faults again for each element. */
bool bulkhead_mediate_read(struct bulkhead_cpu *cpu, struct pt_regs *regs, unsigned long address,
			   u32 opened)
{
	const struct pt_regs was = *regs;
	struct bulkhead_event event = {
		.kind = "read",
		.compartment = cpu->asker,
		.ip = was.ip,
		.object = "code",
		.rule = "code is execute-only",
	};

	if (bulkhead_key_at(address) != BULKHEAD_KEY_CODE)
		return true;
	if ((cpu->running || !bulkhead_is_patch_site(address)) && bulkhead_deny(&event))
		return false;
	cpu->step_repeats = false;
	begin_step(cpu, regs, &was, ACCESS_DISABLE(BULKHEAD_KEY_CODE) | opened);
	return true;
}

/* Closes the keys of a step, if there is one, and returns their bits. */
u32 bulkhead_end_step(struct bulkhead_cpu *cpu, struct pt_regs *regs)
{
	u32 during = cpu->rights;

	if (!cpu->stepping)
		return 0;
	cpu->stepping = false;
	cpu->rights = bulkhead_rights(cpu->asker);
	regs->flags = (regs->flags & ~STEP_FLAGS) | cpu->step_flags;
	return regs->ip == cpu->step_ip ? cpu->rights & ~during : 0;
}

void bulkhead_handle_step(struct bulkhead_cpu *cpu, struct pt_regs *regs)
{
	if (!cpu->stepping ||
	    (unsigned long)regs - cpu->exception_stacks > cpu->exception_bytes - sizeof(*regs))
		return;
	set_debugreg(DR6_RESERVED, 6);
	/* A string's whole range was checked, and it has elements left. */
	if (!cpu->step_repeats || regs->ip != cpu->step_ip)
		bulkhead_end_step(cpu, regs);
}
