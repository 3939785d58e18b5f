// SPDX-License-Identifier: GPL-2.0
/*
 * A gated function writes and frees with its own rights, so its caller could use it on memory that
 * is not the caller's. The policy says what each function does with each pointer.
 */

#include <linux/bsearch.h>

#include "entry/services.h"
#include "gates/arguments.h"
#include "gates/recover.h"
#include "objects/access.h"
#include "objects/contents.h"
#include "objects/heap.h"
#include "objects/memos.h"
#include "objects/pointees.h"
#include "state/keys.h"
#include "state/lookup.h"

#define REGISTERS	6

static enum bulkhead_use use_of(u32 uses)
{
	return uses % BULKHEAD_USE_COUNTED;
}

/* The route has seen to it that the stack is there if an argument is. */
static unsigned long *argument_of(const struct bulkhead_passing *passing, u32 n)
{
	return n < REGISTERS ? &passing->arguments[n] : &passing->stack[n - REGISTERS];
}

static __always_inline bool is_only_changed(u32 uses)
{
	return uses % BIT(BULKHEAD_USE_BITS) == BULKHEAD_USE_CHANGES;
}

/*
 * Most pointers lead to what the caller could write itself. thunks.S has the same test. A module that
 * is called declares no types, so it may be shown what has any module's key, unless that is protected.
 */
static __always_inline bool passes_at_once(u16 slot, const struct bulkhead_function *callee, u32 uses,
					   unsigned long pointer)
{
	unsigned long frame = PFN_DOWN(pointer - PAGE_OFFSET);

	if (BULKHEAD_NEEDS_MORE(uses))
		return false;
	if (frame >= bulkhead_root.nr_pages)
		return bulkhead_is_on_stack(slot, pointer, 1);
	return bulkhead_has_key(slot, bulkhead_tag_of(frame)) ||
	       (callee->compartment != BULKHEAD_CORE && is_only_changed(uses) &&
		bulkhead_tag_of(frame) >= BULKHEAD_FIRST_KEY && !bulkhead_contents_of(frame));
}

static int compare_pointee(const void *key, const void *item)
{
	const struct bulkhead_pointee *wanted = key, *row = item;

	return wanted->function - row->function ?: wanted->argument - row->argument;
}

static const struct bulkhead_pointee *pointee_of(const struct bulkhead_function *callee, u32 n)
{
	const struct bulkhead_pointee wanted = { callee - bulkhead_root.policy.functions, n };

	return __inline_bsearch(&wanted, bulkhead_root.policy.pointees, bulkhead_root.policy.nr_pointees,
				sizeof(wanted), compare_pointee);
}

/* A length that is only a limit is lowered to what fits. */
static bool has_room(unsigned long pointer, unsigned long *length,
		     const struct bulkhead_pointee *pointee, bool has_key, struct bulkhead_event *event)
{
	size_t room;

	event->size = *length & GENMASK(BITS_PER_BYTE * min(pointee->length_bytes, 8U) - 1, 0);
	if (!event->size || (has_key && event->size <= PAGE_SIZE - offset_in_page(pointer)))
		return true;
	room = bulkhead_room_at(pointer, event);
	if (room && room < event->size && pointee->is_limit &&
	    bulkhead_is_enforced(event->compartment))
		*length = room;
	return room == event->size || (room && pointee->is_limit);
}

static __always_inline struct bulkhead_memo memo_of(const struct bulkhead_passing *passing,
						    const struct bulkhead_function *callee, u32 n)
{
	return bulkhead_memo_of(*argument_of(passing, n),
				(u32)((unsigned long)callee + n) | (u64)(passing->running >> 16) << 32);
}

static __always_inline bool has_passed(const struct bulkhead_passing *passing,
				       const struct bulkhead_function *callee, u32 n, u32 uses)
{
	unsigned long flags, pointer = *argument_of(passing, n);
	struct bulkhead_memo memo;
	bool is_known;

	if (BULKHEAD_NEEDS_MORE(uses))
		return false;
	/* Stores to another's stack are mediated. */
	if (is_only_changed(uses) &&
	    (bulkhead_stack_at(pointer) || (callee->compartment != BULKHEAD_CORE &&
					    (pointer - current_stack_pointer < PAGE_SIZE || bulkhead_holds_frames(pointer)))))
		return true;
	raw_local_irq_save(flags);
	memo = memo_of(passing, callee, n);
	is_known = bulkhead_recalls(&memo);
	raw_local_irq_restore(flags);
	return is_known;
}

static bool may_write(const struct bulkhead_passing *passing, const struct bulkhead_function *callee,
		      u32 n, struct bulkhead_event *event)
{
	unsigned long pointer = *argument_of(passing, n);
	u32 uses = callee->uses >> n * BULKHEAD_USE_BITS;
	bool has_key = !bulkhead_is_page_struct(pointer) && bulkhead_may_write(passing->running, pointer);
	const struct bulkhead_pointee *pointee;

	if (has_key && (!(uses & BULKHEAD_USE_COUNTED) || bulkhead_is_on_stack(passing->running, pointer, 1)))
		return true;
	if (use_of(uses) == BULKHEAD_USE_WRITES && !has_key && !bulkhead_may_hand(pointer, event))
		return false;
	if (pointer < TASK_SIZE_MAX)
		return true;
	pointee = pointee_of(callee, n);
	if (use_of(uses) == BULKHEAD_USE_CHANGES && !has_key && !bulkhead_may_show(pointer, pointee, event))
		return false;
	return !(uses & BULKHEAD_USE_COUNTED) || !pointee || !pointee->length_bytes ||
	       has_room(pointer, argument_of(passing, n + 1), pointee, has_key, event);
}

/* @freed is 0 unless the argument is to be freed. */
static noinline bool may_pass(const struct bulkhead_passing *passing,
			      const struct bulkhead_function *callee, u32 n, unsigned long freed)
{
	struct bulkhead_event event = {
		.kind = freed ? "free" : "argument",
		.compartment = bulkhead_passing_source(passing),
		.size = 1,
	};
	struct bulkhead_memo memo;
	unsigned long flags;
	bool allowed;

	/* No module, and none of its labels, goes away meanwhile. */
	raw_local_irq_save(flags);
	if (freed) {
		allowed = bulkhead_may_free(freed, &event);
	} else {
		memo = memo_of(passing, callee, n);
		allowed = may_write(passing, callee, n, &event);
		if (allowed && !(callee->uses >> n * BULKHEAD_USE_BITS & BULKHEAD_USE_COUNTED))
			bulkhead_keep_memo(&memo, &event);
	}
	if (!allowed) {
		event.ip = bulkhead_passing_ip(passing);
		event.function = bulkhead_string(callee->name);
		allowed = !bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
	}
	raw_local_irq_restore(flags);
	return allowed;
}

static noinline long check_by_label(const struct bulkhead_passing *passing,
				    const struct bulkhead_function *callee, u32 n)
{
	u32 uses = callee->uses >> n * BULKHEAD_USE_BITS;
	const struct slab *slab;
	unsigned long freed = 0;

	for (; uses; n++, uses >>= BULKHEAD_USE_BITS) {
		enum bulkhead_use use = use_of(uses);
		unsigned long pointer = *argument_of(passing, n), next;

		if (use == BULKHEAD_USE_NONE || pointer < PAGE_SIZE || IS_ERR_VALUE(pointer) ||
		    passes_at_once(passing->running, callee, uses, pointer) ||
		    has_passed(passing, callee, n, uses))
			continue;
		/* kvfree_call_rcu() takes a member of the object, and then its offset or the object. */
		if (use == BULKHEAD_USE_RELEASES && use_of(uses >> BULKHEAD_USE_BITS) == use) {
			next = *argument_of(passing, n + 1);
			if (next < PAGE_SIZE)
				pointer -= next;
			else if (pointer - next < PAGE_SIZE)
				continue;
		}
		if (!may_pass(passing, callee, n, use >= BULKHEAD_USE_RELEASES ? pointer : 0))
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
	const unsigned long *argument = passing->arguments;
	u32 uses = callee->uses;

	if (uses >> REGISTERS * BULKHEAD_USE_BITS)
		return check_by_label(passing, callee, 0);
	for (; uses; uses >>= BULKHEAD_USE_BITS, argument++)
		if (use_of(uses) && *argument && !passes_at_once(passing->running, callee, uses, *argument))
			return check_by_label(passing, callee, argument - passing->arguments);
	return 0;
}

int bulkhead_vsprintf(char *buffer, const char *format, va_list values)
{
	const struct bulkhead_passing passing = { this_cpu_read(bulkhead_top)->running };
	struct bulkhead_event event = {
		.kind = "argument",
		.compartment = bulkhead_passing_source(&passing),
		.ip = bulkhead_passing_ip(&passing),
		.function = "sprintf",
	};
	unsigned long flags;
	va_list copy;
	size_t size;
	bool is_denied;

	va_copy(copy, values);
	size = vsnprintf(NULL, 0, format, copy) + 1UL;
	va_end(copy);
	event.size = size;
	raw_local_irq_save(flags);
	is_denied = bulkhead_room_at((unsigned long)buffer, &event) < size &&
		    bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
	raw_local_irq_restore(flags);
	if (is_denied)
		bulkhead_recover(flags);
	/* Another CPU may have made a string longer meanwhile. */
	return is_denied ? 0 : vscnprintf(buffer, size, format, values);
}

int bulkhead_sprintf(char *buffer, const char *format, ...)
{
	va_list values;
	int length;

	va_start(values, format);
	length = bulkhead_vsprintf(buffer, format, values);
	va_end(values);
	return length;
}
