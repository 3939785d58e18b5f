// SPDX-License-Identifier: GPL-2.0
/* Keeps each page's record, so that none is freed with a key or a label. */

#include <linux/bulkhead_migration.h>
#include <linux/vmalloc.h>

#include "client/frames.h"
#include "client/retag.h"
#include "client/shadow.h"
#include "client/tasks.h"
#include "linux/port.h"
#include "objects/contents.h"

static int __init frames_init(void)
{
	if (bulkhead_why_unavailable())
		return 0;
	bulkhead_frames = vzalloc(array_size(max_pfn, sizeof(*bulkhead_frames)));
	bulkhead_contents = vzalloc(max_pfn + 1);
	if (!bulkhead_frames || !bulkhead_contents)
		panic("bulkhead: no memory for a record of each page");
	/* Only this CPU runs yet, but an interrupt may come between. */
	WRITE_ONCE(bulkhead_ram, PAGE_OFFSET);
	barrier();
	bulkhead_nr_frames = max_pfn;
	bulkhead_mark_first_stacks();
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

void bulkhead_label_like(struct page *page, struct page *model)
{
	const struct bulkhead_frame *frame = model ? bulkhead_frame(page_to_pfn(model)) : NULL;

	bulkhead_label_pages(page, 0, frame ? (void *)(long)READ_ONCE(frame->site) : NULL);
}

/* Pages that come in bulk are no call's result, and have no site. A module's are like a file's. */
void bulkhead_hand_page(struct page *page)
{
	struct bulkhead_frame *frame = bulkhead_frame(page_to_pfn(page));
	const struct bulkhead_call *call = this_cpu_read(bulkhead_top);

	if (frame && call && in_task() && call->errand.body == (long)BULKHEAD_BULK_ALLOCATOR)
		WRITE_ONCE(frame->owner, BULKHEAD_CORE + 1);
}

static noinline void forget(struct page *page, struct bulkhead_frame *frames, unsigned long count)
{
	unsigned long i, flags;
	bool keyed = false;

	if (frames->starts_range)
		bulkhead_free_range(page_address(page));
	flags = bulkhead_lock_frames();
	for (i = 0; i < count; i++)
		keyed |= bulkhead_tag_of(page_to_pfn(page) + i);
	if (keyed)
		bulkhead_retag(page_address(page), count * PAGE_SIZE, BULKHEAD_KEY_CORE);
	memset(frames, 0, count * sizeof(*frames));
	bulkhead_unlock_frames(flags);
}

void bulkhead_free_pages(struct page *page, unsigned int order)
{
	unsigned long i, number = page_to_pfn(page);
	struct bulkhead_frame *frames = bulkhead_frame(number);

	for (i = 0; frames && i < BIT(order); i++)
		WRITE_ONCE(bulkhead_contents[number + i], 0);
	/* bulkhead_keep_table() sees to those. */
	if (bulkhead_kind_of(number) > BULKHEAD_GUARDED) {
		*frames = (struct bulkhead_frame){};
		return;
	}
	for (i = 0; frames && i < BIT(order); i++)
		if (READ_ONCE(*(u64 *)&frames[i]) || bulkhead_tag_of(number + i))
			return forget(page, frames, BIT(order));
}

/* Gives the core every page that was transferred to a compartment. */
void bulkhead_recall_pages(u32 compartment)
{
	unsigned long number, flags;

	for (number = 0; number < bulkhead_nr_frames; number++) {
		struct bulkhead_frame *frame = &bulkhead_frames[number];

		if (READ_ONCE(frame->owner) != compartment + 1)
			continue;
		flags = bulkhead_lock_frames();
		if (frame->owner == compartment + 1) {
			bulkhead_retag(pfn_to_kaddr(number), PAGE_SIZE, BULKHEAD_KEY_CORE);
			frame->owner = 0;
		}
		bulkhead_unlock_frames(flags);
		cond_resched();
	}
}
