/* SPDX-License-Identifier: GPL-2.0 */
/* Where the core's stacks come from if its returns are guarded. */

#ifndef _LINUX_BULKHEAD_RETURNS_H
#define _LINUX_BULKHEAD_RETURNS_H

#include <linux/types.h>

/* It has a shadow, and vfree() frees it. */
void *bulkhead_alloc_stack(gfp_t flags, int node);

#endif /* _LINUX_BULKHEAD_RETURNS_H */
