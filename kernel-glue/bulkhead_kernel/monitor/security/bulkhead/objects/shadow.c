// SPDX-License-Identifier: GPL-2.0
/*
 * Which call of an allocator made each live object outside the modules' heaps. It is kept from boot
 * on, since objects outlive the loading of a policy.
 *
 * This is the core's own memory. A core that forged a label would only let modules write what it
 * can write itself. An object whose label could not be stored has none, and no module may write it.
 */

#include <linux/mm.h>
#include <linux/rbtree_latch.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "objects/shadow.h"

#define GFP_LABEL	(GFP_NOWAIT | __GFP_HIGH | __GFP_ZERO | __GFP_NOWARN)
#define LEVELS		DIV_ROUND_UP(52 - PAGE_SHIFT, LEVEL_BITS)

/*
 * A radix tree from a slab's first page frame to an array with a label for each of its objects.
 * An xarray would not do, because allocating its nodes leads back here. A label is the low half of
 * a site's address, since the kernel and its modules lie in the top 2 GiB.
 */
static void *slabs;
/* A shorter way for the first 512 GiB, with a node for each GiB. */
void *bulkhead_low_slabs[BIT(LEVEL_BITS)];

static void *follow(void **slot, size_t size, bool create)
{
	void *new;

	if (slot && create && !READ_ONCE(*slot)) {
		new = kmalloc(size, GFP_LABEL);
		if (cmpxchg(slot, NULL, new))
			kfree(new);
	}
	return slot ? READ_ONCE(*slot) : NULL;
}

void **bulkhead_slab_slot(const struct slab *slab, bool create)
{
	unsigned long frame = page_to_pfn(slab_page(slab)), gib = frame >> 2 * LEVEL_BITS;
	bool is_low = gib < ARRAY_SIZE(bulkhead_low_slabs);
	void **slot = is_low ? &bulkhead_low_slabs[gib] : &slabs;
	int level;

	for (level = is_low ? 1 : LEVELS - 1; slot && level >= 0; level--) {
		slot = follow(slot, sizeof(*slot) << LEVEL_BITS, create);
		if (slot)
			slot += (frame >> level * LEVEL_BITS) % BIT(LEVEL_BITS);
	}
	return slot;
}

s32 *bulkhead_place_label(const struct slab *slab, const void *address, bool create)
{
	s32 *labels = follow(bulkhead_slab_slot(slab, create), slab->objects * sizeof(*labels), create);
	unsigned int index = __obj_to_index(slab->slab_cache, slab_address(slab), (void *)address);

	return labels && index < slab->objects ? &labels[index] : NULL;
}

/* An allocation that is not in a slab: per-CPU, vmalloc or whole pages. */
struct labelled_range {
	struct latch_tree_node node;
	struct rcu_head rcu;
	unsigned long start;
	size_t size, header;
	const struct bulkhead_site_label *site;
};

/* The monitor reads the tree with interrupts off and no lock, as the faulting code may hold it. */
static struct latch_tree_root ranges;
static DEFINE_RAW_SPINLOCK(ranges_lock);

static struct labelled_range *to_range(struct latch_tree_node *node)
{
	return container_of(node, struct labelled_range, node);
}

static bool range_less(struct latch_tree_node *first, struct latch_tree_node *second)
{
	return to_range(first)->start < to_range(second)->start;
}

static int range_compare(void *key, struct latch_tree_node *node)
{
	unsigned long address = (unsigned long)key;

	if (address < to_range(node)->start)
		return -1;
	return address - to_range(node)->start >= to_range(node)->size;
}

static const struct latch_tree_ops range_ops = { .less = range_less, .comp = range_compare };

static struct labelled_range *find_range(const void *address)
{
	struct latch_tree_node *node = latch_tree_find((void *)address, &ranges, &range_ops);

	return node ? to_range(node) : NULL;
}

void bulkhead_free_range(const void *start)
{
	struct labelled_range *range;
	unsigned long flags;

	raw_spin_lock_irqsave(&ranges_lock, flags);
	range = find_range(start);
	if (range)
		latch_tree_erase(&range->node, &ranges, &range_ops);
	raw_spin_unlock_irqrestore(&ranges_lock, flags);
	if (range)
		kfree_rcu(range, rcu);
}

void bulkhead_label_range(void *start, const struct bulkhead_site_label *site, size_t size)
{
	struct labelled_range *new = size ? kmalloc(sizeof(*new), GFP_LABEL) : NULL, *known;
	unsigned long flags;

	raw_spin_lock_irqsave(&ranges_lock, flags);
	known = find_range(start);
	/* One allocator may wrap another. The outer call comes last, and is the site. */
	if (known) {
		WRITE_ONCE(known->site, site);
		WRITE_ONCE(known->header, (unsigned long)start - known->start);
	} else if (new) {
		*new = (struct labelled_range){
			.start = (unsigned long)start, .size = size, .site = site
		};
		latch_tree_insert(&new->node, &ranges, &range_ops);
		new = NULL;
	}
	raw_spin_unlock_irqrestore(&ranges_lock, flags);
	kfree(new);
}

bool bulkhead_find_allocation(unsigned long address, struct bulkhead_instance *found)
{
	void *pointer = (void *)address;
	const struct slab *slab = bulkhead_is_direct(pointer) ? virt_to_slab(pointer) : NULL;
	const struct labelled_range *range = slab ? NULL : find_range(pointer);
	const s32 *slot = slab ? bulkhead_label_of(slab, pointer) : NULL;
	long label = slot ? READ_ONCE(*slot) : 0;
	size_t header;

	if (range && bulkhead_describe_site(READ_ONCE(range->site), found)) {
		found->start = range->start;
		found->size = range->size;
		header = READ_ONCE(range->header);
	} else if (label && bulkhead_describe_site((void *)(label & ~HEADER_MASK), found)) {
		found->start = (unsigned long)nearest_obj(slab->slab_cache, slab, pointer);
		found->size = slab->slab_cache->object_size;
		header = (label & HEADER_MASK) * sizeof(long);
	} else {
		return false;
	}
	/* An address in the header is then past the object, to every comparison. */
	found->start += header;
	found->size -= header;
	found->has_header = header;
	return true;
}

/* All other CPUs stand still. */
void bulkhead_visit_ranges(void (*visit)(unsigned long start))
{
	struct rb_node *node;

	for (node = rb_first(&ranges.tree[0]); node; node = rb_next(node))
		visit(to_range(__lt_from_rb(node, 0))->start);
}
