// SPDX-License-Identifier: GPL-2.0
/* Per-CPU memory under a key: whole pages from Linux's allocator, handed out in small units. */

#include <linux/bitmap.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "client/percpu.h"
#include "client/retag.h"
#include "client/shadow.h"
#include "state/keys.h"

/* A region for one large allocation has larger units. */
#define UNITS	512

struct region {
	struct list_head node;
	void __percpu *base;
	size_t size;
	u32 tag;
	/* The units in use, and the last unit of each allocation. */
	DECLARE_BITMAP(used, UNITS);
	DECLARE_BITMAP(last, UNITS);
};

static LIST_HEAD(regions);
static DEFINE_RAW_SPINLOCK(regions_lock);

static void __percpu *take(struct region *region, size_t size, size_t align)
{
	size_t unit = region->size / UNITS, count = DIV_ROUND_UP(size, unit);
	unsigned long first = bitmap_find_next_zero_area(region->used, UNITS, 0, count,
							 DIV_ROUND_UP(align, unit) - 1);

	if (first >= UNITS)
		return NULL;
	bitmap_set(region->used, first, count);
	__set_bit(first + count - 1, region->last);
	return region->base + first * unit;
}

static void __percpu *take_from_new(u32 tag, size_t size, size_t align, gfp_t flags)
{
	struct region *new = kzalloc(sizeof(*new), flags | __GFP_NOWARN);
	void __percpu *memory;
	unsigned long state;

	if (!new)
		return NULL;
	new->tag = tag;
	new->size = roundup_pow_of_two(PAGE_ALIGN(size));
	new->base = __alloc_percpu_gfp(new->size, PAGE_SIZE, flags | __GFP_NOWARN);
	if (!new->base) {
		kfree(new);
		return NULL;
	}
	memory = take(new, size, align);
	raw_spin_lock_irqsave(&regions_lock, state);
	list_add(&new->node, &regions);
	if (bulkhead_tag_in_force(tag))
		bulkhead_retag_percpu(new->base, new->size, tag);
	raw_spin_unlock_irqrestore(&regions_lock, state);
	return memory;
}

/* The memory is not cleared. */
void __percpu *bulkhead_percpu_alloc(u32 tag, size_t size, size_t align, gfp_t flags)
{
	void __percpu *memory = NULL;
	struct region *region;
	unsigned long state;

	if (!size || size > PCPU_MIN_UNIT_SIZE || !is_power_of_2(align) || align > PAGE_SIZE)
		return NULL;
	raw_spin_lock_irqsave(&regions_lock, state);
	list_for_each_entry(region, &regions, node) {
		memory = region->tag == tag ? take(region, size, align) : NULL;
		if (memory)
			break;
	}
	raw_spin_unlock_irqrestore(&regions_lock, state);
	return memory ?: take_from_new(tag, size, align, flags);
}

void bulkhead_percpu_clear(void __percpu *memory, size_t size)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		memset(per_cpu_ptr(memory, cpu), 0, size);
}

static struct region *region_at(void __percpu *memory)
{
	struct region *region;

	list_for_each_entry(region, &regions, node)
		if ((size_t)(memory - region->base) < region->size)
			return region;
	return NULL;
}

/* Returns true if the memory was from a pool, and has gone back to it. */
bool bulkhead_free_percpu(void __percpu *memory)
{
	struct region *region;
	unsigned long state, first, last;
	bool is_empty = false;

	bulkhead_free_range((void __force *)memory);
	raw_spin_lock_irqsave(&regions_lock, state);
	region = region_at(memory);
	if (region) {
		first = (memory - region->base) / (region->size / UNITS);
		last = min(find_next_bit(region->last, UNITS, first), UNITS - 1UL);
		bitmap_clear(region->used, first, last - first + 1);
		__clear_bit(last, region->last);
		is_empty = bitmap_empty(region->used, UNITS);
		if (is_empty)
			list_del(&region->node);
	}
	raw_spin_unlock_irqrestore(&regions_lock, state);
	if (is_empty) {
		if (bulkhead_tag_in_force(region->tag))
			bulkhead_retag_percpu(region->base, region->size, BULKHEAD_KEY_CORE);
		free_percpu(region->base);
		kfree(region);
	}
	return region;
}

/* Keys what the core allocated before the policy was loaded. */
void bulkhead_key_percpu_pools(void)
{
	struct region *region;
	unsigned long state;

	raw_spin_lock_irqsave(&regions_lock, state);
	list_for_each_entry(region, &regions, node)
		bulkhead_retag_percpu(region->base, region->size,
				      bulkhead_tag_in_force(region->tag));
	raw_spin_unlock_irqrestore(&regions_lock, state);
}
