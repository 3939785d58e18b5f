/* SPDX-License-Identifier: GPL-2.0 */
/* Which call of an allocator made each live object under the core's key. */

#ifndef _BULKHEAD_OBJECTS_SHADOW_H
#define _BULKHEAD_OBJECTS_SHADOW_H

#include "objects/heap.h"

#define LEVEL_BITS	9
/* A site is aligned, so a label has room for the words of a header, such as devm_kmalloc() adds. */
#define HEADER_MASK	(__alignof__(struct bulkhead_site_label) - 1)

extern void *bulkhead_low_slabs[BIT(LEVEL_BITS)];

void **bulkhead_slab_slot(const struct slab *slab, bool create);
s32 *bulkhead_place_label(const struct slab *slab, const void *address, bool create);

/* Every allocation and every free comes this way. Returns NULL if the slab has no labels. */
static __always_inline s32 *bulkhead_label_of(const struct slab *slab, const void *address)
{
	unsigned long frame = page_to_pfn(slab_page(slab));
	unsigned int index;
	void **node;
	s32 *labels;

	if (unlikely(frame >> 3 * LEVEL_BITS))
		return bulkhead_place_label(slab, address, false);
	node = READ_ONCE(bulkhead_low_slabs[frame >> 2 * LEVEL_BITS]);
	if (!node)
		return NULL;
	node = READ_ONCE(node[(frame >> LEVEL_BITS) % BIT(LEVEL_BITS)]);
	if (!node)
		return NULL;
	labels = READ_ONCE(node[frame % BIT(LEVEL_BITS)]);
	if (!labels)
		return NULL;
	index = __obj_to_index(slab->slab_cache, pfn_to_kaddr(frame), (void *)address);
	return index < slab->objects ? &labels[index] : NULL;
}

void bulkhead_label_range(void *start, const struct bulkhead_site_label *site, size_t size);
void bulkhead_visit_ranges(void (*visit)(unsigned long start));
void bulkhead_free_range(const void *start);
bool bulkhead_find_allocation(unsigned long address, struct bulkhead_instance *found);

#endif /* _BULKHEAD_OBJECTS_SHADOW_H */
