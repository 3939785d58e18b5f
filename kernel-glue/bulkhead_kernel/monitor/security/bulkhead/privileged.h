/* SPDX-License-Identifier: GPL-2.0 */
/* The instructions that could undo the keys. */

#ifndef _BULKHEAD_PRIVILEGED_H
#define _BULKHEAD_PRIVILEGED_H

#include "monitor.h"

#define CR4_PKS	BIT(24)

/* entry.S has the first eight in this order. */
enum bulkhead_instruction {
	BULKHEAD_SGDT,
	BULKHEAD_SIDT,
	BULKHEAD_LGDT,
	BULKHEAD_LIDT,
	BULKHEAD_LLDT,
	BULKHEAD_LTR,
	BULKHEAD_MOV_CR0,
	BULKHEAD_MOV_CR3,
	BULKHEAD_MOV_CR4,
	/* The monitor only judges this one. */
	BULKHEAD_WRITE_PKRS,
	BULKHEAD_OTHER_INSTRUCTION,
};

struct bulkhead_order {
	enum bulkhead_instruction instruction;
	/* For a descriptor table, its address. */
	unsigned long value;
	u16 limit;
	/* Where the instruction stood, if it has become a trap. */
	unsigned long ip;
};

int bulkhead_prepare_switches(void *page);
void bulkhead_arm_switches(void *page);

/* For the monitor. */
void bulkhead_execute(struct bulkhead_cpu *cpu, enum bulkhead_instruction instruction,
		      unsigned long value);
bool bulkhead_refuse_instruction(unsigned long ip, const char *object, const char *rule);
struct bulkhead_answer bulkhead_serve_instruction(struct bulkhead_cpu *cpu,
						  const struct bulkhead_order *asked);

#endif /* _BULKHEAD_PRIVILEGED_H */
