/* SPDX-License-Identifier: GPL-2.0 */
/* Interrupts and exceptions that need the monitor. */

#ifndef _BULKHEAD_ENTRY_INTERRUPTS_H
#define _BULKHEAD_ENTRY_INTERRUPTS_H

#include "state/root.h"

enum bulkhead_trap { BULKHEAD_OTHER_TRAP, BULKHEAD_PAGE_FAULT, BULKHEAD_BREAKPOINT };

enum bulkhead_outcome {
	/* The interrupted code goes on. */
	BULKHEAD_HANDLED,
	BULKHEAD_FOR_LINUX,
	BULKHEAD_WRITE_DENIED,
	BULKHEAD_READ_DENIED,
};

long bulkhead_handle_interrupt(struct bulkhead_cpu *cpu, struct pt_regs *regs,
			       enum bulkhead_trap trap, unsigned long error_code);

#endif /* _BULKHEAD_ENTRY_INTERRUPTS_H */
