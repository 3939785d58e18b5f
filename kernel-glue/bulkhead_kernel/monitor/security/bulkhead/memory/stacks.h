/* SPDX-License-Identifier: GPL-2.0 */
/* Which stack is whose. */

#ifndef _BULKHEAD_MEMORY_STACKS_H
#define _BULKHEAD_MEMORY_STACKS_H

#include <linux/types.h>

/* For the monitor, with the tables' lock held. */
long bulkhead_add_stack(u16 slot, u32 compartment);
long bulkhead_reset_stack(u16 slot);
long bulkhead_remove_stack(u16 slot);

#endif /* _BULKHEAD_MEMORY_STACKS_H */
