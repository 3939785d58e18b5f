// SPDX-License-Identifier: GPL-2.0
/* Keeps a record for each page of RAM, so that none is freed with a key or a label. */

#include <linux/memblock.h>
#include <linux/vmalloc.h>

#include "frames.h"
#include "keys.h"
#include "shadow.h"

struct bulkhead_frame *bulkhead_frames __ro_after_init;
unsigned long bulkhead_nr_frames __ro_after_init;

static int __init frames_init(void)
{
	if (bulkhead_why_unavailable())
		return 0;
	bulkhead_frames = vzalloc(array_size(max_pfn, sizeof(*bulkhead_frames)));
	if (!bulkhead_frames)
		panic("bulkhead: no memory for a record of each page");
	/* Only this CPU runs yet. */
	bulkhead_nr_frames = max_pfn;
	return 0;
}
early_initcall(frames_init);

void bulkhead_label_pages(struct page *page, unsigned int order,
			  const struct bulkhead_site_label *site)
{
	struct bulkhead_frame *frames = bulkhead_frame(page_to_pfn(page));
	unsigned long i;

	for (i = 0; frames && i < BIT(order); i++)
		WRITE_ONCE(frames[i].site, (long)site);
}

static noinline void forget(struct page *page, struct bulkhead_frame *frames, unsigned long count)
{
	unsigned long i, flags;
	bool keyed = false;

	if (frames->starts_range)
		bulkhead_free_range(page_address(page));
	flags = bulkhead_lock_keys();
	for (i = 0; i < count; i++)
		keyed |= frames[i].key;
	if (keyed)
		bulkhead_retag_locked(page_address(page), count * PAGE_SIZE, BULKHEAD_KEY_CORE);
	memset(frames, 0, count * sizeof(*frames));
	bulkhead_unlock_keys(flags);
}

void bulkhead_free_pages(struct page *page, unsigned int order)
{
	struct bulkhead_frame *frames = bulkhead_frame(page_to_pfn(page));
	unsigned long i;

	for (i = 0; frames && i < BIT(order); i++)
		if (READ_ONCE(*(u64 *)&frames[i]))
			return forget(page, frames, BIT(order));
}

/* Gives the core every page that was transferred to a compartment with @key. */
void bulkhead_recall_pages(u32 key)
{
	unsigned long number, flags;

	for (number = 0; number < bulkhead_nr_frames; number++) {
		struct bulkhead_frame *frame = &bulkhead_frames[number];

		if (READ_ONCE(frame->key) != key)
			continue;
		flags = bulkhead_lock_keys();
		if (frame->key == key && frame->owner) {
			bulkhead_retag_locked(pfn_to_kaddr(number), PAGE_SIZE, BULKHEAD_KEY_CORE);
			frame->owner = 0;
		}
		bulkhead_unlock_keys(flags);
		cond_resched();
	}
}
