/* SPDX-License-Identifier: GPL-2.0 */
/* Slabs under a module's or a class's key. */

#ifndef _BULKHEAD_HEAP_H
#define _BULKHEAD_HEAP_H

#include "labels.h"

int bulkhead_create_heap(u32 tag);
void bulkhead_shrink_heap(u32 tag);
struct bulkhead_block bulkhead_heap_alloc(u32 tag, size_t size, gfp_t flags);
void bulkhead_claim_cache(struct slab *slab, u32 key);
u32 bulkhead_class_of_cache(const struct kmem_cache *cache);

bool bulkhead_find_in_heap(unsigned long address, struct bulkhead_instance *found);
void bulkhead_vacate_slot(unsigned long address);
bool bulkhead_is_heap_keeping(u32 source, unsigned long address, size_t size);

/* An object of a module's heap has its label in the last word of its slot. */
static inline const void **bulkhead_label_in(void *slot, size_t size)
{
	return slot + size - sizeof(void *);
}

#endif /* _BULKHEAD_HEAP_H */
