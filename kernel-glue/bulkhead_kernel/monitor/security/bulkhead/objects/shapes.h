/* SPDX-License-Identifier: GPL-2.0 */
/* What lies at a place in an object. */

#ifndef _BULKHEAD_OBJECTS_SHAPES_H
#define _BULKHEAD_OBJECTS_SHAPES_H

#include "state/labels.h"

/* Returns NULL if nothing is known of the address, as behind the struct that an object starts with. */
static inline const struct bulkhead_shape *bulkhead_shape_at(const struct bulkhead_instance *instance,
							     unsigned long address)
{
	return instance->shape && address - instance->start < instance->shape->size ? instance->shape :
										      NULL;
}

bool bulkhead_has_link(const struct bulkhead_shape *shape, u32 offset, const char *name);
bool bulkhead_has_struct(const struct bulkhead_shape *shape, u32 offset, const char *name);
size_t bulkhead_array_bytes(const struct bulkhead_shape *shape, u32 offset);

#endif /* _BULKHEAD_OBJECTS_SHAPES_H */
