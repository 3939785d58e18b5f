/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for the pool of page tables, for their roots, and for batches of changes. */

#ifndef _LINUX_BULKHEAD_TABLES_H
#define _LINUX_BULKHEAD_TABLES_H

#include <linux/pgtable.h>

/* These return NULL if the pool has none. Level 1 holds PTEs. */
struct page *bulkhead_alloc_ptes(void);
void *bulkhead_alloc_table(struct mm_struct *mm, unsigned int level);
pgd_t *bulkhead_alloc_root(void);

bool bulkhead_is_table(const void *table);
void bulkhead_add_root(pgd_t *root);
void bulkhead_write_cr3(unsigned long value);

void bulkhead_begin_batch(void);
void bulkhead_end_batch(void);

/* Only where this is included, since other users of the lazy mode drop their lock within it. */
#undef arch_enter_lazy_mmu_mode
#undef arch_leave_lazy_mmu_mode
#define arch_enter_lazy_mmu_mode()	bulkhead_begin_batch()
#define arch_leave_lazy_mmu_mode()	bulkhead_end_batch()

#endif /* _LINUX_BULKHEAD_TABLES_H */
