/* SPDX-License-Identifier: GPL-2.0 */
/* What a module may pass to a function that writes there. */

#ifndef _BULKHEAD_OBJECTS_POINTEES_H
#define _BULKHEAD_OBJECTS_POINTEES_H

#include <linux/kernel.h>

#include "state/log.h"

/* A gate runs another function in place of one that is told no length. */
static __always_inline bool bulkhead_is_unbounded(long function)
{
	return function == (long)sprintf || function == (long)vsprintf;
}

/* Each takes the compartment from @event, and describes the object there. */
bool bulkhead_may_show(unsigned long address, const struct bulkhead_pointee *pointee,
		       struct bulkhead_event *event);
size_t bulkhead_room_at(unsigned long address, struct bulkhead_event *event);

#endif /* _BULKHEAD_OBJECTS_POINTEES_H */
