/* SPDX-License-Identifier: GPL-2.0 */
/* The compiler calls this before a module's copies and fills. */

#ifndef _BULKHEAD_CLIENT_BOUNDS_H
#define _BULKHEAD_CLIENT_BOUNDS_H

#include <linux/types.h>

void bulkhead_bound_copy(void *to, size_t size, void *anchor);

#endif /* _BULKHEAD_CLIENT_BOUNDS_H */
