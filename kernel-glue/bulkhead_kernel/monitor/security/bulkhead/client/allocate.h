/* SPDX-License-Identifier: GPL-2.0 */
/* Allocations that the compiler sends through the monitor. */

#ifndef _BULKHEAD_CLIENT_ALLOCATE_H
#define _BULKHEAD_CLIENT_ALLOCATE_H

#include "objects/labels.h"

/* These stand in for an allocator, and take its arguments: in a module, and in the core. */
void *bulkhead_alloc(const struct bulkhead_site_label *site, long a0, long a1, long a2, long a3,
		     long a4);
void *bulkhead_alloc_shared(const struct bulkhead_site_label *site, long a0, long a1, long a2,
			    long a3, long a4);
void bulkhead_alloc_at_site(void);

#endif /* _BULKHEAD_CLIENT_ALLOCATE_H */
