// SPDX-License-Identifier: GPL-2.0
/*
 * A gated function writes and frees with its own rights, so its caller could use it on memory that
 * is not the caller's. The policy says what each function does with each pointer.
 */

#include "entry/services.h"
#include "gates/arguments.h"
#include "objects/access.h"
#include "objects/heap.h"
#include "state/keys.h"
#include "state/lookup.h"

#define REGISTERS	6

static enum bulkhead_use use_of(u32 uses)
{
	return uses & (BIT(BULKHEAD_USE_BITS) - 1);
}

static bool is_monitors(u32 tag)
{
	return tag == BULKHEAD_KEY_MONITOR || tag == BULKHEAD_KEY_CODE;
}

/* Most pointers lead to a page with nothing protected, or to the caller's stack. */
static __always_inline bool passes_at_once(u16 slot, enum bulkhead_use use, unsigned long pointer,
					   unsigned long frame)
{
	if (frame >= bulkhead_root.nr_pages)
		return use < BULKHEAD_USE_RELEASES && bulkhead_is_on_stack(slot, pointer, 1);
	return use == BULKHEAD_USE_CHANGES && !READ_ONCE(bulkhead_frames[frame].holds_protected) &&
	       !is_monitors(READ_ONCE(bulkhead_root.pages[frame].tag));
}

/* Most others lead to what the caller could write itself. */
static bool passes_by_page(u16 slot, enum bulkhead_use use, unsigned long pointer)
{
	unsigned long frame;

	if (use >= BULKHEAD_USE_RELEASES)
		return false;
	if (bulkhead_is_on_stack(slot, pointer, 1))
		return true;
	frame = bulkhead_frame_of(pointer);
	return frame < bulkhead_root.nr_pages && (bulkhead_has_key(slot, bulkhead_tag_of(frame)) ||
						  passes_at_once(slot, use, pointer, frame));
}

static noinline bool may_pass(const struct bulkhead_passing *passing,
			      const struct bulkhead_function *callee, enum bulkhead_use use,
			      unsigned long pointer)
{
	struct bulkhead_event event = {
		.kind = use >= BULKHEAD_USE_RELEASES ? "free" : "argument",
		.compartment = bulkhead_passing_source(passing),
		.size = 1,
	};
	unsigned long flags;
	bool allowed;

	/* No module, and none of its labels, goes away meanwhile. */
	raw_local_irq_save(flags);
	if (use >= BULKHEAD_USE_RELEASES)
		allowed = bulkhead_may_free(pointer, &event);
	else
		allowed = (use == BULKHEAD_USE_WRITES ? bulkhead_may_hand : bulkhead_may_show)(pointer, &event);
	if (!allowed) {
		event.ip = bulkhead_passing_ip(passing);
		event.function = bulkhead_string(callee->name);
		allowed = !bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
	}
	raw_local_irq_restore(flags);
	return allowed;
}

static noinline long check_by_label(const struct bulkhead_passing *passing,
				    const struct bulkhead_function *callee)
{
	const unsigned long *arguments = passing->arguments;
	const struct slab *slab;
	unsigned long freed = 0;
	u32 n, uses = callee->uses;

	for (n = 0; uses && n < REGISTERS; n++, uses >>= BULKHEAD_USE_BITS) {
		enum bulkhead_use use = use_of(uses);
		unsigned long pointer = arguments[n];

		if (use == BULKHEAD_USE_NONE || pointer < PAGE_SIZE || IS_ERR_VALUE(pointer) ||
		    passes_by_page(passing->running, use, pointer))
			continue;
		/* kvfree_call_rcu() takes a member of the object, and then its offset or the object. */
		if (use == BULKHEAD_USE_RELEASES && n + 1 < REGISTERS &&
		    use_of(uses >> BULKHEAD_USE_BITS) == use) {
			if (arguments[n + 1] < PAGE_SIZE)
				pointer -= arguments[n + 1];
			else if (pointer - arguments[n + 1] < PAGE_SIZE)
				continue;
		}
		if (!may_pass(passing, callee, use, pointer))
			return -EPERM;
		if (use == BULKHEAD_USE_FREES)
			freed = pointer;
	}
	slab = freed ? bulkhead_slab_at(freed) : NULL;
	if (slab && cache_state(slab->slab_cache) & HAS_LABELS)
		bulkhead_service_for(BULKHEAD_VACATE_SLOT, freed);
	return 0;
}

/* Returns 0, or the caller's error. */
long bulkhead_check_pointers(const struct bulkhead_passing *passing,
			     const struct bulkhead_function *callee)
{
	u32 uses = callee->uses & (BIT(REGISTERS * BULKHEAD_USE_BITS) - 1);
	const unsigned long *argument = passing->arguments;

	for (; uses; uses >>= BULKHEAD_USE_BITS, argument++)
		if (use_of(uses) && *argument &&
		    !passes_at_once(passing->running, use_of(uses), *argument,
				    PFN_DOWN(*argument - PAGE_OFFSET)))
			return check_by_label(passing, callee);
	return 0;
}
