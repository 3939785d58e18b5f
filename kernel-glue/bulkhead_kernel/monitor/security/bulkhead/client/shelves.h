/* SPDX-License-Identifier: GPL-2.0 */
/* The free slots of a module's heap that each CPU keeps at hand. */

#ifndef _BULKHEAD_CLIENT_SHELVES_H
#define _BULKHEAD_CLIENT_SHELVES_H

#include "client/heap.h"

/* With the module's rights. The first is the quick twin of kfree() and its like. */
asmlinkage void bulkhead_free_quickly(void);
asmlinkage bool bulkhead_shelve(void *first, void *second, const void *function);
struct bulkhead_block bulkhead_unshelve(size_t size, gfp_t flags);

/* With the core's. */
void bulkhead_provide_shelves(u32 compartment);
void bulkhead_clear_shelves(u32 compartment);

#endif /* _BULKHEAD_CLIENT_SHELVES_H */
