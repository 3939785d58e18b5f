/* SPDX-License-Identifier: GPL-2.0 */
/* What an instruction stores. */

#ifndef _BULKHEAD_ENTRY_STORES_H
#define _BULKHEAD_ENTRY_STORES_H

#include <asm/insn.h>
#include <asm/ptrace.h>

#define OPCODE_MOVS	0xa4
#define OPCODE_STOS	0xaa

struct bulkhead_store {
	struct insn insn;
	unsigned long address;
	/* Of one element, and of all of them. */
	size_t unit, size;
	/* It is `rep movs` or `rep stos`, going up. */
	bool repeats;
};

bool bulkhead_decode_store(struct bulkhead_store *store, struct pt_regs *regs);

#endif /* _BULKHEAD_ENTRY_STORES_H */
