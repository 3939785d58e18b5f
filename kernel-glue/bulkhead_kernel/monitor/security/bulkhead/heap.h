/* SPDX-License-Identifier: GPL-2.0 */
/* The modules' own heaps: slabs under a module's key. */

#ifndef _BULKHEAD_HEAP_H
#define _BULKHEAD_HEAP_H

#include "labels.h"

/* The gate pass calls this in place of an allocator, with that allocator's arguments. */
void *bulkhead_alloc(const struct bulkhead_site_label *site, long a0, long a1, long a2, long a3);
struct bulkhead_block bulkhead_allocate(const struct bulkhead_site_label *site, long a0, long a1,
					long a2, long a3);

static inline bool bulkhead_is_site_of(u32 compartment, unsigned long site)
{
	return bulkhead_site_owner((void *)site) == compartment;
}

int bulkhead_create_heap(u32 key);
bool bulkhead_find_in_heap(unsigned long address, struct bulkhead_instance *found);
bool bulkhead_is_heap_keeping(unsigned long address, size_t size);

#endif /* _BULKHEAD_HEAP_H */
