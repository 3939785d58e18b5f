// SPDX-License-Identifier: GPL-2.0
/*
 * Privileged instruction bytes in the core. The rewriter has removed the stray ones that any KASLR
 * offset, alternative or jump label can make, which is checked here.
 */

#include <linux/kallsyms.h>
#include <asm/insn.h>
#include <asm/sections.h>

#include "client/traps.h"
#include "memory/patterns.h"
#include "setup/strays.h"

#define MAX_LISTED	128

/* The opcodes that stay: the monitor's own, and the core's changes of GS, which it does not trust. */
static struct bulkhead_listed listed[MAX_LISTED];
static size_t nr_listed;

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

static bool changes_gs(const u8 *opcode)
{
	return (opcode[1] == 0xae && opcode[2] >= 0xc0) || (opcode[1] == 0x01 && opcode[2] == 0xf8);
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
	if (changes_gs(at) || bulkhead_is_gate((unsigned long)at)) {
		if (nr_listed == MAX_LISTED)
			return -ENOEXEC;
		listed[nr_listed++] = (struct bulkhead_listed){
			at, at[1] == 0x30 || bulkhead_changes_rights(at)
		};
		return 0;
	}
	/* Entry code cannot take a trap. It has these two only for PTI and IBRS, which are off. */
	if ((char *)at >= __entry_text_start && (char *)at < __entry_text_end && at[1] != 0x30 &&
	    at[1] != 0x22)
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
		if (is_privileged(start, at, end) && !bulkhead_is_door(at)) {
			*culprit = (unsigned long)at;
			error = survey(at);
		}
	return error;
}

const struct bulkhead_listed *bulkhead_listed_sites(size_t *count)
{
	*count = nr_listed;
	return listed;
}
