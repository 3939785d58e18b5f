/* SPDX-License-Identifier: GPL-2.0 */
/* What entry.S and the monitor's C agree on. */

#ifndef _BULKHEAD_ENTRY_H
#define _BULKHEAD_ENTRY_H

#include <linux/const.h>

#define MSR_PKRS		0x6e1

#define BULKHEAD_KEY_CORE	0
#define BULKHEAD_KEY_MONITOR	2
#define BULKHEAD_KEY_COMMON	3
#define BULKHEAD_FIRST_KEY	5
#define BULKHEAD_KEYS		16

/* Values of PKRS. Nothing is ever unreadable. */
#define WRITE_DISABLE(key)	(_AC(2, U) << (2 * (key)))
#define RIGHTS_MONITOR		0
#define RIGHTS_OF(key)		(0xaaaaaaaa & ~(WRITE_DISABLE(key) | \
						WRITE_DISABLE(BULKHEAD_KEY_COMMON)))

/* Why the monitor is entered. */
#define REASON_CALL		0
#define REASON_RETURN		1
#define REASON_INTERRUPT	2
#define REASON_STEPPED		3
#define REASON_SERVICE		4

/* Offsets in struct bulkhead_root and struct bulkhead_cpu. */
#define ROOT_ACTIVE		0
#define ROOT_CORE_RIGHTS	4
#define ROOT_CPUS		8
#define CPU_SP			128
#define CPU_RIGHTS		136
#define CPU_BUSY		140
#define CPU_STEPPING		144
/* Each CPU has a block of this size, whose top is its stack. */
#define CPU_SHIFT		15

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

/* Calls the function in %r10. */
asmlinkage void bulkhead_gate(void);
asmlinkage void bulkhead_return(void);
asmlinkage void bulkhead_do_nothing(void);
asmlinkage void bulkhead_preempt(void);
/* Calls bulkhead_alloc() for the site in %r10. */
asmlinkage void bulkhead_alloc_at_site(void);
asmlinkage void bulkhead_interrupt(void);
asmlinkage long bulkhead_service(unsigned int service, void *argument);
asmlinkage struct bulkhead_block bulkhead_allocate_gate(const struct bulkhead_site_label *site,
							long a0, long a1, long a2, long a3,
							long a4);

asmlinkage unsigned long bulkhead_shortcut(struct bulkhead_regs *regs);
asmlinkage void bulkhead_reschedule(void);
asmlinkage void bulkhead_dispatch(const struct bulkhead_regs *regs, unsigned int reason,
				  struct bulkhead_cpu *cpu);

#endif /* __ASSEMBLY__ */
#endif /* _BULKHEAD_ENTRY_H */
