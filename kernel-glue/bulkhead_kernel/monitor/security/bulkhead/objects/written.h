/* SPDX-License-Identifier: GPL-2.0 */
/* What the core would write, at an address that a module has chosen. */

#ifndef _BULKHEAD_OBJECTS_WRITTEN_H
#define _BULKHEAD_OBJECTS_WRITTEN_H

#include "objects/labels.h"

unsigned long bulkhead_labelled_address(unsigned long address);
bool bulkhead_find_written(unsigned long address, struct bulkhead_instance *found);

#endif /* _BULKHEAD_OBJECTS_WRITTEN_H */
