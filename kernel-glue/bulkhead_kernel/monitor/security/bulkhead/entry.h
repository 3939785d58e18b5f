/* SPDX-License-Identifier: GPL-2.0 */
/* What entry.S and the monitor's C agree on. */

#ifndef _BULKHEAD_ENTRY_H
#define _BULKHEAD_ENTRY_H

#include <linux/const.h>

#define MSR_PKRS		0x6e1

#define BULKHEAD_KEY_CORE	0
#define BULKHEAD_KEY_CODE	1
#define BULKHEAD_KEY_MONITOR	2
#define BULKHEAD_KEY_COMMON	3
#define BULKHEAD_KEY_FOREIGN	4
#define BULKHEAD_FIRST_KEY	5
#define BULKHEAD_KEYS		16

/* Values of PKRS. Only code is unreadable. */
#define ACCESS_DISABLE(key)	(_AC(1, U) << (2 * (key)))
#define WRITE_DISABLE(key)	(_AC(2, U) << (2 * (key)))
#define RIGHTS_MONITOR		0
#define RIGHTS_OF(key)		((0xaaaaaaaa | ACCESS_DISABLE(BULKHEAD_KEY_CODE)) & \
				 ~(WRITE_DISABLE(key) | WRITE_DISABLE(BULKHEAD_KEY_COMMON)))

/* Why the monitor is entered. */
#define REASON_CALL		0
#define REASON_RETURN		1
#define REASON_INTERRUPT	2
#define REASON_STEPPED		3
#define REASON_SERVICE		4
/* A check after an instruction has failed. No registers were saved. */
#define REASON_FORGED_RIGHTS	5
#define REASON_FORGED_CR4	6

/* Offsets in struct bulkhead_root and struct bulkhead_cpu. */
#define ROOT_ACTIVE		0
#define ROOT_CORE_RIGHTS	4
#define ROOT_CPUS		8
#define ROOT_CR4_PINS		16
#define ROOT_ENFORCING		24
#define CPU_SP			128
#define CPU_RIGHTS		136
#define CPU_BUSY		140
#define CPU_GS_BASE		144
#define CPU_STEPPING		152
/* Each CPU has a block of this size, whose top is its stack. */
#define CPU_SHIFT		15
/* Of each instruction in bulkhead_switches, with its return. */
#define SWITCH_SIZE		8

#ifndef __ASSEMBLY__

#include <linux/linkage.h>
#include <linux/types.h>

/* As entry.S pushes them. The last two are a frame record. */
struct bulkhead_regs {
	unsigned long r15, r14, r13, r12, bx;
	unsigned long target;
	unsigned long ax;
	union {
		unsigned long reversed_arguments[6];
		struct {
			unsigned long r9, r8, cx, dx, si, di;
		};
	};
	unsigned long flags;
	unsigned long bp, ip;
};

struct bulkhead_cpu;
struct bulkhead_site_label;

/* An allocation, and how many bytes the module has to clear, since the core could not. */
struct bulkhead_block {
	void *memory;
	size_t uncleared;
};

struct bulkhead_answer {
	long error;
	unsigned long value;
};

/* All of entry.S's code, and the content of the page of switches. */
extern const u8 bulkhead_entry_start[], bulkhead_entry_end[];
extern const u8 bulkhead_switches[], bulkhead_switches_end[];
extern const u8 bulkhead_cr4_unchecked[], bulkhead_cr4_checked[];

/* Calls the function in %r10. */
asmlinkage void bulkhead_gate(void);
asmlinkage void bulkhead_return(void);
asmlinkage void bulkhead_do_nothing(void);
asmlinkage void bulkhead_preempt(void);
/* Calls bulkhead_alloc() for the site in %r10. */
asmlinkage void bulkhead_alloc_at_site(void);
asmlinkage void bulkhead_interrupt(void);
asmlinkage struct bulkhead_answer bulkhead_ask(unsigned int service, const void *argument,
					       u32 count);
asmlinkage void bulkhead_move_to_cr2(unsigned long value);
asmlinkage void bulkhead_move_to_cr4(unsigned long value);
asmlinkage struct bulkhead_block bulkhead_allocate_gate(const struct bulkhead_site_label *site,
							long a0, long a1, long a2, long a3,
							long a4);

asmlinkage unsigned long bulkhead_shortcut(struct bulkhead_regs *regs);
asmlinkage long bulkhead_ask_for_rights(unsigned long ip);
asmlinkage void bulkhead_reschedule(void);
asmlinkage void bulkhead_dispatch(const struct bulkhead_regs *regs, unsigned int reason,
				  struct bulkhead_cpu *cpu);

#endif /* __ASSEMBLY__ */
#endif /* _BULKHEAD_ENTRY_H */
