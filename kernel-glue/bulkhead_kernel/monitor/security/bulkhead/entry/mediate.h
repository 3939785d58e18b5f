/* SPDX-License-Identifier: GPL-2.0 */
/* Lets one store through to memory that the writer has no key for. */

#ifndef _BULKHEAD_ENTRY_MEDIATE_H
#define _BULKHEAD_ENTRY_MEDIATE_H

#include "state/root.h"

bool bulkhead_mediate(struct bulkhead_cpu *cpu, struct pt_regs *regs, unsigned long address,
		      u32 opened);
bool bulkhead_mediate_read(struct bulkhead_cpu *cpu, struct pt_regs *regs, unsigned long address,
			   u32 opened);
u32 bulkhead_end_step(struct bulkhead_cpu *cpu, struct pt_regs *regs);
void bulkhead_handle_step(struct bulkhead_cpu *cpu, struct pt_regs *regs);

#endif /* _BULKHEAD_ENTRY_MEDIATE_H */
