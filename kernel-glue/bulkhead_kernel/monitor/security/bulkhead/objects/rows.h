/* SPDX-License-Identifier: GPL-2.0 */
/* Applies the policy's rows to one object in memory. */

#ifndef _BULKHEAD_OBJECTS_ROWS_H
#define _BULKHEAD_OBJECTS_ROWS_H

#include "objects/labels.h"
#include "state/log.h"

bool bulkhead_rows_allow(const struct bulkhead_instance *instance, unsigned long address,
			 enum bulkhead_right right, struct bulkhead_event *event);
void bulkhead_describe(const struct bulkhead_instance *instance, unsigned long address, struct bulkhead_event *event);
bool bulkhead_is_protected(const struct bulkhead_instance *instance);

#endif /* _BULKHEAD_OBJECTS_ROWS_H */
