/* SPDX-License-Identifier: GPL-2.0 */
/* The record of a trace event, which the module that reserved it may fill. */

#ifndef _BULKHEAD_OBJECTS_EVENTS_H
#define _BULKHEAD_OBJECTS_EVENTS_H

#include <linux/types.h>

bool bulkhead_is_lent_event(u32 compartment, unsigned long address, u64 size);

#endif /* _BULKHEAD_OBJECTS_EVENTS_H */
