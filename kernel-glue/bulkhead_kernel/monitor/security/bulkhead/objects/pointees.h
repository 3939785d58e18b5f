/* SPDX-License-Identifier: GPL-2.0 */
/* What a module may pass to a function that writes there. */

#ifndef _BULKHEAD_OBJECTS_POINTEES_H
#define _BULKHEAD_OBJECTS_POINTEES_H

#include "state/log.h"

enum bulkhead_fit {
	BULKHEAD_MISFIT = false,
	BULKHEAD_FITS_NOW = true,
	/* For any compartment, while the address has the same label. */
	BULKHEAD_FITS_ALWAYS,
};

/* Each takes the compartment from @event, and describes the object there. */
enum bulkhead_fit bulkhead_judge_pointee(unsigned long address, const struct bulkhead_pointee *pointee,
					 struct bulkhead_event *event);
size_t bulkhead_room_at(unsigned long address, struct bulkhead_event *event);

#endif /* _BULKHEAD_OBJECTS_POINTEES_H */
