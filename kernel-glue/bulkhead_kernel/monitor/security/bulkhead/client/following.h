/* SPDX-License-Identifier: GPL-2.0 */
/* The compiler calls this before the core writes through a pointer from a class. */

#ifndef _BULKHEAD_CLIENT_FOLLOWING_H
#define _BULKHEAD_CLIENT_FOLLOWING_H

#include "state/labels.h"

void *bulkhead_follow(void *address, size_t size, const void *source, const void *pointer,
		      const struct bulkhead_pointee_label *to);

#endif /* _BULKHEAD_CLIENT_FOLLOWING_H */
