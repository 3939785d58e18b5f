// SPDX-License-Identifier: GPL-2.0
/*
 * The modules' own heaps: for each key, caches whose slabs have that key. They are SLUB's, so that
 * any compartment can still kfree() an object.
 *
 * An object's label is the last word of its slot, under the same key. It is 0 while the slot is
 * free, and only then may the core write the slot, as SLUB does for its free lists.
 */

#include <linux/irq_work.h>
#include <linux/llist.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "../../mm/slab.h"
#include "heap.h"
#include "keys.h"
#include "module.h"
#include "shadow.h"

/* In a smaller slot, SLUB's free pointer would be the label. */
#define MIN_SHIFT	5
#define MAX_SHIFT	17
#define LABEL_SIZE	sizeof(void *)
/* It keeps SLUB from merging a cache with another. */
#define HEAP_FLAG	SLAB_NOLEAKTRACE

/* Set once each, under bulkhead_mutex. */
static struct kmem_cache *caches[BULKHEAD_KEYS][MAX_SHIFT + 1];

int bulkhead_create_heap(u32 key)
{
	unsigned int shift;
	char name[32];

	for (shift = MIN_SHIFT; shift <= MAX_SHIFT; shift++) {
		snprintf(name, sizeof(name), "bulkhead%u-%lu", key, BIT(shift));
		caches[key][shift] = caches[key][shift] ?:
			kmem_cache_create(name, BIT(shift), min(BIT(shift), PAGE_SIZE), HEAP_FLAG,
					  NULL);
		if (!caches[key][shift])
			return -ENOMEM;
	}
	return 0;
}

/* Returns 0 unless the cache is part of a heap. */
static u32 cache_key(const struct kmem_cache *cache)
{
	u32 key, shift = order_base_2(cache->object_size);

	if (!(cache->flags & HEAP_FLAG) || shift > MAX_SHIFT)
		return 0;
	for (key = BULKHEAD_FIRST_KEY; key < BULKHEAD_KEYS; key++)
		if (caches[key][shift] == cache)
			return key;
	return 0;
}

static const void **label_in(void *slot, size_t size)
{
	return slot + size - LABEL_SIZE;
}

/* Runs as the core. The monitor has checked that the site is the caller's. */
struct bulkhead_block bulkhead_allocate(const struct bulkhead_site_label *site, long a0, long a1,
					long a2, long a3)
{
	const struct bulkhead_module *module = bulkhead_module_at((unsigned long)site);
	u32 key = module ? bulkhead_root.domains[module->compartment].key : 0;
	const long arguments[] = { a0, a1, a2, a3 };
	size_t size = site->size < 0 ? 0 : arguments[site->size];
	struct bulkhead_block block = {};

	if (key && site->keyed && size && size <= BIT(MAX_SHIFT) - LABEL_SIZE) {
		u32 shift = max(order_base_2(size + LABEL_SIZE), MIN_SHIFT);
		gfp_t flags = (__force gfp_t)arguments[site->flags];

		if (!(flags & GFP_ZONEMASK)) {
			block.memory = kmem_cache_alloc(caches[key][shift], flags & ~__GFP_ZERO);
			block.slot = block.memory ? BIT(shift) : 0;
			return block;
		}
	}
	block.memory = site->allocator(a0, a1, a2, a3);
	/* krealloc() may return what it was given, which must not become the module's that way. */
	if (block.memory != (void *)a0)
		bulkhead_label_object(block.memory, site, size);
	return block;
}

/* Runs with the module's rights, so that it can write the slot. */
void *bulkhead_alloc(const struct bulkhead_site_label *site, long a0, long a1, long a2, long a3)
{
	struct bulkhead_block block = bulkhead_allocate_gate(site, a0, a1, a2, a3);

	if (block.slot && !IS_ERR(block.memory)) {
		/* Labelled first, or the core could write it after it was cleared. */
		WRITE_ONCE(*label_in(block.memory, block.slot), site);
		memset(block.memory, 0, block.slot - LABEL_SIZE);
	}
	return block.memory;
}
EXPORT_SYMBOL(bulkhead_alloc);

void bulkhead_new_slab(struct kmem_cache *cache, struct slab *slab)
{
	void *slot = fixup_red_left(cache, slab_address(slab));
	u32 i, key = cache_key(cache);

	if (!key)
		return;
	for (i = 0; i < slab->objects; i++, slot += cache->size)
		*label_in(slot, cache->object_size) = NULL;
	bulkhead_set_key(slab_address(slab), slab_size(slab), key);
	bulkhead_flush_keys();
}

void bulkhead_free_object(struct kmem_cache *cache, void *object)
{
	if (cache_key(cache))
		WRITE_ONCE(*label_in(object, cache->object_size), NULL);
	else
		bulkhead_unlabel_object(object);
}

static LLIST_HEAD(retired);

/* A page goes back to the kernel only once no CPU can have the module's key for it. */
static void release_retired(struct work_struct *work)
{
	struct llist_node *node, *next, *all = llist_del_all(&retired);

	llist_for_each_safe(node, next, all) {
		struct page *page = container_of((struct list_head *)node, struct page, lru);

		bulkhead_set_key(page_address(page), page_size(page), BULKHEAD_KEY_CORE);
		bulkhead_flush_keys();
		__free_pages(page, compound_order(page));
	}
}

static DECLARE_WORK(release_work, release_retired);

static void wake_releaser(struct irq_work *work)
{
	schedule_work(&release_work);
}

static DEFINE_IRQ_WORK(slab_retired, wake_releaser);

/* Returns true if it has taken over the slab's pages. */
bool bulkhead_free_slab(struct kmem_cache *cache, struct slab *slab)
{
	bulkhead_unlabel_slab(slab);
	if (!cache_key(cache))
		return false;
	llist_add((struct llist_node *)&slab_page(slab)->lru, &retired);
	irq_work_queue(&slab_retired);
	return true;
}

static const void **find_label(unsigned long address, void **slot)
{
	struct slab *slab = virt_addr_valid(address) ? virt_to_slab((void *)address) : NULL;

	if (!slab || !cache_key(slab->slab_cache))
		return NULL;
	*slot = nearest_obj(slab->slab_cache, slab, (void *)address);
	return label_in(*slot, slab->slab_cache->object_size);
}

bool bulkhead_find_in_heap(unsigned long address, struct bulkhead_instance *found)
{
	void *slot;
	const void **label = find_label(address, &slot);

	if (!label)
		return false;
	*found = (struct bulkhead_instance){
		(unsigned long)slot, (void *)label - slot, .site = READ_ONCE(*label)
	};
	found->owner = bulkhead_site_owner(found->site);
	return found->owner != BULKHEAD_NONE;
}

/* Says whether a store is one that freeing an object needs: to its label, or to a free slot. */
bool bulkhead_is_heap_keeping(unsigned long address, size_t size)
{
	void *slot;
	const void **label = find_label(address, &slot);

	return label && size == sizeof(*label) && IS_ALIGNED(address, size) &&
	       (address == (unsigned long)label || !READ_ONCE(*label));
}
