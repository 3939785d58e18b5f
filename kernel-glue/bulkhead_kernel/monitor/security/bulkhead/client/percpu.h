/* SPDX-License-Identifier: GPL-2.0 */
/* Per-CPU memory under a module's or a class's key. */

#ifndef _BULKHEAD_CLIENT_PERCPU_H
#define _BULKHEAD_CLIENT_PERCPU_H

#include <linux/percpu.h>

void __percpu *bulkhead_percpu_alloc(u32 tag, size_t size, size_t align, gfp_t flags);
void bulkhead_percpu_clear(void __percpu *memory, size_t size);
void bulkhead_key_percpu_pools(void);

#endif /* _BULKHEAD_CLIENT_PERCPU_H */
