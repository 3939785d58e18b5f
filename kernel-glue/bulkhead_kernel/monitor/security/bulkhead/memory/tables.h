/* SPDX-License-Identifier: GPL-2.0 */
/* The monitor's side of changing page tables. */

#ifndef _BULKHEAD_MEMORY_TABLES_H
#define _BULKHEAD_MEMORY_TABLES_H

#include "linux/port.h"
#include "state/ledger.h"

#define BULKHEAD_BATCH	256

/* The entry becomes `old & keep | set`. */
struct bulkhead_change {
	phys_addr_t place;
	u64 keep, set;
};

static __always_inline u64 bulkhead_changed(u64 old, u64 keep, u64 set)
{
	return keep == ~_PAGE_RW ? bulkhead_write_protected(old) | set : (old & keep) | set;
}

bool bulkhead_change_entries(const struct bulkhead_change *next, u32 count, u64 *last);
bool bulkhead_adopt_table(unsigned long frame, u32 kind);
long bulkhead_release_table(unsigned long frame);
void bulkhead_lock_table(struct bulkhead_page *page);

static inline void bulkhead_unlock_table(struct bulkhead_page *page)
{
	/* Pairs with the exchange in bulkhead_lock_table(). */
	smp_store_release(&page->is_locked, false);
}

#endif /* _BULKHEAD_MEMORY_TABLES_H */
