/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for the pool of page tables, for their roots, and for batches of changes. */

#ifndef _LINUX_BULKHEAD_TABLES_H
#define _LINUX_BULKHEAD_TABLES_H

#include <linux/pgtable.h>

#ifdef CONFIG_BULKHEAD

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

#else

#define bulkhead_alloc_ptes()		NULL
#define bulkhead_alloc_table(mm, level)	NULL
#define bulkhead_alloc_root()		NULL
#define bulkhead_is_table(table)	false
#define bulkhead_add_root(root)		do { } while (0)
#define bulkhead_write_cr3(value)	write_cr3(value)
#define bulkhead_begin_batch()		do { } while (0)
#define bulkhead_end_batch()		do { } while (0)

#endif /* CONFIG_BULKHEAD */
#endif /* _LINUX_BULKHEAD_TABLES_H */
