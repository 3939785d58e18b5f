// SPDX-License-Identifier: GPL-2.0
/*
 * The core writes what a module passes with its own rights, and as the type that it has declared.
 * So such memory has to be of that type, and a buffer as long as the module says, unless the module
 * could write it anyway. Memory of no known type passes for any, if it is not protected. Of the core's
 * stacks, only the locals count.
 */

#include "objects/access.h"
#include "objects/contents.h"
#include "objects/files.h"
#include "objects/frames.h"
#include "objects/pages.h"
#include "objects/pointees.h"
#include "objects/rows.h"
#include "objects/shapes.h"
#include "objects/stacked.h"
#include "objects/written.h"
#include "state/keys.h"
#include "state/lookup.h"

#define OTHER_TYPE	"the function takes it for another type"
#define NO_LOCAL	"on the core's stack, only a local may be passed"

static bool is_protected(const struct bulkhead_instance *instance, unsigned long address)
{
	return bulkhead_holds_protected(address) && bulkhead_is_protected(instance);
}

static bool fits(const struct bulkhead_instance *instance, unsigned long address,
		 const struct bulkhead_pointee *pointee)
{
	const struct bulkhead_shape *shape = bulkhead_shape_at(instance, address);
	const u32 *name;

	if (!shape || !pointee)
		return true;
	bulkhead_for_each(name, names, pointee->structs)
		if (bulkhead_has_struct(shape, address - instance->start, bulkhead_string(*name)))
			return true;
	return bulkhead_array_bytes(shape, address - instance->start);
}

static bool takes_page(const struct bulkhead_pointee *pointee)
{
	const u32 *name;

	bulkhead_for_each(name, names, pointee->structs)
		if (!strcmp(bulkhead_string(*name), "struct folio") ||
		    !strcmp(bulkhead_string(*name), "struct page"))
			return true;
	return false;
}

static bool is_handed(const struct bulkhead_instance *instance, unsigned long address,
		      struct bulkhead_event *event)
{
	return bulkhead_rows_allow(instance, address, BULKHEAD_RIGHT_HAND, event);
}

/* Any local may serve as a buffer, since the core's callers pass numbers and structs as that. */
static bool may_show_local(unsigned long address, const struct bulkhead_pointee *pointee,
			   struct bulkhead_event *event)
{
	struct bulkhead_instance local;
	unsigned int skip;

	event->is_passing = true;
	event->rule = NO_LOCAL;
	for (skip = 0; bulkhead_await_local(address, skip, &local); skip++) {
		if (!pointee || !pointee->structs.length || fits(&local, address, pointee)) {
			event->witness = local.witness;
			return true;
		}
		if (is_handed(&local, address, event))
			return true;
		event->rule = OTHER_TYPE;
	}
	return false;
}

/* @pointee is NULL if the policy does not say what the function takes. */
bool bulkhead_may_show(unsigned long address, const struct bulkhead_pointee *pointee,
		       struct bulkhead_event *event)
{
	struct bulkhead_instance instance;
	bool is_fit;

	if (bulkhead_is_page_struct(address)) {
		if (!pointee || (IS_ALIGNED(address, sizeof(struct page)) && takes_page(pointee)))
			return true;
		event->rule = OTHER_TYPE;
		event->is_passing = true;
		return bulkhead_find_page_struct(address, &instance) && is_handed(&instance, address, event);
	}
	/* A write there would fault anyway. */
	if (is_kernel_rodata(address) || bulkhead_key_at(address) == BULKHEAD_KEY_CODE)
		return true;
	if (bulkhead_is_monitors(address, event))
		return false;
	if (bulkhead_holds_frames(address))
		return may_show_local(address, pointee, event);
	address = bulkhead_labelled_address(address);
	if (!bulkhead_find_written(address, &instance))
		return !pointee || !bulkhead_is_others_file(address, event);
	is_fit = fits(&instance, address, pointee);
	if (is_protected(&instance, address)) {
		if (!is_handed(&instance, address, event))
			return false;
	} else if (is_fit || is_handed(&instance, address, event)) {
		return true;
	}
	event->rule = OTHER_TYPE;
	return is_fit;
}

/* The pages after the first of an allocation have no count of their own, unless they were split. */
static bool goes_on_in(unsigned long address, struct bulkhead_event event)
{
	struct page *page = bulkhead_is_direct((void *)address) ? virt_to_page(address) : NULL;

	event.size = 1;
	return page && ((!page_count(page) && !bulkhead_tag_of(page_to_pfn(page))) ||
			(PageTail(page) && !PageSlab(page)) ||
			(!PageSlab(page) && bulkhead_may_hand(address, &event)));
}

static size_t room_in(const struct bulkhead_instance *instance, unsigned long address,
		      struct bulkhead_event *event)
{
	const struct bulkhead_shape *shape = bulkhead_shape_at(instance, address);
	struct bulkhead_event part = *event;

	part.size = min_t(size_t, part.size, instance->start + instance->size - address);
	if (shape)
		part.size = min_t(size_t, part.size, bulkhead_array_bytes(shape, address - instance->start));
	if (is_protected(instance, address) && !is_handed(instance, address, &part))
		part.size = 0;
	return part.size == event->size || is_handed(instance, address, event) ? event->size : part.size;
}

static size_t room_in_local(unsigned long address, struct bulkhead_event *event)
{
	struct bulkhead_instance local;
	unsigned int skip;
	size_t room = 0;

	event->rule = NO_LOCAL;
	for (skip = 0; room < event->size && bulkhead_await_local(address, skip, &local); skip++) {
		room = max(room, local.start + local.size - address);
		event->object = local.name;
		event->rule = BULKHEAD_OVERRUN;
	}
	return min_t(size_t, room, event->size);
}

/* Returns how many of the @event's bytes the core may write for the compartment. */
size_t bulkhead_room_at(unsigned long address, struct bulkhead_event *event)
{
	size_t room = PAGE_SIZE - offset_in_page(address), wanted = event->size;
	struct bulkhead_instance instance;
	unsigned long labelled;

	if (bulkhead_holds_frames(address))
		return room_in_local(address, event);
	labelled = bulkhead_labelled_address(address);
	/* The next page in the direct map is not the next of a mapping. */
	if (bulkhead_find_written(labelled, &instance))
		return min(room_in(&instance, labelled, event),
			   labelled != address && is_vmalloc_addr((void *)labelled) ? room : wanted);
	/* Each other mapping ends with a hole. */
	if (!bulkhead_is_direct((void *)address))
		return wanted;
	event->rule = BULKHEAD_OVERRUN;
	while (room < wanted && goes_on_in(address + room, *event))
		room += PAGE_SIZE;
	return min(room, wanted);
}
