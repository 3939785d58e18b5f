/* SPDX-License-Identifier: GPL-2.0 */
/* The instructions that could undo the keys. */

#ifndef _BULKHEAD_ENTRY_PRIVILEGED_H
#define _BULKHEAD_ENTRY_PRIVILEGED_H

#include "entry/services.h"
#include "memory/switches.h"

struct bulkhead_order {
	enum bulkhead_instruction instruction;
	/* For a descriptor table, its address. */
	unsigned long value;
	u16 limit;
	u32 msr;
	/* Where the instruction stood, if it has become a trap. */
	unsigned long ip;
	/* Whose trap the core has taken. */
	u32 compartment;
};

extern const u8 bulkhead_cr4_unchecked[], bulkhead_cr4_checked[];
extern const u8 bulkhead_forged_msr[], bulkhead_check_msr[];

asmlinkage void bulkhead_wrmsr(void);
asmlinkage void bulkhead_wrmsr_safe(void);
asmlinkage void bulkhead_move_to_cr2(unsigned long value);
asmlinkage void bulkhead_move_to_cr4(unsigned long value);
asmlinkage bool bulkhead_is_pinned(u32 msr);
asmlinkage long bulkhead_ask_for_msr(unsigned long ip, u32 low, u32 high, u32 msr);

/* For the monitor. */
bool bulkhead_is_checked(const u8 *at);
void __noreturn bulkhead_halt_for_msr(u32 msr);
void bulkhead_check_cpu_number(void);
void bulkhead_check_interrupted(const struct bulkhead_cpu *cpu, const struct pt_regs *regs);
struct bulkhead_answer bulkhead_serve_instruction(struct bulkhead_cpu *cpu,
						  const struct bulkhead_order *asked);

#endif /* _BULKHEAD_ENTRY_PRIVILEGED_H */
