/* SPDX-License-Identifier: GPL-2.0 */
/* What an open call lets its callee write. */

#ifndef _BULKHEAD_OBJECTS_GRANTS_H
#define _BULKHEAD_OBJECTS_GRANTS_H

#include "objects/labels.h"

bool bulkhead_is_granted(const struct bulkhead_instance *instance, unsigned long address,
			 u32 writer);

#endif /* _BULKHEAD_OBJECTS_GRANTS_H */
