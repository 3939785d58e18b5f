// SPDX-License-Identifier: GPL-2.0
/*
 * Pages get a key when they are first written, since most never are by a module. A shared page gets
 * its class's, and a transferred one its new owner's. No data is copied.
 */

#include <linux/mm.h>
#include <linux/slab.h>

#include "memory/tags.h"
#include "objects/files.h"
#include "objects/frames.h"
#include "objects/heap.h"
#include "objects/pages.h"
#include "state/keys.h"
#include "state/ledger.h"
#include "state/lookup.h"
#include "state/stats.h"

/* The objects of a policy that stand for pages. knowledge.toml has the same names. */
#define FILE_DATA	"page data"
#define PACKET_DATA	"skb data"

static void retag(void *start, size_t size, u32 tag)
{
	bulkhead_tag_now(&(struct bulkhead_tagging){ (unsigned long)start, size, tag });
}

/* A slab from before the policy was loaded. Returns true if it now has its cache's key. */
bool bulkhead_key_shared_slab(u32 source, unsigned long address)
{
	struct folio *folio;
	u32 key = 0;

	if (!bulkhead_is_direct((void *)address))
		return false;
	/* The reference keeps the page from being freed, and so from missing its reset. */
	folio = virt_to_folio((void *)address);
	if (!folio_test_slab(folio) || !folio_try_get(folio))
		return false;
	if (folio_test_slab(folio) && folio == virt_to_folio((void *)address))
		key = bulkhead_class_of_cache(folio_slab(folio)->slab_cache);
	if (key && !(bulkhead_rights(source) & WRITE_DISABLE(key)))
		retag(folio_address(folio), folio_size(folio), key);
	else
		key = 0;
	folio_put(folio);
	return key;
}

static const struct bulkhead_object *object_named(const char *name)
{
	struct bulkhead_slice run = bulkhead_find_objects(name);

	return run.length ? &bulkhead_root.policy.objects[run.first] : NULL;
}

static const struct bulkhead_object *object_from(const struct bulkhead_site_label *label)
{
	const struct bulkhead_object *packets = object_named(PACKET_DATA);
	const struct bulkhead_object *files = object_named(FILE_DATA);
	struct bulkhead_instance instance;
	const struct bulkhead_site *site;

	if (!bulkhead_describe_site(label, &instance))
		return NULL;
	if (instance.owner == BULKHEAD_CORE) {
		bulkhead_for_each(site, sites, instance.info->sites)
			if (site->compartment == BULKHEAD_CORE)
				return &bulkhead_root.policy.objects[site->object];
		return NULL;
	}
	if (files && bulkhead_is_among(files->members, instance.owner))
		return files;
	return packets && bulkhead_is_among(packets->members, instance.owner) ? packets : files;
}

/* A process's own memory counts only while it is held for I/O. The caller holds it too. */
static bool holds_file_data(struct folio *folio)
{
	if (folio_test_slab(folio) || folio_test_reserved(folio) || PageTable(&folio->page))
		return false;
	if (folio_test_anon(folio))
		return folio_ref_count(folio) > folio_mapcount(folio) + 1;
	return folio->mapping && !folio_mapping_flags(folio);
}

static bool has_pair(const struct bulkhead_object *object, u32 source, u32 target,
		     const struct bulkhead_range *store)
{
	const struct bulkhead_range *range;
	const struct bulkhead_pair *pair;

	bulkhead_for_each(pair, pairs, object->pairs) {
		if (pair->source != source || pair->target != target)
			continue;
		if (!store)
			return true;
		bulkhead_for_each(range, ranges, pair->ranges)
			if (range->low <= store->low && store->high <= range->high)
				return true;
	}
	return false;
}

/* Returns the rule that a transfer would break. Two members may go by way of the object's owner. */
static const char *check_transfer(const struct bulkhead_object *object, u32 source,
				  const struct bulkhead_event *event)
{
	u64 size = min(event->size, PAGE_SIZE - event->offset);
	struct bulkhead_range store = { event->offset, event->offset + size - 1 };
	u32 target = event->compartment;

	if (!has_pair(object, source, target, NULL) && has_pair(object, source, object->owner, NULL))
		source = object->owner;
	if (!has_pair(object, source, target, NULL))
		return "no rule transfers the page from its owner to this compartment";
	if (!has_pair(object, source, target, &store))
		return "the store is outside the ranges of the transfer";
	return NULL;
}

static enum bulkhead_verdict transfer(const struct bulkhead_object *object, unsigned long address,
				      struct bulkhead_event *event, bool may_retag)
{
	struct bulkhead_frame *frame = bulkhead_frame(PHYS_PFN(__pa(address)));
	u32 target = event->compartment;

	/* Any other key was given for a purpose that the page still has. */
	event->rule = bulkhead_tag_of(frame - bulkhead_frames) && !frame->owner ?
		      "the page is another compartment's" :
		      check_transfer(object, frame->owner ? frame->owner - 1 : object->owner, event);
	if (event->rule)
		return BULKHEAD_DENY;
	if (!may_retag && event->size <= PAGE_SIZE - event->offset)
		return BULKHEAD_ALLOW;
	retag((void *)(address & PAGE_MASK), PAGE_SIZE,
	      target == BULKHEAD_CORE ? BULKHEAD_KEY_CORE : BULKHEAD_TAG_OF(target));
	frame->owner = target + 1;
	/* A page that came in bulk has nothing else to say what it is. */
	if (target == BULKHEAD_CORE && (frame->site || virt_to_folio((void *)address)->mapping))
		frame->owner = 0;
	bulkhead_count(target, BULKHEAD_TRANSFERRED);
	return BULKHEAD_RETRY;
}

static enum bulkhead_verdict share(const struct bulkhead_object *object, unsigned long address,
				   struct bulkhead_event *event, bool may_retag)
{
	struct folio *folio = virt_to_folio((void *)address);
	u32 key = bulkhead_key_of_object(object);

	event->rule = "the compartment is no member of the object's class";
	if (!bulkhead_is_among(object->members, event->compartment))
		return BULKHEAD_DENY;
	if (key && may_retag) {
		retag(folio_address(folio), folio_size(folio), key);
		return BULKHEAD_RETRY;
	}
	event->rule = "the store runs past the object";
	return event->size <= folio_size(folio) - offset_in_folio(folio, address) ?
		       BULKHEAD_ALLOW : BULKHEAD_DENY;
}

/* Returns false if the address is in no page that the policy has an object for. */
bool bulkhead_judge_page(unsigned long address, struct bulkhead_event *event, bool may_retag,
			 enum bulkhead_verdict *verdict)
{
	const struct bulkhead_object *object = NULL;
	const struct bulkhead_frame *frame;
	struct folio *folio, *held = NULL;
	unsigned long flags;

	if (!bulkhead_is_direct((void *)address))
		return false;
	frame = bulkhead_frame(PHYS_PFN(__pa(address)));
	folio = virt_to_folio((void *)address);
	/* Freeing a page that has a record takes the lock. Any other is held by a reference. */
	if (folio_try_get(folio))
		held = folio;
	flags = bulkhead_lock_frames();
	if (frame->site)
		object = object_from((void *)(long)frame->site);
	else if (frame->owner || (held == virt_to_folio((void *)address) && holds_file_data(held)))
		object = object_named(FILE_DATA);
	if (object) {
		event->object = bulkhead_string(object->name);
		event->offset = offset_in_page(address);
		if (held && bulkhead_is_among(object->members, event->compartment) &&
		    bulkhead_is_others_folio(held, event))
			*verdict = BULKHEAD_DENY;
		else
			*verdict = (object->mode == BULKHEAD_MODE_TRANSFER ? transfer : share)
					(object, address, event, may_retag);
	}
	bulkhead_unlock_frames(flags);
	if (held)
		folio_put(held);
	return object;
}

/* Says whether a compartment's store would get it a file's page that is still the core's. */
bool bulkhead_may_fill(u32 compartment, struct folio *held, const void *start, size_t size)
{
	struct bulkhead_event event = {
		.compartment = compartment, .offset = offset_in_page(start), .size = size
	};
	const struct bulkhead_object *files = object_named(FILE_DATA);
	unsigned long frame = PHYS_PFN(__pa(start));

	if (!files || files->mode != BULKHEAD_MODE_TRANSFER || !size || size > PAGE_SIZE - event.offset)
		return false;
	return !bulkhead_tag_of(frame) && !READ_ONCE(bulkhead_frame(frame)->site) &&
	       holds_file_data(held) && !check_transfer(files, files->owner, &event) &&
	       !bulkhead_is_others_folio(held, &event);
}

/* The same pages may be mapped again, as vm_map_ram() does. No key changes there. */
bool bulkhead_mapped_pages_allow(unsigned long address, const struct bulkhead_event *event)
{
	struct bulkhead_event piece = *event;
	enum bulkhead_verdict verdict;
	u64 left = event->size;

	if (!is_vmalloc_addr((void *)address))
		return false;
	do {
		long frame = bulkhead_frame_at(address);

		piece.size = min_t(u64, left, PAGE_SIZE - offset_in_page(address));
		if (!bulkhead_frame(frame) ||
		    !bulkhead_judge_page((unsigned long)pfn_to_kaddr(frame) + offset_in_page(address),
					 &piece, false, &verdict) || verdict != BULKHEAD_ALLOW)
			return false;
		address += piece.size;
		left -= piece.size;
	} while (left);
	return true;
}

/* The `struct page` of a slab, a page table or the monitor's memory is no object of a policy. */
bool bulkhead_find_page_struct(unsigned long address, struct bulkhead_instance *found)
{
	unsigned long number = (address - (unsigned long)vmemmap) / sizeof(struct page);
	const struct bulkhead_frame *frame = bulkhead_frame(number);
	struct page *page = pfn_to_page(number);

	if (!frame || !pfn_valid(number) || PageSlab(page) || PageTable(page) ||
	    bulkhead_tag_of(number) == BULKHEAD_KEY_MONITOR)
		return false;
	*found = (struct bulkhead_instance){
		(unsigned long)page, sizeof(struct folio), BULKHEAD_CORE, "struct page",
		"struct folio"
	};
	return true;
}

/* A pool of pages hands out, and takes back, the `struct page` of each. */
bool bulkhead_is_own_page_struct(u32 compartment, unsigned long address)
{
	struct page *page = bulkhead_as_page((void *)address);
	long site = page ? READ_ONCE(bulkhead_frame(page_to_pfn(page))->site) : 0;
	struct bulkhead_instance made;

	return site && bulkhead_describe_site((void *)site, &made) && made.owner == compartment;
}
