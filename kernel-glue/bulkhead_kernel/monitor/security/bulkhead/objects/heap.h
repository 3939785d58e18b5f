/* SPDX-License-Identifier: GPL-2.0 */
/* Slabs under a module's or a class's key. */

#ifndef _BULKHEAD_OBJECTS_HEAP_H
#define _BULKHEAD_OBJECTS_HEAP_H

#include <linux/mm.h>
#include <linux/slab.h>

#include "../../../mm/slab.h"
#include "linux/port.h"
#include "objects/frames.h"
#include "objects/labels.h"
#include "state/keys.h"

/* A cache has these in a byte of its flags that Linux leaves unused. */
#define KEY_MASK	0x0f
#define HAS_LABELS	0x10
#define UNSHARED	0x20
#define STATE_MASK	(KEY_MASK | HAS_LABELS | UNSHARED)

static inline u32 cache_state(const struct kmem_cache *cache)
{
	return (__force u32)READ_ONCE(cache->flags) >> BULKHEAD_SLAB_SHIFT & STATE_MASK;
}

static inline u32 bulkhead_class_of_cache(const struct kmem_cache *cache)
{
	u32 state = cache_state(cache);

	return state & HAS_LABELS ? 0 : bulkhead_tag_in_force(state & KEY_MASK);
}

static inline struct slab *bulkhead_slab_at(unsigned long address)
{
	return bulkhead_is_direct((void *)address) ? virt_to_slab((void *)address) : NULL;
}

/* Says whether some bytes lie in the slot that holds @anchor. */
static inline bool bulkhead_is_in_slot(const struct slab *slab, void *anchor, const void *start, size_t size)
{
	size_t offset = start - nearest_obj(slab->slab_cache, slab, anchor);

	return offset < slab->slab_cache->size && size <= slab->slab_cache->size - offset;
}

bool bulkhead_find_in_heap(unsigned long address, struct bulkhead_instance *found);
void bulkhead_vacate_slot(unsigned long address);
bool bulkhead_is_heap_keeping(u32 source, unsigned long address, size_t size);

/* An object of a module's heap has its label in the last word of its slot. */
static inline const void **bulkhead_label_in(void *slot, size_t size)
{
	return slot + size - sizeof(void *);
}

#endif /* _BULKHEAD_OBJECTS_HEAP_H */
