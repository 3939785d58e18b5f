/* SPDX-License-Identifier: GPL-2.0 */
/* Labels each allocation as it is made. */

#ifndef _BULKHEAD_CLIENT_SHADOW_H
#define _BULKHEAD_CLIENT_SHADOW_H

#include "objects/shadow.h"

/* The compiler adds a call of this after each call of an allocator. */
void bulkhead_label_object(void *object, const struct bulkhead_site_label *site, size_t size);

void bulkhead_label(void *object, const struct bulkhead_site_label *site, size_t size,
		    u32 class_key);

#endif /* _BULKHEAD_CLIENT_SHADOW_H */
