/* SPDX-License-Identifier: GPL-2.0 */
/* What is known of each page of RAM. */

#ifndef _BULKHEAD_OBJECTS_FRAMES_H
#define _BULKHEAD_OBJECTS_FRAMES_H

#include <linux/memblock.h>
#include <linux/mm.h>

#include "objects/labels.h"

/* All zero while the page is free. Like the labels in shadow.c, it is the core's own memory. */
struct bulkhead_frame {
	/* The low half of the address of the site that allocated it as a `struct page`. */
	s32 site;
	/* One more than the compartment that it was transferred to. Guarded by the frames' lock. */
	u16 owner;
	/* A labelled range starts here. */
	bool starts_range;
} __aligned(8);

extern struct bulkhead_frame *bulkhead_frames;
/* For passes/Writes.cpp and the assembly. @bulkhead_ram is PAGE_OFFSET. */
extern unsigned long bulkhead_nr_frames, bulkhead_ram;

static_assert(sizeof(struct bulkhead_frame) == sizeof(u64));

/* Returns NULL early in booting, and for a device's memory. */
static inline struct bulkhead_frame *bulkhead_frame(unsigned long number)
{
	return number < READ_ONCE(bulkhead_nr_frames) ? &bulkhead_frames[number] : NULL;
}

static inline bool bulkhead_is_direct(const void *address)
{
	unsigned long frame = PFN_DOWN((unsigned long)address - PAGE_OFFSET);

	return frame < max_pfn && present_section_nr(pfn_to_section_nr(frame));
}

static __always_inline bool bulkhead_is_page_struct(unsigned long address)
{
	return address - (unsigned long)vmemmap < bulkhead_nr_frames * sizeof(struct page);
}

/* Returns the page that a pointer is the `struct page` of, if it is one. */
static inline struct page *bulkhead_as_page(const void *address)
{
	unsigned long offset = address - (void *)vmemmap, number = offset / sizeof(struct page);

	return !(offset % sizeof(struct page)) && bulkhead_frame(number) && pfn_valid(number) ?
	       pfn_to_page(number) : NULL;
}

void bulkhead_note_mapping(void *start, size_t size);
unsigned long bulkhead_mapped_at(unsigned long address, size_t size);
unsigned long bulkhead_lock_frames(void);
void bulkhead_unlock_frames(unsigned long flags);

#endif /* _BULKHEAD_OBJECTS_FRAMES_H */
