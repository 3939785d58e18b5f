/* SPDX-License-Identifier: GPL-2.0 */
/* The register of the kernel's back end, as the CPU's manual has it. */

#ifndef RIGHTS_H
#define RIGHTS_H

#include <asm/msr.h>

#define MSR_PKRS	0x6e1

#ifdef CONFIG_BULKHEAD_PKU
#define CR4_KEYS	BIT(22)
#define RIGHTS_ECX	0
#define WRITE_SIZE	3
#define READ_RIGHTS	"rdpkru"
#else
#define CR4_KEYS	BIT(24)
#define RIGHTS_ECX	MSR_PKRS
#define WRITE_SIZE	2
#define READ_RIGHTS	"rdmsr"
#endif

static __always_inline u32 read_rights(void)
{
	u32 rights;

	asm volatile(READ_RIGHTS : "=a" (rights) : "c" (RIGHTS_ECX) : "rdx");
	return rights;
}

static __always_inline void write_rights(u32 rights)
{
	if (IS_ENABLED(CONFIG_BULKHEAD_PKU))
		asm volatile("wrpkru" : : "a" (rights), "c" (0), "d" (0) : "memory");
	else
		__wrmsr(MSR_PKRS, rights, 0);
}

#endif /* RIGHTS_H */
