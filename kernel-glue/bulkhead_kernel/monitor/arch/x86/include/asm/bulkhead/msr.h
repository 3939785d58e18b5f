/* SPDX-License-Identifier: GPL-2.0 */
/* What stands for `wrmsr` in inline assembly. All of Linux includes this. */

#ifndef _ASM_X86_BULKHEAD_MSR_H
#define _ASM_X86_BULKHEAD_MSR_H

/* The second leaves 0 or an error in %eax. Neither changes any other register. */
#if defined(CONFIG_BULKHEAD) && !defined(__DISABLE_EXPORTS)

#define BULKHEAD_WRMSR		"call bulkhead_wrmsr"
#define BULKHEAD_WRMSR_SAFE	"call bulkhead_wrmsr_safe"

#else

#define BULKHEAD_WRMSR		"1: wrmsr\n2:\n" _ASM_EXTABLE_TYPE(1b, 2b, EX_TYPE_WRMSR)
#define BULKHEAD_WRMSR_SAFE \
	"1: wrmsr; xor %%eax, %%eax\n2:\n" _ASM_EXTABLE_TYPE(1b, 2b, EX_TYPE_WRMSR_SAFE)

#endif
#endif /* _ASM_X86_BULKHEAD_MSR_H */
