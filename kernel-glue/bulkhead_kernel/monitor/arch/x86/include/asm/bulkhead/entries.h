/* SPDX-License-Identifier: GPL-2.0 */
/* Every change of an entry in a page table. Nearly all of Linux includes this. */

#ifndef _ASM_X86_BULKHEAD_ENTRIES_H
#define _ASM_X86_BULKHEAD_ENTRIES_H

/* The decompressor has no exports, and no monitor. */
#if defined(CONFIG_BULKHEAD) && !defined(__DISABLE_EXPORTS)

void bulkhead_write_entry(void *entry, u64 value);
u64 bulkhead_swap_entry(void *entry, u64 value);
void bulkhead_protect_entry(void *entry);
bool bulkhead_age_entry(void *entry);

#else

#define bulkhead_write_entry(entry, value)	WRITE_ONCE(*(u64 *)(entry), value)
#define bulkhead_swap_entry(entry, value)	xchg((u64 *)(entry), value)
#define bulkhead_protect_entry(entry)		clear_bit(_PAGE_BIT_RW, (unsigned long *)(entry))
#define bulkhead_age_entry(entry) \
	test_and_clear_bit(_PAGE_BIT_ACCESSED, (unsigned long *)(entry))

#endif
#endif /* _ASM_X86_BULKHEAD_ENTRIES_H */
