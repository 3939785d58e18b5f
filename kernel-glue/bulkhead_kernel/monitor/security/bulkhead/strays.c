// SPDX-License-Identifier: GPL-2.0
/*
 * Privileged instruction bytes in the core. The rewriter has removed the stray ones that any KASLR
 * offset, alternative or jump label can make, which is checked here. A static call's target is
 * known only at run time, so one whose displacement would hold such bytes goes by way of a stub.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/bulkhead_text.h>
#include <linux/init.h>
#include <linux/kallsyms.h>
#include <linux/string.h>
#include <linux/stringify.h>
#include <linux/uaccess.h>
#include <asm/insn.h>
#include <asm/sections.h>
#include <asm/text-patching.h>
#include <asm/unaligned.h>

#include "patterns.h"
#include "strays.h"
#include "traps.h"

#define MAX_LISTED	128

/* The opcodes that stay: the monitor's own, and the core's changes of GS, which it does not trust. */
static unsigned long listed[MAX_LISTED];
static size_t nr_listed;

/* The symbol keeps the rewriter out. */
asm(".pushsection .text\n"
	".globl bulkhead_branch_stubs\n"
	".type bulkhead_branch_stubs, @object\n"
	"bulkhead_branch_stubs: .fill " __stringify(BULKHEAD_BRANCH_STUBS * BULKHEAD_STUB_SIZE)
	", 1, 0xcc\n"
	".size bulkhead_branch_stubs, . - bulkhead_branch_stubs\n"
	".popsection");

/* Returns the start of the instruction that holds @at, decoding from @symbol on. */
const u8 *bulkhead_instruction_at(const u8 *symbol, const u8 *at)
{
	struct insn insn;
	int length;

	for (;; symbol += length) {
		/* What does not end by @at is the one, so no byte past @at is read. */
		if (insn_decode(&insn, symbol, min_t(long, at - symbol, MAX_INSN_SIZE), INSN_MODE_64))
			length = at - symbol < MAX_INSN_SIZE ? MAX_INSN_SIZE : 1;
		else
			length = insn.length;
		if (symbol + length > at)
			return symbol;
	}
}

bool bulkhead_is_opcode(const u8 *instruction, const u8 *at)
{
	while (instruction < at && is_prefix(*instruction))
		instruction++;
	return instruction == at;
}

/* Whether the 32-bit displacement after @opcode may lead to @target. */
bool bulkhead_branch_is_clean(const u8 *opcode, const void *target)
{
	const u8 *next = opcode + JMP32_INSN_SIZE;
	u8 bytes[4 + LONGEST_PATTERN] = {};
	int at;

	put_unaligned_le32((const u8 *)target - next, bytes);
	/* Only a pattern that starts in the displacement needs what follows, which may be unmapped. */
	for (at = 0; at < LONGEST_PATTERN && (memchr(bytes, 0x0f, 4) || memchr(bytes, 0xc4, 4)); at++)
		copy_from_kernel_nofault(bytes + 4 + at, next + at, 1);
	for (at = 0; at < 4; at++)
		if (is_privileged(bytes, bytes + at, bytes + sizeof(bytes)))
			return false;
	return true;
}

/* Returns where a branch should go to reach @target, which may be NULL for none. */
void *__ref bulkhead_route_branch(const u8 *opcode, void *target)
{
	u8 jump[JMP32_INSN_SIZE], *stub;
	int index;

	if (!target || bulkhead_branch_is_clean(opcode, target))
		return target;
	for (index = 0; index < BULKHEAD_BRANCH_STUBS; index++) {
		stub = bulkhead_branch_stubs[index];
		if (!bulkhead_branch_is_clean(opcode, stub) || !bulkhead_branch_is_clean(stub, target))
			continue;
		__text_gen_insn(jump, JMP32_INSN_OPCODE, stub, target, sizeof(jump));
		if (stub[0] == INT3_INSN_OPCODE && system_state == SYSTEM_BOOTING)
			text_poke_early(stub, jump, sizeof(jump));
		else if (stub[0] == INT3_INSN_OPCODE)
			text_poke(stub, jump, sizeof(jump));
		if (!memcmp(stub, jump, sizeof(jump)))
			return stub;
	}
	/* No policy will load, or else the monitor refuses this change. */
	pr_warn("no stub is left for the static call at %pS\n", opcode);
	return target;
}

static bool changes_gs(const u8 *opcode)
{
	return opcode[1] == 0xae || (opcode[1] == 0x01 && opcode[2] == 0xf8);
}

static int survey(const u8 *at)
{
	unsigned long size, offset;
	const u8 *instruction;

	if (!kallsyms_lookup_size_offset((unsigned long)at, &size, &offset))
		return -ENOEXEC;
	instruction = bulkhead_instruction_at(at - offset, at);
	if (!bulkhead_is_opcode(instruction, at))
		return -ENOEXEC;
	if (changes_gs(at) || (at >= bulkhead_entry_start && at < bulkhead_entry_end)) {
		if (nr_listed == MAX_LISTED)
			return -ENOEXEC;
		listed[nr_listed++] = (unsigned long)at;
		return 0;
	}
	/* Entry code cannot take a trap. */
	if ((char *)at >= __entry_text_start && (char *)at < __entry_text_end)
		return -ENOEXEC;
	return bulkhead_plan_trap(instruction, NULL);
}

/* Plans a trap for each privileged instruction. With -ENOEXEC, @culprit is one that can have none. */
int bulkhead_survey_core(unsigned long *culprit)
{
	const u8 *start = (u8 *)_text, *end = PTR_ALIGN((u8 *)_etext, PAGE_SIZE), *at;
	int error = 0;

	nr_listed = 0;
	for (at = start; at < end && !error; at++)
		if (is_privileged(start, at, end)) {
			*culprit = (unsigned long)at;
			error = survey(at);
		}
	return error;
}

const unsigned long *bulkhead_listed_sites(size_t *count)
{
	*count = nr_listed;
	return listed;
}
