// SPDX-License-Identifier: GPL-2.0
/* Labels each allocation as it is made, from boot on, and takes the label away when it is freed. */

#include <linux/mempool.h>
#include <linux/vmalloc.h>

#include "client/frames.h"
#include "client/heap.h"
#include "client/shadow.h"
#include "objects/contents.h"

void bulkhead_unlabel_slab(struct slab *slab)
{
	void **slot = bulkhead_slab_slot(slab, false);

	if (slot)
		kfree(xchg(slot, NULL));
}

static noinline void label_mapping(void *start, const struct bulkhead_site_label *site, size_t size)
{
	bulkhead_label_range(start, site, size);
	if (site->memory == BULKHEAD_PLAIN || site->memory == BULKHEAD_RANGE)
		bulkhead_note_mapping(start, size);
}

/* A range in the direct map is freed with its first page. */
static noinline void label_pages(void *start, const struct bulkhead_site_label *site, size_t size)
{
	struct page *page = virt_to_page(start);
	struct bulkhead_frame *frame = bulkhead_frame(page_to_pfn(page));

	if (!frame)
		return;
	/* It can then only be a part of what an inner allocator has labelled. */
	if (!PAGE_ALIGNED(start))
		return bulkhead_label_range(start, site, 0);
	if (site->memory == BULKHEAD_ORDER)
		size = PAGE_SIZE << (u32)size;
	bulkhead_label_range(start, site, PageHead(page) ? page_size(page) : size);
	frame->starts_range = true;
}

static noinline unsigned long header_of(const struct slab *slab, void *object)
{
	unsigned long words = (object - nearest_obj(slab->slab_cache, slab, object)) / sizeof(long);

	return words <= HEADER_MASK ? words : 0;
}

/* Until a policy is loaded, no page is marked for an object. Loading it marks the older ones. */
static __always_inline u8 contents_for(const struct bulkhead_site_label *site)
{
	struct bulkhead_instance made;

	if (!READ_ONCE(bulkhead_root.active))
		return 0;
	if (likely(site < __stop_bulkhead_sites))
		return bulkhead_root.site_info[site - __start_bulkhead_sites].contents;
	return bulkhead_describe_site(site, &made) ? made.info->contents : 0;
}

static noinline void label_outside_slabs(void *object, const struct bulkhead_site_label *site,
					 size_t size)
{
	if (ZERO_OR_NULL_PTR(object) || IS_ERR(object) || slab_state < UP)
		return;
	/* No allocator returns a hole in the direct map. */
	if (site->memory == BULKHEAD_PERCPU || is_vmalloc_addr(object))
		label_mapping(object, site, size);
	else if (PFN_DOWN((unsigned long)object - PAGE_OFFSET) < max_pfn)
		label_pages(object, site, size);
	else if (bulkhead_as_page(object))
		bulkhead_label_pages(object, site->memory == BULKHEAD_PAGES ? size :
					     compound_order(object), site);
	if (site->memory == BULKHEAD_PERCPU || site->memory == BULKHEAD_PAGES || !contents_for(site))
		return;
	if (site->memory == BULKHEAD_ORDER)
		size = PAGE_SIZE << (u32)size;
	else if (virt_addr_valid(object))
		size = max(size, page_size(virt_to_page(object)) - offset_in_page(object));
	bulkhead_mark_contents(object, size ?: 1, contents_for(site));
}

/* A pool takes from its cache only for those who take from the pool. */
static bool chooses_cache(const struct bulkhead_site_label *site)
{
	if (site->memory == BULKHEAD_CACHED)
		return strcmp(site->function, "mempool_alloc_slab");
	return (void *)site->allocator == BULKHEAD_ALLOCATOR(mempool_alloc);
}

static noinline void label_in_slab(void *object, const struct bulkhead_site_label *site,
				   struct slab *slab, u32 class_key)
{
	s32 *label = slab_state >= UP ? bulkhead_place_label(slab, object, true) : NULL;

	if (!label)
		return;
	WRITE_ONCE(*label, (long)site | (site->memory == BULKHEAD_OTHER ? header_of(slab, object) : 0));
	if (chooses_cache(site))
		bulkhead_claim_cache(slab, class_key);
	if (contents_for(site))
		bulkhead_mark_contents(slab_address(slab), slab_size(slab), contents_for(site));
}

/* @size is as the allocator takes it. @class_key is that of the site's class, or 0. */
static __always_inline void label(void *object, const struct bulkhead_site_label *site, size_t size,
				  u32 class_key)
{
	unsigned long frame = PFN_DOWN((unsigned long)object - PAGE_OFFSET);
	struct slab *slab;
	s32 *label;

	/* Until there are slabs, a struct page may hold whatever the boot loader has left. */
	if (frame >= max_pfn || site->memory == BULKHEAD_PERCPU || slab_state == DOWN)
		return label_outside_slabs(object, site, size);
	slab = (struct slab *)page_folio(pfn_to_page(frame));
	if (!folio_test_slab(slab_folio(slab)))
		return label_outside_slabs(object, site, size);
	label = bulkhead_label_of(slab, object);
	if (!label || site->memory == BULKHEAD_OTHER || site >= __stop_bulkhead_sites ||
	    (site->memory == BULKHEAD_CACHED && !bulkhead_is_claimed(slab, frame, class_key)))
		return label_in_slab(object, site, slab, class_key);
	WRITE_ONCE(*label, (long)site);
	if (contents_for(site) & ~bulkhead_contents_of(frame))
		label_in_slab(object, site, slab, class_key);
}

void bulkhead_label(void *object, const struct bulkhead_site_label *site, size_t size,
		    u32 class_key)
{
	label(object, site, size, class_key);
}

void bulkhead_label_object(void *object, const struct bulkhead_site_label *site, size_t size)
{
	label(object, site, size, 0);
}
