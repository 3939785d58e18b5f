/* SPDX-License-Identifier: GPL-2.0 */
/* What a compartment may do with the memory at an address. */

#ifndef _BULKHEAD_OBJECTS_ACCESS_H
#define _BULKHEAD_OBJECTS_ACCESS_H

#include "objects/labels.h"
#include "state/log.h"

enum bulkhead_verdict {
	BULKHEAD_DENY,
	BULKHEAD_ALLOW,
	/* The page now has a key of the writer's. */
	BULKHEAD_RETRY,
};

/* Finds an allocation or a variable. */
bool bulkhead_find_static(unsigned long address, struct bulkhead_instance *found);

/* Each takes the compartment and the size from @event, and describes the object there. */
enum bulkhead_verdict bulkhead_judge_write(unsigned long address, struct bulkhead_event *event,
					   bool may_retag);
bool bulkhead_may_hand(unsigned long address, struct bulkhead_event *event);
bool bulkhead_is_monitors(unsigned long address, struct bulkhead_event *event);
bool bulkhead_may_free(unsigned long address, struct bulkhead_event *event);

#endif /* _BULKHEAD_OBJECTS_ACCESS_H */
