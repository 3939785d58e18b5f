// SPDX-License-Identifier: GPL-2.0
/* Keeps a record for each page of RAM, so that none is freed with a key or a label. */

#include <linux/memblock.h>
#include <linux/vmalloc.h>

#include "entry.h"
#include "frames.h"
#include "keys.h"
#include "shadow.h"

struct bulkhead_frame *bulkhead_frames __ro_after_init;
unsigned long bulkhead_nr_frames __ro_after_init;

/* Keeps a page from being freed while it is transferred. It comes before the tables' lock. */
static arch_spinlock_t frames_lock = __ARCH_SPIN_LOCK_UNLOCKED;

unsigned long bulkhead_lock_frames(void)
{
	unsigned long flags;

	raw_local_irq_save(flags);
	arch_spin_lock(&frames_lock);
	return flags;
}

void bulkhead_unlock_frames(unsigned long flags)
{
	arch_spin_unlock(&frames_lock);
	raw_local_irq_restore(flags);
}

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

/* Pages that come in bulk are no call's result, and have no site. A module's are like a file's. */
void bulkhead_hand_page(struct page *page, unsigned long caller)
{
	struct bulkhead_frame *frame = bulkhead_frame(page_to_pfn(page));

	if (frame && caller == (unsigned long)bulkhead_return)
		WRITE_ONCE(frame->owner, BULKHEAD_CORE + 1);
}

/* Block drivers reach vmalloc() memory by its pages, and only its own address has the label. */
void bulkhead_note_mapping(void *start, size_t size)
{
	void *at;

	for (at = PTR_ALIGN_DOWN(start, PAGE_SIZE); at < start + size; at += PAGE_SIZE)
		WRITE_ONCE(vmalloc_to_page(at)->index, (unsigned long)at);
}

/* Returns that other address of some bytes, or their own. The page tables confirm the note. */
unsigned long bulkhead_mapped_at(unsigned long address, size_t size)
{
	unsigned long noted;

	if (!bulkhead_is_direct((void *)address) || size > PAGE_SIZE - offset_in_page(address))
		return address;
	noted = READ_ONCE(virt_to_page(address)->index) & PAGE_MASK;
	return is_vmalloc_addr((void *)noted) && bulkhead_frame_at(noted) == PHYS_PFN(__pa(address)) ?
	       noted + offset_in_page(address) : address;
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
