/* SPDX-License-Identifier: GPL-2.0 */
/* What the emulation of stores needs of this kernel header, for user space. */
#ifndef _STAND_IN_ASM_PTRACE_H
#define _STAND_IN_ASM_PTRACE_H

/* In the order of their numbers. */
struct pt_regs {
	unsigned long ax, others[15], ip, flags;
};

#endif
