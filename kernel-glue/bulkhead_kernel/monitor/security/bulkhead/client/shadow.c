// SPDX-License-Identifier: GPL-2.0
/* Labels each allocation as it is made, from boot on, and takes the label away when it is freed. */

#include <linux/vmalloc.h>

#include "client/frames.h"
#include "client/heap.h"
#include "client/shadow.h"

void bulkhead_unlabel_object(void *object)
{
	s32 *label = label_of(virt_to_slab(object), object, false);

	if (label)
		WRITE_ONCE(*label, 0);
}

void bulkhead_unlabel_slab(struct slab *slab)
{
	void **slot = slab_slot(slab, false);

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

/* @size is as the allocator takes it. @class_key is that of the site's class, or 0. */
void bulkhead_label(void *object, const struct bulkhead_site_label *site, size_t size,
		    u32 class_key)
{
	struct slab *slab;
	s32 *label;

	/* No allocator returns a hole in the direct map. */
	if (site->memory == BULKHEAD_PERCPU || PFN_DOWN((unsigned long)object - PAGE_OFFSET) >= max_pfn) {
		if (site->memory == BULKHEAD_PERCPU || is_vmalloc_addr(object))
			label_mapping(object, site, size);
		else if (bulkhead_as_page(object))
			bulkhead_label_pages(object, site->memory == BULKHEAD_PAGES ? size :
						     compound_order(object), site);
		return;
	}
	slab = virt_to_slab(object);
	if (!slab) {
		label_pages(object, site, size);
		return;
	}
	label = label_of(slab, object, true);
	if (label)
		WRITE_ONCE(*label, (long)site |
				   (site->memory == BULKHEAD_OTHER ? header_of(slab, object) : 0));
	if (site->memory == BULKHEAD_CACHED)
		bulkhead_claim_cache(slab, class_key);
}

void bulkhead_label_object(void *object, const struct bulkhead_site_label *site, size_t size)
{
	if (!ZERO_OR_NULL_PTR(object) && !IS_ERR(object) && slab_state >= UP)
		bulkhead_label(object, site, size, 0);
}
