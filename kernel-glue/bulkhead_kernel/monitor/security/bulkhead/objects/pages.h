/* SPDX-License-Identifier: GPL-2.0 */
/* Stores that the monitor answers by giving a page another key. */

#ifndef _BULKHEAD_OBJECTS_PAGES_H
#define _BULKHEAD_OBJECTS_PAGES_H

#include "objects/access.h"

bool bulkhead_key_shared_slab(u32 source, unsigned long address);
bool bulkhead_judge_page(unsigned long address, struct bulkhead_event *event, bool may_retag,
			 enum bulkhead_verdict *verdict);
bool bulkhead_may_fill(u32 compartment, struct folio *held, const void *start, size_t size);
bool bulkhead_mapped_pages_allow(unsigned long address, const struct bulkhead_event *event);
bool bulkhead_find_page_struct(unsigned long address, struct bulkhead_instance *found);
bool bulkhead_is_own_page_struct(u32 compartment, unsigned long address);

#endif /* _BULKHEAD_OBJECTS_PAGES_H */
