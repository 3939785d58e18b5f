/* SPDX-License-Identifier: GPL-2.0 */
/* Marks the pages that hold protected objects. */

#ifndef _BULKHEAD_OBJECTS_PROTECTION_H
#define _BULKHEAD_OBJECTS_PROTECTION_H

#include "objects/frames.h"
#include "state/keys.h"

/* Some protected object has come from vmalloc(). */
extern bool bulkhead_protects_mappings;

static inline bool bulkhead_holds_protected(unsigned long address)
{
	const struct bulkhead_frame *frame = bulkhead_frame(bulkhead_frame_of(address));

	return frame && READ_ONCE(frame->holds_protected);
}

void bulkhead_mark_protected(const void *start, size_t size);
void bulkhead_find_protected(const struct bulkhead_labels *labels, u32 compartment);
void bulkhead_mark_allocations(void);

#endif /* _BULKHEAD_OBJECTS_PROTECTION_H */
