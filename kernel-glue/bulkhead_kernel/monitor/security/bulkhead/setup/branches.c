// SPDX-License-Identifier: GPL-2.0
/*
 * Sends the branches that may leave a binary module through stubs. Its code is read from start to
 * end, as objtool requires that it can be. A direct branch has room for the stub's address. One
 * through a pointer may be two bytes long, so it becomes a breakpoint that leads to its stub.
 */

#include <linux/kallsyms.h>
#include <linux/sort.h>
#include <asm/insn.h>
#include <asm/nospec-branch.h>
#include <asm/text-patching.h>

#include "client/allocate.h"
#include "entry/routes.h"
#include "gates/gates.h"
#include "linux/port.h"
#include "setup/binary.h"

#define PREFIX_GS	0x65
#define REX_W		0x48
#define REX_R		0x04
#define OPCODE_LOAD	0x8b
#define OPCODE_GROUP5	0xff
#define GROUP5_CALL	2
#define GROUP5_JUMP	4
/* The low bits of %r10's number, where ModRM has its register. */
#define MODRM_R10	(2 << 3)

static const struct allocator {
	const char *name;
	u8 memory;
	s8 size, flags;
} allocators[] = {
#include "allocators.h"
};

static unsigned long here(const struct bulkhead_gating *gating)
{
	return (unsigned long)gating->code + gating->code_size;
}

static void emit(struct bulkhead_gating *gating, const void *bytes, size_t size)
{
	if (gating->code)
		memcpy((void *)here(gating), bytes, size);
	gating->code_size += size;
}

static void emit_relative(struct bulkhead_gating *gating, unsigned long target)
{
	s32 distance = target - here(gating) - sizeof(distance);

	emit(gating, &distance, sizeof(distance));
}

static void emit_branch(struct bulkhead_gating *gating, u8 opcode, const void *target)
{
	emit(gating, &opcode, 1);
	emit_relative(gating, (unsigned long)target);
}

/* Returns the address of a stub that loads %r10 and jumps to @target. */
unsigned long bulkhead_emit_stub(struct bulkhead_gating *gating, unsigned long r10, void *target)
{
	unsigned long stub = here(gating);

#ifdef CONFIG_X86_KERNEL_IBT
	emit(gating, &(u32){ gen_endbr() }, ENDBR_INSN_SIZE);
#endif
	emit(gating, (u8 []){ REX_W | REX_R, 0x8d, MODRM_R10 | 5 }, 3);
	emit_relative(gating, r10);
	emit_branch(gating, JMP32_INSN_OPCODE, target);
	return stub;
}

static const char *function_around(const struct bulkhead_gating *gating, unsigned long address)
{
	const Elf64_Sym *symbol;

	for (symbol = gating->symbols; symbol < gating->symbols + gating->nr_symbols; symbol++)
		if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
		    address - symbol->st_value < symbol->st_size)
			return gating->names + symbol->st_name;
	return gating->image->module->name;
}

static unsigned long allocation_stub(struct bulkhead_gating *gating, const struct allocator *known,
				     unsigned long ip, unsigned long target)
{
	u32 number = gating->nr_sites++;

	if (gating->code)
		gating->sites[number] = (struct bulkhead_site_label){
			(void *)target, function_around(gating, ip), 0, known->memory, known->size,
			known->flags
		};
	return bulkhead_emit_stub(gating, (unsigned long)(gating->sites + number),
				  bulkhead_alloc_at_site);
}

/* Returns the number of the register that a retpoline branches to, or -1 if it is none. */
static int thunk_register(unsigned long target)
{
#if BULKHEAD_RETPOLINE
	unsigned long number = (target - (unsigned long)__x86_indirect_thunk_array) /
			       RETPOLINE_THUNK_SIZE;

	if (number < 16)
		return number;
#endif
	return -1;
}

/* Returns where a branch to a place outside the module is to lead instead. */
static unsigned long redirect(struct bulkhead_gating *gating, unsigned long ip, unsigned long target)
{
	int number = thunk_register(target);
	unsigned long stub = here(gating);
	char name[KSYM_SYMBOL_LEN];
	size_t i;

	if (number >= 0) {
		emit(gating, (u8 []){ REX_W | REX_R | number >> 3, OPCODE_LOAD,
				      0xc0 | MODRM_R10 | (number & 7) }, 3);
		emit_branch(gating, JMP32_INSN_OPCODE, bulkhead_gate_wide);
		return stub;
	}
	/* Some of these have calling conventions of their own, which a stub would break. */
	if (bulkhead_needs_no_gate(gating->compartment, target))
		return target;
	sprint_symbol_no_offset(name, target);
	/* ftrace is about to take that call out. */
	if (!strcmp(name, "__fentry__"))
		return target;
	if (IS_ENABLED(CONFIG_PREEMPTION) && (strstarts(name, "preempt_schedule") ||
					      strstarts(name, "__SCT__preempt_schedule")))
		return (unsigned long)bulkhead_preempt;
	/* A variadic function may have more arguments than an allocation passes on. */
	for (i = 0; i < ARRAY_SIZE(allocators) && !strstr(name, "printf"); i++)
		if (!strcmp(allocators[i].name, name))
			return allocation_stub(gating, &allocators[i], ip, target);
	return bulkhead_emit_stub(gating, target, bulkhead_gate_wide);
}

static void gate_direct(struct bulkhead_gating *gating, const struct insn *insn, u8 *code)
{
	unsigned long next = (unsigned long)code + insn->length;
	unsigned long target = next + insn->immediate.value;

	if (within_module(target, gating->image->module))
		return;
	target = redirect(gating, (unsigned long)code, target);
	if (gating->code)
		put_unaligned_le32(target - next, code + insn_offset_immediate((struct insn *)insn));
}

/* The stub loads the branch's own operand into %r10. */
static void gate_indirect(struct bulkhead_gating *gating, const struct insn *insn, u8 *code)
{
	u8 modrm = insn->modrm.bytes[0], *next = code + insn->length;
	bool is_call = X86_MODRM_REG(modrm) == GROUP5_CALL, has_base = X86_MODRM_MOD(modrm);
	u8 rex = REX_W | REX_R | (insn->rex_prefix.nbytes ? insn->rex_prefix.bytes[0] : 0);
	struct bulkhead_detour detour = { (unsigned long)code, here(gating) };

	/* A `switch` jumps through a table, with any register live. */
	if (!is_call && insn->sib.nbytes && !has_base && X86_SIB_BASE(insn->sib.bytes[0]) == 5)
		return;
	emit(gating, (u8 []){ rex, OPCODE_LOAD, (modrm & 0xc7) | MODRM_R10 }, 3);
	emit(gating, insn->sib.bytes, insn->sib.nbytes);
	if (!has_base && X86_MODRM_RM(modrm) == 5)
		emit_relative(gating, (unsigned long)next + insn->displacement.value);
	else
		emit(gating, insn->displacement.bytes, insn->displacement.nbytes);
	emit_branch(gating, is_call ? CALL_INSN_OPCODE : JMP32_INSN_OPCODE, bulkhead_gate_wide);
	emit_branch(gating, JMP32_INSN_OPCODE, next);
	if (gating->code) {
		gating->detours[gating->nr_detours] = detour;
		memset(code, INT3_INSN_OPCODE, insn->length);
	}
	gating->nr_detours++;
}

static void gate_branch(struct bulkhead_gating *gating, const struct insn *insn, u8 *code)
{
	u8 first = insn->opcode.bytes[0], second = insn->opcode.bytes[1];
	u8 operation = X86_MODRM_REG(insn->modrm.bytes[0]);

	if (insn->vex_prefix.nbytes)
		return;
	if (first == CALL_INSN_OPCODE || first == JMP32_INSN_OPCODE ||
	    (first == 0x0f && (second & 0xf0) == 0x80))
		gate_direct(gating, insn, code);
	else if (first == OPCODE_GROUP5 && (operation == GROUP5_CALL || operation == GROUP5_JUMP))
		gate_indirect(gating, insn, code);
}

/* Returns -ENOEXEC if the module's code cannot be read from start to end. */
static int visit_code(struct bulkhead_gating *gating,
		      void (*visit)(struct bulkhead_gating *, const struct insn *, u8 *))
{
	const Elf64_Shdr *section;
	struct insn insn;
	size_t at;

	bulkhead_for_each_section(section, gating->image) {
		u8 *code = (u8 *)section->sh_addr;

		/* The replacements have been copied to their places by now. */
		if (!(section->sh_flags & SHF_EXECINSTR) || !(section->sh_flags & SHF_ALLOC) ||
		    !strcmp(bulkhead_section_name(gating->image, section), ".altinstr_replacement"))
			continue;
		for (at = 0; at < section->sh_size; at += insn.length) {
			if (insn_decode(&insn, code + at, min_t(size_t, section->sh_size - at,
								 MAX_INSN_SIZE), INSN_MODE_KERN))
				return -ENOEXEC;
			visit(gating, &insn, code + at);
		}
	}
	return 0;
}

int bulkhead_gate_branches(struct bulkhead_gating *gating)
{
	int error = visit_code(gating, gate_branch);

	if (!error && gating->code)
		sort(gating->detours, gating->nr_detours, sizeof(*gating->detours),
		     bulkhead_compare_addresses, NULL);
	return error;
}

static void move_count(struct bulkhead_gating *unused, const struct insn *insn, u8 *code)
{
	unsigned long address = insn->displacement.value, plain = (unsigned long)BULKHEAD_PLAIN_COUNT;
	u8 modrm = insn->modrm.bytes[0];

	if (!memchr(insn->prefixes.bytes, PREFIX_GS, sizeof(insn->prefixes.bytes)) ||
	    insn->displacement.nbytes != sizeof(s32) || X86_MODRM_MOD(modrm))
		return;
	if (X86_MODRM_RM(modrm) == 5)
		address += (unsigned long)code + insn->length;
	if (address - plain < sizeof(int))
		put_unaligned_le32(insn->displacement.value + (unsigned long)&__preempt_count - plain,
				   code + insn_offset_displacement((struct insn *)insn));
}

/* Points a module of the plain kernel at this one's preemption count, with or without a policy. */
int bulkhead_move_count(const struct bulkhead_image *image)
{
	if (&__preempt_count == BULKHEAD_PLAIN_COUNT)
		return 0;
	return visit_code(&(struct bulkhead_gating){ image }, move_count);
}
