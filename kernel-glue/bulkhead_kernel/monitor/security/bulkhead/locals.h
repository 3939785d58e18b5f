/* SPDX-License-Identifier: GPL-2.0 */
/* Shared locals, which live in a pool under their class's key while their function runs. */

#ifndef _BULKHEAD_LOCALS_H
#define _BULKHEAD_LOCALS_H

#include "labels.h"

/* Its last word is the local's address on the stack, by which the monitor knows what it holds. */
#define BULKHEAD_SLOT_SIZE	256
/* The first of each CPU's slots has a bit for each of the others that is in use. */
#define BULKHEAD_CPU_SLOTS	128
#define BULKHEAD_POOL_SIZE	((size_t)nr_cpu_ids * BULKHEAD_CPU_SLOTS * BULKHEAD_SLOT_SIZE)

void *bulkhead_borrow_slot(const struct bulkhead_movable_label *label, void *local);
void bulkhead_return_slot(const struct bulkhead_movable_label *label, void *slot);
unsigned long bulkhead_home_of(unsigned long address);
void bulkhead_place_locals(const struct bulkhead_labels *labels, u32 compartment);

#endif /* _BULKHEAD_LOCALS_H */
