/* SPDX-License-Identifier: GPL-2.0 */
/* The instructions that load a root or a descriptor table. */

#ifndef _BULKHEAD_MEMORY_SWITCHES_H
#define _BULKHEAD_MEMORY_SWITCHES_H

#include "state/root.h"

/* switches.c has the first eight in this order. */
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
	BULKHEAD_WRITE_MSR,
	/* Any other way to write PKRU. It is never done. */
	BULKHEAD_WRITE_RIGHTS,
	BULKHEAD_OTHER_INSTRUCTION,
};

int bulkhead_prepare_switches(void *page);
void bulkhead_arm_switches(void *page);

/* For the monitor. */
void bulkhead_execute(struct bulkhead_cpu *cpu, enum bulkhead_instruction instruction,
		      unsigned long value);
bool bulkhead_refuse_instruction(unsigned long ip, const char *object, const char *rule);

extern const u8 bulkhead_switches[], bulkhead_switches_end[];

#endif /* _BULKHEAD_MEMORY_SWITCHES_H */
