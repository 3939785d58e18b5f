/* SPDX-License-Identifier: GPL-2.0 */
/* The compiler calls these in place of a module's memcpy() and memset(). */

#ifndef _BULKHEAD_CLIENT_COPY_H
#define _BULKHEAD_CLIENT_COPY_H

#include <linux/types.h>

void *bulkhead_memcpy(void *to, const void *from, size_t size);
void *bulkhead_memset(void *to, int byte, size_t size);

#endif /* _BULKHEAD_CLIENT_COPY_H */
