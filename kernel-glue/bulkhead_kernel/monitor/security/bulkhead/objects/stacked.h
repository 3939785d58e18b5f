/* SPDX-License-Identifier: GPL-2.0 */
/* Finds the local at an address, in the frames of any task. */

#ifndef _BULKHEAD_OBJECTS_STACKED_H
#define _BULKHEAD_OBJECTS_STACKED_H

#include "objects/labels.h"

/* Locals whose lifetimes are apart may share their bytes, so each of these can @skip some. */
bool bulkhead_find_local(unsigned long address, unsigned int skip, struct bulkhead_instance *found);
bool bulkhead_find_any_local(unsigned long address, unsigned int skip, struct bulkhead_instance *found);
/* Changes when the task that has this stack starts or stops, and is odd while it runs on another CPU. */
unsigned long bulkhead_turn_at(unsigned long address);
bool bulkhead_await_local(unsigned long address, unsigned int skip, struct bulkhead_instance *found);
bool bulkhead_find_binary_stack(unsigned long address, struct bulkhead_instance *found);

#endif /* _BULKHEAD_OBJECTS_STACKED_H */
