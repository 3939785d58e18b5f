/* SPDX-License-Identifier: GPL-2.0 */
/* Which call of an allocator made each live object under the core's key. */

#ifndef _BULKHEAD_OBJECTS_SHADOW_H
#define _BULKHEAD_OBJECTS_SHADOW_H

#include "objects/heap.h"

#define LEVEL_BITS	9
/* A site is aligned, so a label has room for the words of a header, such as devm_kmalloc() adds. */
#define HEADER_MASK	(__alignof__(struct bulkhead_site_label) - 1)

extern void *bulkhead_low_slabs[BIT(LEVEL_BITS)];

void *bulkhead_add_node(void **slot, size_t size);
void **bulkhead_high_slot(unsigned long frame, bool create);

/* Every allocation and every free comes this way, so all that is not rare is inline. */
static __always_inline void *follow(void **slot, size_t size, bool create)
{
	if (!slot)
		return NULL;
	return READ_ONCE(*slot) ?: create ? bulkhead_add_node(slot, size) : NULL;
}

static __always_inline void **descend(void **slot, unsigned long frame, int level, bool create)
{
	void **node = follow(slot, sizeof(*node) << LEVEL_BITS, create);

	return node ? &node[frame >> level * LEVEL_BITS & GENMASK(LEVEL_BITS - 1, 0)] : NULL;
}

static __always_inline void **slab_slot(const struct slab *slab, bool create)
{
	unsigned long frame = page_to_pfn(slab_page(slab)), gib = frame >> 2 * LEVEL_BITS;
	void **slot = likely(gib < ARRAY_SIZE(bulkhead_low_slabs)) ? &bulkhead_low_slabs[gib] :
							     bulkhead_high_slot(frame, create);

	return descend(descend(slot, frame, 1, create), frame, 0, create);
}

static __always_inline s32 *label_of(const struct slab *slab, const void *address, bool create)
{
	s32 *labels = follow(slab_slot(slab, create), slab->objects * sizeof(*labels), create);
	unsigned int index = __obj_to_index(slab->slab_cache, slab_address(slab), (void *)address);

	return labels && index < slab->objects ? &labels[index] : NULL;
}

void bulkhead_label_range(void *start, const struct bulkhead_site_label *site, size_t size);
void bulkhead_visit_ranges(void (*visit)(unsigned long start));
void bulkhead_free_range(const void *start);
bool bulkhead_find_allocation(unsigned long address, struct bulkhead_instance *found);

#endif /* _BULKHEAD_OBJECTS_SHADOW_H */
