// SPDX-License-Identifier: GPL-2.0
/*
 * Slabs under a key. They are SLUB's, so that kfree() takes their objects like any others.
 *
 * Each tag has a heap, with a cache for each power of two. In a module's heap, an object's label is
 * the last word of its slot. It is 0 while the slot is free, and only then may the core write the
 * slot, as SLUB does for its free lists.
 *
 * One of Linux's own caches gets a class's key if every site that has allocated from it is in that
 * class.
 */

#include <linux/mm.h>
#include <linux/slab.h>

#include "objects/heap.h"
#include "objects/shadow.h"
#include "state/keys.h"
#include "state/modules.h"

static const void **find_label(unsigned long address, void **slot)
{
	struct slab *slab = bulkhead_slab_at(address);

	if (!slab || !(cache_state(slab->slab_cache) & HAS_LABELS))
		return NULL;
	*slot = nearest_obj(slab->slab_cache, slab, (void *)address);
	return bulkhead_label_in(*slot, slab->slab_cache->object_size);
}

bool bulkhead_find_in_heap(unsigned long address, struct bulkhead_instance *found)
{
	void *slot;
	const void **label = find_label(address, &slot);

	if (!label || !bulkhead_describe_site(READ_ONCE(*label), found))
		return false;
	found->start = (unsigned long)slot;
	found->size = (void *)label - slot;
	/* A module writes its labels itself, so none counts that names another's site. */
	return bulkhead_tag_of(PHYS_PFN(__pa(address))) == BULKHEAD_TAG_OF(found->owner);
}

/* For the monitor: the object is about to be freed, which may include wiping it. */
void bulkhead_vacate_slot(unsigned long address)
{
	void *slot;
	const void **label = find_label(address, &slot);

	if (label)
		WRITE_ONCE(*label, NULL);
}

/* Says whether a store is one that a slab needs: a constructor's, or the core's to free a slot. */
bool bulkhead_is_heap_keeping(u32 source, unsigned long address, size_t size)
{
	const struct slab *slab = bulkhead_slab_at(address);
	const struct bulkhead_module *module;
	struct bulkhead_instance unused;
	const void **label;
	void *slot;

	if (!slab)
		return false;
	slot = nearest_obj(slab->slab_cache, slab, (void *)address);
	if (address - (unsigned long)slot >= slab->slab_cache->object_size ||
	    size > (unsigned long)slot + slab->slab_cache->object_size - address)
		return false;
	if (source == BULKHEAD_CORE) {
		label = find_label(address, &slot);
		return label && (address == (unsigned long)label || !READ_ONCE(*label));
	}
	module = bulkhead_module_at((unsigned long)slab->slab_cache->ctor);
	return module && module->compartment == source &&
	       !bulkhead_find_allocation(address, &unused);
}
