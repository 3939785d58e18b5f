// SPDX-License-Identifier: GPL-2.0
/*
 * Slabs under a key. They are SLUB's, so that kfree() takes their objects like any others.
 *
 * Each key has a heap, with a cache for each power of two. In a module's heap, an object's label is
 * the last word of its slot. It is 0 while the slot is free, and only then may the core write the
 * slot, as SLUB does for its free lists.
 *
 * One of Linux's own caches gets a class's key if every site that has allocated from it is in that
 * class.
 */

#include <linux/mm.h>
#include <linux/slab.h>

#include "../../mm/slab.h"
#include "frames.h"
#include "heap.h"
#include "keys.h"
#include "module.h"
#include "shadow.h"

/* In a smaller slot, SLUB's free pointer would be the label. */
#define MIN_SHIFT	5
#define MAX_SHIFT	17
#define LABEL_SIZE	sizeof(void *)

/* Linux 6.1 leaves the low byte of a cache's flags unused. */
#define KEY_MASK	0x0f
#define HAS_LABELS	0x10
#define UNSHARED	0x20
#define STATE_MASK	(KEY_MASK | HAS_LABELS | UNSHARED)

/* Set once each, while booting or under bulkhead_mutex. */
static struct kmem_cache *caches[BULKHEAD_KEYS][MAX_SHIFT + 1];

static u32 state_of(const struct kmem_cache *cache)
{
	return (__force u32)READ_ONCE(cache->flags) & STATE_MASK;
}

int bulkhead_create_heap(u32 key, bool is_class)
{
	struct kmem_cache *cache;
	unsigned int shift;
	char name[32];

	for (shift = MIN_SHIFT; shift <= MAX_SHIFT; shift++) {
		if (caches[key][shift])
			continue;
		snprintf(name, sizeof(name), "bulkhead%u-%lu", key, BIT(shift));
		cache = kmem_cache_create_usercopy(name, BIT(shift), min(BIT(shift), PAGE_SIZE), 0,
						   0, BIT(shift), NULL);
		if (!cache)
			return -ENOMEM;
		cache->flags |= (__force slab_flags_t)(key | (is_class ? 0 : HAS_LABELS));
		/* Pairs with the load in bulkhead_heap_alloc(). */
		smp_store_release(&caches[key][shift], cache);
	}
	return 0;
}

void bulkhead_shrink_heap(u32 key)
{
	unsigned int shift;

	for (shift = MIN_SHIFT; shift <= MAX_SHIFT; shift++)
		if (caches[key][shift])
			kmem_cache_shrink(caches[key][shift]);
}

/* The core cannot write a module's slot, so that comes back with its size, to be cleared. */
struct bulkhead_block bulkhead_heap_alloc(u32 key, size_t size, gfp_t flags)
{
	/* Pairs with the store in bulkhead_create_heap(). The largest is made last. */
	const struct kmem_cache *last = smp_load_acquire(&caches[key][MAX_SHIFT]);
	size_t label = last && state_of(last) & HAS_LABELS ? LABEL_SIZE : 0;
	struct bulkhead_block block = {};
	u32 shift;

	if (!last || !size || size > BIT(MAX_SHIFT) - label || flags & GFP_ZONEMASK)
		return block;
	shift = max(order_base_2(size + label), MIN_SHIFT);
	block.memory = kmem_cache_alloc(caches[key][shift], label ? flags & ~__GFP_ZERO : flags);
	block.uncleared = block.memory && label ? BIT(shift) : 0;
	return block;
}

u32 bulkhead_class_of_cache(const struct kmem_cache *cache)
{
	u32 state = state_of(cache);

	return state & HAS_LABELS ? 0 : bulkhead_key_in_force(state & KEY_MASK);
}

/* A site in the class with @key, or for 0 in none, has just taken an object from @slab. */
void bulkhead_claim_cache(struct slab *slab, u32 key)
{
	const struct bulkhead_frame *frame = bulkhead_frame(page_to_pfn(slab_page(slab)));
	struct kmem_cache *cache = slab->slab_cache;
	u32 *flags = (__force u32 *)&cache->flags, old = READ_ONCE(*flags), state;

	if (old & ((__force u32)SLAB_KMALLOC | HAS_LABELS))
		return;
	do {
		state = old & STATE_MASK;
		state = key && (!state || state == key) ? key : UNSHARED;
	} while (state != (old & STATE_MASK) &&
		 !try_cmpxchg(flags, &old, (old & ~STATE_MASK) | state));
	key = bulkhead_class_of_cache(cache);
	if (frame && frame->key != key)
		bulkhead_retag(slab_address(slab), slab_size(slab), key);
}

/* A class's slab gets its key before a module's constructor writes it. */
void bulkhead_begin_slab(struct kmem_cache *cache, struct slab *slab)
{
	u32 key = bulkhead_class_of_cache(cache);

	if (key)
		bulkhead_retag(slab_address(slab), slab_size(slab), key);
}

/* A module's slab gets its key once the core has written the free list. */
void bulkhead_finish_slab(struct kmem_cache *cache, struct slab *slab)
{
	void *slot = fixup_red_left(cache, slab_address(slab));
	u32 i;

	if (!(state_of(cache) & HAS_LABELS))
		return;
	for (i = 0; i < slab->objects; i++, slot += cache->size)
		*bulkhead_label_in(slot, cache->object_size) = NULL;
	bulkhead_retag(slab_address(slab), slab_size(slab), state_of(cache) & KEY_MASK);
}

size_t bulkhead_label_bytes(const struct kmem_cache *cache)
{
	return state_of(cache) & HAS_LABELS ? LABEL_SIZE : 0;
}

void bulkhead_free_object(struct kmem_cache *cache, void *object)
{
	const void **label = bulkhead_label_in(object, cache->object_size);

	if (!(state_of(cache) & HAS_LABELS))
		bulkhead_unlabel_object(object);
	else if (READ_ONCE(*label))
		WRITE_ONCE(*label, NULL);
}

static struct slab *slab_at(unsigned long address)
{
	return bulkhead_is_direct((void *)address) ? virt_to_slab((void *)address) : NULL;
}

/* SLUB chains a batch's objects together before it frees any. */
void bulkhead_free_objects(size_t count, void **objects)
{
	struct slab *slab;

	while (count--) {
		slab = slab_at((unsigned long)objects[count]);
		if (slab && state_of(slab->slab_cache) & HAS_LABELS)
			bulkhead_free_object(slab->slab_cache, objects[count]);
	}
}

static const void **find_label(unsigned long address, void **slot)
{
	struct slab *slab = slab_at(address);

	if (!slab || !(state_of(slab->slab_cache) & HAS_LABELS))
		return NULL;
	*slot = nearest_obj(slab->slab_cache, slab, (void *)address);
	return bulkhead_label_in(*slot, slab->slab_cache->object_size);
}

bool bulkhead_find_in_heap(unsigned long address, struct bulkhead_instance *found)
{
	void *slot;
	const void **label = find_label(address, &slot);
	u32 key;

	if (!label || !bulkhead_describe_site(READ_ONCE(*label), found))
		return false;
	found->start = (unsigned long)slot;
	found->size = (void *)label - slot;
	/* A module writes its labels itself, so none counts that names another's site. */
	key = state_of(slab_at(address)->slab_cache) & KEY_MASK;
	return bulkhead_root.domains[found->owner].key == key;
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
	const struct slab *slab = slab_at(address);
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
