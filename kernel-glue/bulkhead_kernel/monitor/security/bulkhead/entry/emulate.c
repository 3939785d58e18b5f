// SPDX-License-Identifier: GPL-2.0
/*
 * Works out what a store of an integer would do, so that the monitor can judge its bits, and make it
 * without opening a key for the module's code. The tests compare this with a CPU, in user space.
 */

#include <linux/bitops.h>
#include <linux/uaccess.h>
#include <asm/insn-eval.h>
#include <asm/processor-flags.h>

#include "entry/emulate.h"

#define RESULT_FLAGS	(X86_EFLAGS_CF | X86_EFLAGS_PF | X86_EFLAGS_AF | X86_EFLAGS_ZF | \
			 X86_EFLAGS_SF | X86_EFLAGS_OF)

/* The first eight are in the order of their opcodes. */
enum operation { ADD, OR, ADC, SBB, AND, SUB, XOR, CMP, INC, DEC };

static u64 low_bytes(u64 value, size_t size)
{
	return value & GENMASK_ULL(8 * size - 1, 0);
}

static u64 compute(enum operation operation, u64 a, u64 b, size_t size, unsigned long *flags)
{
	bool subtracts = operation == SBB || operation == SUB || operation == CMP || operation == DEC;
	u64 carry = (operation == ADC || operation == SBB) && *flags & X86_EFLAGS_CF;
	u64 sign = BIT_ULL(8 * size - 1), result, carries = 0;

	if (operation == OR || operation == AND || operation == XOR) {
		result = operation == OR ? a | b : operation == AND ? a & b : a ^ b;
	} else {
		result = subtracts ? a - b - carry : a + b + carry;
		/* Out of each bit. */
		carries = subtracts ? (~a & b) | (~(a ^ b) & result) : (a & b) | ((a | b) & ~result);
	}
	result = low_bytes(result, size);
	carry = operation >= INC ? *flags & X86_EFLAGS_CF : carries & sign;
	*flags &= ~RESULT_FLAGS;
	*flags |= (carry ? X86_EFLAGS_CF : 0) | (carries & BIT(3) ? X86_EFLAGS_AF : 0) |
		  (result ? 0 : X86_EFLAGS_ZF) | (result & sign ? X86_EFLAGS_SF : 0) |
		  (hweight8(result) % 2 ? 0 : X86_EFLAGS_PF) |
		  ((carries ^ carries << 1) & sign ? X86_EFLAGS_OF : 0);
	return result;
}

/* The register that an instruction names. Without REX, a byte may be the second of one. */
static u8 *operand_of(struct bulkhead_store *store, struct pt_regs *regs)
{
	struct insn insn = store->insn;
	bool is_high = store->size == 1 && !insn.rex_prefix.nbytes && X86_MODRM_REG(insn.modrm.value) >= 4;

	if (is_high)
		insn.modrm.value &= ~(4 << 3);
	return (u8 *)regs + insn_get_modrm_reg_off(&insn, regs) + is_high;
}

static void set_register(void *place, u64 value, size_t size)
{
	memcpy(place, &value, size == sizeof(u32) ? sizeof(u64) : size);
}

/* For bts, btr and btc, numbered from 5 on as in their group. */
static void write_bit(struct bulkhead_effect *effect, unsigned int kind, u64 number, size_t size)
{
	u64 bit = BIT_ULL(number % (8 * size));

	effect->new = kind == 5 ? effect->old | bit : kind == 6 ? effect->old & ~bit : effect->old ^ bit;
	effect->regs.flags = (effect->regs.flags & ~X86_EFLAGS_CF) | (effect->old & bit ? X86_EFLAGS_CF : 0);
}

static bool change(struct bulkhead_store *store, unsigned int opcode, u8 *operand, u64 value,
		   struct bulkhead_effect *effect)
{
	unsigned int kind = X86_MODRM_REG(store->insn.modrm.value);
	u64 old = effect->old, number = store->insn.immediate.value;
	unsigned long *flags = &effect->regs.flags;
	size_t size = store->size;

	switch (opcode) {
	case 0x00 ... 0x31:
		effect->new = compute(opcode >> 3, old, value, size, flags);
		return !(opcode & 6);
	case 0x80: case 0x81: case 0x83:
		effect->new = compute(kind, old, number, size, flags);
		return kind != CMP;
	case 0x86: case 0x87:			/* xchg */
		effect->new = value;
		set_register(operand, old, size);
		return true;
	case 0xf6: case 0xf7:			/* not, neg */
		effect->new = kind == 2 ? ~old : compute(SUB, 0, old, size, flags);
		return kind == 2 || kind == 3;
	case 0xfe: case 0xff:
		effect->new = compute(kind ? DEC : INC, old, 1, size, flags);
		return kind <= 1;
	case 0xfab: case 0xfb3: case 0xfbb:
		write_bit(effect, opcode >> 3 & 7, value, size);
		return true;
	case 0xfba:
		write_bit(effect, kind, number, size);
		return kind >= 5;
	case 0xfb0: case 0xfb1:			/* cmpxchg */
		effect->new = compute(CMP, effect->regs.ax, old, size, flags) ? old : value;
		if (!(*flags & X86_EFLAGS_ZF))
			set_register(&effect->regs.ax, old, size);
		return true;
	case 0xfc0: case 0xfc1:			/* xadd */
		effect->new = compute(ADD, old, value, size, flags);
		set_register(operand, old, size);
		return true;
	default:
		return false;
	}
}

/* Returns false for an instruction that has to be stepped. */
bool bulkhead_foresee(struct bulkhead_store *store, const struct pt_regs *regs,
		      struct bulkhead_effect *effect)
{
	const struct insn *insn = &store->insn;
	unsigned int opcode = insn->opcode.bytes[0];
	u64 value = 0;
	u8 *operand;

	if (insn->vex_prefix.nbytes || !insn->modrm.nbytes || store->size > sizeof(value))
		return false;
	if (opcode == 0x0f)
		opcode = 0xf00 | insn->opcode.bytes[1];
	*effect = (struct bulkhead_effect){ .regs = *regs };
	effect->regs.ip += insn->length;
	operand = operand_of(store, &effect->regs);
	memcpy(&value, operand, store->size);
	/* A move reads nothing, which matters to a device. */
	if ((opcode & ~1) == 0x88 || (opcode & ~1) == 0xc6) {
		effect->new = opcode < 0xc6 ? value : insn->immediate.value;
		return true;
	}
	effect->reads = true;
	return !copy_from_kernel_nofault(&effect->old, (void *)store->address, store->size) &&
	       change(store, opcode, operand, value, effect);
}
