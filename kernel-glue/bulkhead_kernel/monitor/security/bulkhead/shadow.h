/* SPDX-License-Identifier: GPL-2.0 */
/* Which call of an allocator made each live object under the core's key. */

#ifndef _BULKHEAD_SHADOW_H
#define _BULKHEAD_SHADOW_H

#include "labels.h"

/* The compiler adds a call of this after each call of an allocator. */
void bulkhead_label_object(void *object, const struct bulkhead_site_label *site, size_t size);

void bulkhead_label(void *object, const struct bulkhead_site_label *site, size_t size,
		    u32 class_key);
void bulkhead_free_range(const void *start);
void bulkhead_unlabel_object(void *object);
bool bulkhead_find_allocation(unsigned long address, struct bulkhead_instance *found);

#endif /* _BULKHEAD_SHADOW_H */
