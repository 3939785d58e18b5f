/* SPDX-License-Identifier: GPL-2.0 */
/* Marks the pages that hold what a module may not have the core write. */

#ifndef _BULKHEAD_OBJECTS_CONTENTS_H
#define _BULKHEAD_OBJECTS_CONTENTS_H

#include "objects/frames.h"
#include "state/keys.h"

/* A protected object. */
#define BULKHEAD_HOLDS_PROTECTED	1
/* An object of the core's whose type is known. */
#define BULKHEAD_HOLDS_TYPES		2
/* The core's frames. It comes with the last. */
#define BULKHEAD_HOLDS_FRAMES		4

/*
 * For each page, and one after the last, what has lain in it since it was last freed.
 * passes/Writes.cpp reads two at a time.
 */
extern u8 *bulkhead_contents;

static __always_inline u8 bulkhead_contents_of(unsigned long frame)
{
	return frame < READ_ONCE(bulkhead_nr_frames) ? READ_ONCE(bulkhead_contents[frame]) : 0;
}

static inline bool bulkhead_holds_protected(unsigned long address)
{
	return bulkhead_contents_of(bulkhead_frame_of(address)) & BULKHEAD_HOLDS_PROTECTED;
}

static inline bool bulkhead_holds_frames(unsigned long address)
{
	return bulkhead_contents_of(bulkhead_frame_of(address)) & BULKHEAD_HOLDS_FRAMES;
}

void bulkhead_mark_contents(const void *start, size_t size, u8 contents);
void bulkhead_mark_stack(const void *start, size_t size);
void bulkhead_mark_labels(const struct bulkhead_labels *labels, u32 compartment);
void bulkhead_mark_allocations(void);

#endif /* _BULKHEAD_OBJECTS_CONTENTS_H */
