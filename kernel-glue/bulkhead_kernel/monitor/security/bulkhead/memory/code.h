/* SPDX-License-Identifier: GPL-2.0 */
/* What may become code, and how the monitor reads and writes it. */

#ifndef _BULKHEAD_MEMORY_CODE_H
#define _BULKHEAD_MEMORY_CODE_H

#include "state/root.h"

u64 *bulkhead_entry_of(unsigned long address);
bool bulkhead_is_executable(unsigned long address);
bool bulkhead_is_generated(unsigned long address);

/* The policy knows all code that is made at run time as BPF's interpreter. @module is the one at @address, if any. */
static inline unsigned long bulkhead_known_as(const struct bulkhead_module *module, unsigned long address)
{
	return !module && bulkhead_is_generated(address) ? bulkhead_root.interpreter : address;
}

/* For the monitor, with the tables' lock held. */
long bulkhead_admit_code(unsigned long start, size_t size);
long bulkhead_admit_generated(unsigned long start, size_t size);
void bulkhead_write_code(unsigned long address, const u8 *bytes, size_t size);
unsigned long bulkhead_word_of_code(unsigned long address);

#endif /* _BULKHEAD_MEMORY_CODE_H */
