// SPDX-License-Identifier: GPL-2.0
/* Makes the heaps, allocates from them, and gives slabs their keys. */

#include <linux/bulkhead_slab.h>
#include <linux/xarray.h>

#include "client/heap.h"
#include "client/retag.h"
#include "client/shadow.h"
#include "entry/services.h"
#include "state/log.h"

#define MAX_SHIFT	17
#define LABEL_SIZE	sizeof(void *)

#define NAME_START	"bulkhead"

struct heap {
	struct kmem_cache *caches[MAX_SHIFT + 1];
};

/* By tag. Each is added whole, while booting or under bulkhead_mutex, and stays. */
static DEFINE_XARRAY(heaps);
/* Those of the classes again, since each packet comes from one. */
static const struct heap *shared_heaps[BULKHEAD_KEYS] __read_mostly;

/* A cache has room for a class's key, and only its name for a module's tag. */
static u32 tag_of(const struct kmem_cache *cache)
{
	const char *digit = cache->name + strlen(NAME_START);
	u32 tag = 0;

	while (*digit != '-')
		tag = 10 * tag + *digit++ - '0';
	return tag;
}

int bulkhead_create_heap(u32 tag)
{
	struct kmem_cache *cache = NULL;
	unsigned int shift;
	struct heap *heap;
	char name[32];

	if (xa_load(&heaps, tag))
		return 0;
	heap = kzalloc(sizeof(*heap), GFP_KERNEL);
	for (shift = BULKHEAD_MIN_SHIFT; heap && shift <= MAX_SHIFT; shift++) {
		snprintf(name, sizeof(name), NAME_START "%u-%lu", tag, BIT(shift));
		cache = kmem_cache_create_usercopy(name, BIT(shift), min(BIT(shift), PAGE_SIZE), 0,
						   0, BIT(shift), NULL);
		if (!cache)
			break;
		cache->flags |= (__force slab_flags_t)((tag < BULKHEAD_KEYS ? tag : HAS_LABELS) <<
						       BULKHEAD_SLAB_SHIFT);
		heap->caches[shift] = cache;
	}
	if (cache && !xa_insert(&heaps, tag, heap, GFP_KERNEL)) {
		if (tag < BULKHEAD_KEYS)
			shared_heaps[tag] = heap;
		return 0;
	}
	for (shift = BULKHEAD_MIN_SHIFT; heap && shift <= MAX_SHIFT; shift++)
		kmem_cache_destroy(heap->caches[shift]);
	kfree(heap);
	return -ENOMEM;
}

void bulkhead_shrink_heap(u32 tag)
{
	const struct heap *heap = xa_load(&heaps, tag);
	unsigned int shift;

	for (shift = BULKHEAD_MIN_SHIFT; heap && shift <= MAX_SHIFT; shift++)
		kmem_cache_shrink(heap->caches[shift]);
}

/* The core cannot write a module's slot, so that comes back with its size, to be cleared. */
struct bulkhead_block bulkhead_heap_alloc(u32 tag, size_t size, gfp_t flags)
{
	size_t label = tag < BULKHEAD_KEYS ? 0 : LABEL_SIZE;
	const struct heap *heap = label ? xa_load(&heaps, tag) : shared_heaps[tag];
	struct bulkhead_block block = {};
	u32 shift;

	if (!heap || !size || size > BIT(MAX_SHIFT) - label || flags & GFP_ZONEMASK)
		return block;
	shift = max(order_base_2(size + label), BULKHEAD_MIN_SHIFT);
	block.memory = kmem_cache_alloc(heap->caches[shift], label ? flags & ~__GFP_ZERO : flags);
	block.uncleared = block.memory && label ? BIT(shift) : 0;
	return block;
}

/* A site in the class with @key, or for 0 in none, has just taken an object from @slab. */
void bulkhead_claim_cache(struct slab *slab, u32 key)
{
	struct kmem_cache *cache = slab->slab_cache;
	u8 *flags = (u8 *)&cache->flags + BULKHEAD_SLAB_SHIFT / BITS_PER_BYTE;
	u8 old = READ_ONCE(*flags), state;

	if (cache->flags & SLAB_KMALLOC || old & HAS_LABELS)
		return;
	do {
		state = old & STATE_MASK;
		state = key && (!state || state == key) ? key : UNSHARED;
	} while (state != (old & STATE_MASK) &&
		 !try_cmpxchg(flags, &old, (old & ~STATE_MASK) | state));
	key = bulkhead_class_of_cache(cache);
	if (bulkhead_tag_of(page_to_pfn(slab_page(slab))) != key)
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

	if (!(cache_state(cache) & HAS_LABELS))
		return;
	for (i = 0; i < slab->objects; i++, slot += cache->size)
		*bulkhead_label_in(slot, cache->object_size) = NULL;
	bulkhead_retag(slab_address(slab), slab_size(slab), tag_of(cache));
}

size_t bulkhead_label_bytes(const struct kmem_cache *cache)
{
	return cache_state(cache) & HAS_LABELS ? LABEL_SIZE : 0;
}

void bulkhead_free_object(struct kmem_cache *cache, void *object)
{
	const void **own = bulkhead_label_in(object, cache->object_size);
	struct page *page = pfn_to_page(PFN_DOWN((unsigned long)object - PAGE_OFFSET));
	s32 *label;

	if (unlikely(cache_state(cache) & HAS_LABELS)) {
		if (READ_ONCE(*own))
			WRITE_ONCE(*own, NULL);
		return;
	}
	label = bulkhead_label_of((struct slab *)page_folio(page), object);
	if (label)
		WRITE_ONCE(*label, 0);
}

/* SLUB chains a batch's objects together before it frees any. */
void bulkhead_free_objects(size_t count, void **objects)
{
	struct slab *slab;

	while (count--) {
		slab = bulkhead_slab_at((unsigned long)objects[count]);
		if (slab && cache_state(slab->slab_cache) & HAS_LABELS)
			bulkhead_free_object(slab->slab_cache, objects[count]);
	}
}

/* Says whether a free object of a slab that has a key leads to something outside it. */
bool bulkhead_leaves_slab(const struct kmem_cache *cache, void *object, void *next)
{
	const struct slab *slab;

	if (!(cache_state(cache) & (KEY_MASK | HAS_LABELS)) || !next ||
	    (PFN_DOWN((long)object) == PFN_DOWN((long)next) &&
	     offset_in_page(next) + cache->object_size <= PAGE_SIZE))
		return false;
	slab = virt_to_slab(object);
	return slab && READ_ONCE(bulkhead_root.active) &&
	       (size_t)(next - slab_address(slab)) > slab_size(slab) - cache->object_size;
}

/* Returns what SLUB is to go on with. The rest of a forged list is lost. */
void *bulkhead_refuse_free_pointer(const struct kmem_cache *cache, void *next)
{
	const struct bulkhead_event event = {
		.kind = "allocator",
		.compartment = BULKHEAD_CORE,
		.ip = _RET_IP_,
		.object = "a free list",
		.type = cache->name,
		.rule = "a free pointer stays in its slab",
	};

	return bulkhead_service(BULKHEAD_LOG_REFUSAL, &event) ? NULL : next;
}
