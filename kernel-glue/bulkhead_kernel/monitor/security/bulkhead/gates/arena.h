/* SPDX-License-Identifier: GPL-2.0 */
/* Makes and frees the modules' stacks. */

#ifndef _BULKHEAD_GATES_ARENA_H
#define _BULKHEAD_GATES_ARENA_H

#include <linux/gfp.h>

int bulkhead_prepare_arena(void);
u32 bulkhead_make_stack(u32 party, gfp_t flags);
void bulkhead_free_stack(u32 stack);

#endif /* _BULKHEAD_GATES_ARENA_H */
