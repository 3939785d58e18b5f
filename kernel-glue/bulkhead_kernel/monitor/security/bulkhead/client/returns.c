// SPDX-License-Identifier: GPL-2.0
/*
 * The shadows of the core's stacks, which follow the arena. They are kept up from boot on, since a
 * task may be in the middle of a call when the policy comes. A shadow outlives its stack, and serves
 * the next one there, so most new tasks change no key.
 */

#include <linux/bulkhead_returns.h>
#include <linux/io.h>
#include <linux/vmalloc.h>

#include "client/retag.h"
#include "client/returns.h"
#include "state/keys.h"

#if BULKHEAD_GUARDS_MODULES
EXPORT_FROM_ASSEMBLY(bulkhead_keep_passed);
EXPORT_FROM_ASSEMBLY(bulkhead_keep_stacked);
EXPORT_FROM_ASSEMBLY(bulkhead_return_held);
EXPORT_FROM_ASSEMBLY(bulkhead_return_kept);

/* It has to come before any code runs on such a stack. */
static int note_arena(void)
{
	if (bulkhead_shadowed != bulkhead_arena_start())
		bulkhead_shadowed = bulkhead_arena_start();
	return 0;
}
early_initcall(note_arena);
#endif

#if BULKHEAD_GUARDS_CORE
static_assert(IRQ_STACK_SIZE == THREAD_SIZE);

/* So many shadows may be added without a search for a free one. */
#define GROWTH	64

static atomic_t nr_shadows;

static unsigned long stack_in(unsigned int slot)
{
	return bulkhead_arena_start() + BULKHEAD_ARENA_SIZE + (size_t)slot * STACK_SLOT_SIZE;
}

/* vmalloc() must not know of a shadow, or it would find no room between two. */
static int add_shadow(unsigned long start, int node)
{
	unsigned long address;
	struct page *page;

	if (bulkhead_frame_at(start) < 0)
		atomic_inc(&nr_shadows);
	for (address = start; address < start + THREAD_SIZE; address += PAGE_SIZE) {
		if (bulkhead_frame_at(address) >= 0)
			continue;
		page = alloc_pages_node(node, GFP_KERNEL | __GFP_ZERO, 0);
		if (!page)
			return -ENOMEM;
		if (vmap_page_range(address, address + PAGE_SIZE, page_to_phys(page), PAGE_KERNEL)) {
			__free_page(page);
			return -ENOMEM;
		}
	}
	/* A policy stops all CPUs as it loads, so either that sees the shadow or this sees the policy. */
	if (!READ_ONCE(bulkhead_root.active) ||
	    bulkhead_key_at(address - PAGE_SIZE) == BULKHEAD_KEY_MONITOR)
		return 0;
	return bulkhead_retag_surely((void *)start, THREAD_SIZE, BULKHEAD_KEY_MONITOR);
}

/* The first slot's shadow would lie in the arena. */
static void *alloc_within(unsigned int slots, gfp_t flags, int node)
{
	return __vmalloc_node_range(THREAD_SIZE, STACK_SLOT_SIZE, stack_in(1),
				    stack_in(min(slots + 1, STACK_SLOTS)), flags, PAGE_KERNEL, 0, node,
				    bulkhead_alloc_stack);
}

void *bulkhead_alloc_stack(gfp_t flags, int node)
{
	unsigned int shadowed = round_up(max(atomic_read(&nr_shadows), 1), GROWTH);
	void *stack;

	note_arena();
	/* vmalloc() takes back what was freed only when it finds no other room. */
	stack = alloc_within(shadowed, flags | __GFP_NOWARN, node) ?:
		alloc_within(STACK_SLOTS, flags, node);
	if (!stack || !add_shadow((unsigned long)stack - SHADOW_DISTANCE, node))
		return stack;
	vfree(stack);
	return NULL;
}

/* For those that are older than the policy. */
void bulkhead_key_shadows(void)
{
	unsigned long start;
	unsigned int slot;

	for (slot = 1; slot < STACK_SLOTS; slot++) {
		start = stack_in(slot) - SHADOW_DISTANCE;
		if (bulkhead_frame_at(start) >= 0 &&
		    bulkhead_retag_surely((void *)start, THREAD_SIZE, BULKHEAD_KEY_MONITOR))
			panic("bulkhead: cannot protect a shadow stack");
	}
}
#endif
