/* SPDX-License-Identifier: GPL-2.0 */
/* What Linux's own code calls or includes. The build puts it at <asm/bulkhead/keys.h>. */

#ifndef _ASM_X86_BULKHEAD_KEYS_H
#define _ASM_X86_BULKHEAD_KEYS_H

/* As &bulkhead_has_pku, for the door, which can read no variable. Linux fills this word from bit 0. */
#define X86_FEATURE_BULKHEAD_PKU	(21 * 32 + 31)

#ifdef __ASSEMBLY__

/* A reserved word of the TSS, which both roots map. It has the process's PKRU while the kernel runs. */
#define BULKHEAD_PROCESS_PKRU	PER_CPU_VAR(cpu_tss_rw + TSS_sp2 + 8)

#else

#include <linux/types.h>

/* The kernel has taken PKRU for itself. That is decided while booting, before any policy. */
extern bool bulkhead_has_pku;
extern int bulkhead_process_keys;

bool bulkhead_wants_two_roots(void);
bool bulkhead_claim_pku(bool is_disabled);

/* The process's PKRU. */
u32 bulkhead_read_pkru(void);
void bulkhead_write_pkru(u32 value);

/* These stand for stac and clac, and keep every register. */
void bulkhead_open_process(void);
void bulkhead_close_process(void);

/* They restore all but PKRU, and return 0 or the number of a trap. */
int bulkhead_xrstor(const void *state, u32 low, u32 high);
int bulkhead_xrstors(const void *state, u32 low, u32 high);

#endif /* __ASSEMBLY__ */
#endif /* _ASM_X86_BULKHEAD_KEYS_H */
