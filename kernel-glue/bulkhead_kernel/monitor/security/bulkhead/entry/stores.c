// SPDX-License-Identifier: GPL-2.0
/*
 * What an instruction stores. Whoever reports a fault chooses its address too, so that comes from
 * the instruction and its registers.
 */

#include <linux/bitops.h>
#include <linux/minmax.h>
#include <linux/overflow.h>
#include <linux/string.h>
#include <asm/insn-eval.h>
#include <asm/processor-flags.h>

#include "entry/stores.h"

#define OPCODE_INS	0x6c
/* Larger than anything but a save of state can store. */
#define UNKNOWN_SIZE	32
#define XMM_SIZE	16

static bool has_prefix(const struct insn *insn, u8 prefix)
{
	return memchr(insn->prefixes.bytes, prefix, sizeof(insn->prefixes.bytes));
}

/* For SSE and AVX. @map is 1 for the opcodes after 0f, 2 for 0f 38, and 3 for 0f 3a. */
static size_t vector_size(u8 map, u8 opcode, u8 prefix, bool is_wide, size_t whole)
{
	switch (map << 8 | opcode) {
	case 0x111: case 0x12b:			/* movups, movntps, and their scalar forms */
		return prefix == 0xf3 ? 4 : prefix == 0xf2 ? 8 : whole;
	case 0x113: case 0x117: case 0x1d6:	/* movlps, movhps, movq */
		return 8;
	case 0x17e: case 0x316:			/* movd, pextrd, and their forms of 64 bits */
		return is_wide ? 8 : 4;
	case 0x17f: case 0x1e7:			/* movdqa, movntdq, and those of MMX */
		return prefix ? whole : 8;
	case 0x314:				/* pextrb */
		return 1;
	case 0x315:				/* pextrw */
		return 2;
	case 0x317:				/* extractps */
		return 4;
	case 0x319: case 0x339:			/* vextractf128, vextracti128 */
		return XMM_SIZE;
	default:
		return whole;
	}
}

static size_t vex_size(const struct insn *insn)
{
	static const u8 prefixes[] = { 0, 0x66, 0xf3, 0xf2 };
	const u8 *vex = insn->vex_prefix.bytes, last = vex[insn->vex_prefix.nbytes - 1];
	bool is_long = insn->vex_prefix.nbytes == 3;

	return vector_size(is_long ? X86_VEX3_M(vex[1]) : 1, insn->opcode.bytes[0],
			   prefixes[X86_VEX_P(last)], is_long && X86_VEX_W(last),
			   X86_VEX_L(last) ? 2 * XMM_SIZE : XMM_SIZE);
}

static size_t sse_size(const struct insn *insn)
{
	u8 second = insn->opcode.bytes[1], map = second == 0x38 ? 2 : second == 0x3a ? 3 : 1;
	u8 prefix = has_prefix(insn, 0xf3) ? 0xf3 : has_prefix(insn, 0xf2) ? 0xf2 :
		    has_prefix(insn, 0x66) ? 0x66 : 0;

	return vector_size(map, insn->opcode.bytes[map == 1 ? 1 : 2], prefix, insn->opnd_bytes == 8,
			   XMM_SIZE);
}

/* Returns 0 if it may store elsewhere than at its operand, or run on past the next instruction. */
static size_t store_size(const struct insn *insn)
{
	u8 first = insn->opcode.bytes[0], second = insn->opcode.bytes[1];

	/* EVEX scatters, and scales its displacements. The other is fnsave. */
	if (insn->vex_prefix.nbytes == 4 || (first == 0xdd && X86_MODRM_REG(insn->modrm.value) == 6))
		return 0;
	if (insn->vex_prefix.nbytes)
		return vex_size(insn);
	if (first >= 0xd8 && first <= 0xdf)
		return UNKNOWN_SIZE;
	/* A load of %ss puts the trap off. Of group 5, all but inc and dec use the stack. */
	if (first == 0x8e || first == 0x8f || (first == 0xff && X86_MODRM_REG(insn->modrm.value) > 1))
		return 0;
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
		return X86_MODRM_REG(insn->modrm.value) == 1 ? max(8, 2 * insn->opnd_bytes) : 0;
	case 0x00: case 0x01: case 0xb2:	/* system instructions, lss */
	case 0xae:				/* fxsave, xsave */
		return 0;
	case 0x38:				/* movdir64b has its address in a register */
		return insn->opcode.bytes[2] == 0xf8 ? 0 : sse_size(insn);
	default:
		return sse_size(insn);
	}
}

static bool is_forward_string(struct insn *insn, const struct pt_regs *regs)
{
	u8 opcode = insn->opcode.bytes[0] & ~1;

	return (opcode == OPCODE_MOVS || opcode == OPCODE_STOS) && insn_has_rep_prefix(insn) &&
	       insn->addr_bytes == sizeof(long) && !(regs->flags & X86_EFLAGS_DF);
}

static unsigned long find_address(struct insn *insn, struct pt_regs *regs)
{
	u8 first = insn->opcode.bytes[0], second = insn->opcode.bytes[1];
	unsigned long address;
	long bit;

	if ((first & ~1) == OPCODE_MOVS || (first & ~1) == OPCODE_STOS || (first & ~1) == OPCODE_INS)
		return regs->di;
	if (!insn->modrm.nbytes || X86_MODRM_MOD(insn->modrm.value) == 3)
		return -1;
	address = (unsigned long)insn_get_addr_ref(insn, regs);
	/* bts, btr and btc count their bit from the operand on. */
	if (address == -1 || first != 0x0f || (second != 0xab && second != 0xb3 && second != 0xbb))
		return address;
	bit = sign_extend64(regs_get_register(regs, insn_get_modrm_reg_off(insn, regs)),
			    8 * insn->opnd_bytes - 1);
	return address + ((bit >> 3) & -(long)insn->opnd_bytes);
}

/* Returns false unless it knows every byte that the instruction can store. */
bool bulkhead_decode_store(struct bulkhead_store *store, struct pt_regs *regs)
{
	struct insn *insn = &store->insn;

	if (insn_decode_kernel(insn, (void *)regs->ip) || insn->addr_bytes != sizeof(long))
		return false;
	store->unit = store_size(insn);
	store->repeats = is_forward_string(insn, regs);
	store->address = find_address(insn, regs);
	return store->unit && store->address != -1 &&
	       !check_mul_overflow(store->unit, store->repeats ? regs->cx : 1UL, &store->size);
}
