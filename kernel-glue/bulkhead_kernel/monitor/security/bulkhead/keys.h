/* SPDX-License-Identifier: GPL-2.0 */
/* PKS itself, and the keys in page tables. */

#ifndef _BULKHEAD_KEYS_H
#define _BULKHEAD_KEYS_H

#include <linux/types.h>

const char *bulkhead_why_unavailable(void);
int bulkhead_prepare_keys(void);
int bulkhead_key_at(unsigned long address);
void bulkhead_set_key(const void *start, size_t size, u32 key);
void bulkhead_flush_keys(void);

#endif /* _BULKHEAD_KEYS_H */
