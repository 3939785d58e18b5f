/* SPDX-License-Identifier: GPL-2.0 */
/* Makes the heaps, and allocates from them. */

#ifndef _BULKHEAD_CLIENT_HEAP_H
#define _BULKHEAD_CLIENT_HEAP_H

#include "objects/heap.h"

/* In a smaller slot, SLUB's free pointer would be the label. */
#define BULKHEAD_MIN_SHIFT	5

/* An allocation, and how many bytes the module has to clear, since the core could not. */
struct bulkhead_block {
	void *memory;
	size_t uncleared;
};

int bulkhead_create_heap(u32 tag);
void bulkhead_shrink_heap(u32 tag);
struct bulkhead_block bulkhead_heap_alloc(u32 tag, size_t size, gfp_t flags);
void bulkhead_claim_cache(struct slab *slab, u32 key);

/* Says whether that would change nothing. @frame is one of the slab's. */
static __always_inline bool bulkhead_is_claimed(const struct slab *slab, unsigned long frame, u32 key)
{
	return cache_state(slab->slab_cache) == (key ?: UNSHARED) && bulkhead_tag_of(frame) == key;
}

#endif /* _BULKHEAD_CLIENT_HEAP_H */
