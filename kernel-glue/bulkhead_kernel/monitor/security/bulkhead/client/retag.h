/* SPDX-License-Identifier: GPL-2.0 */
/* How the core asks for a page to change hands. */

#ifndef _BULKHEAD_CLIENT_RETAG_H
#define _BULKHEAD_CLIENT_RETAG_H

#include <linux/types.h>

int bulkhead_retag(const void *start, size_t size, u32 tag);
int bulkhead_retag_loosely(const void *start, size_t size, u32 tag);
int bulkhead_retag_surely(const void *start, size_t size, u32 tag);
void bulkhead_retag_percpu(void __percpu *start, size_t size, u32 tag);

#endif /* _BULKHEAD_CLIENT_RETAG_H */
