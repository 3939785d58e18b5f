/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for SLUB's free lists, which lie in memory that modules can write. */

#ifndef _LINUX_BULKHEAD_SLAB_H
#define _LINUX_BULKHEAD_SLAB_H

#include <linux/compiler.h>
#include <linux/types.h>

struct kmem_cache;

bool bulkhead_leaves_slab(const struct kmem_cache *cache, void *object, void *next);
void *bulkhead_refuse_free_pointer(const struct kmem_cache *cache, void *next);

static inline void *bulkhead_free_pointer(const struct kmem_cache *cache, void *object, void *next)
{
	return unlikely(bulkhead_leaves_slab(cache, object, next)) ?
		       bulkhead_refuse_free_pointer(cache, next) : next;
}

#endif /* _LINUX_BULKHEAD_SLAB_H */
