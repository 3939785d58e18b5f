// SPDX-License-Identifier: GPL-2.0
/* Reads the compiler's shapes. The members of a union overlap, and any of them counts. */

#include <linux/string.h>

#include "objects/memos.h"
#include "objects/shapes.h"

DEFINE_PER_CPU(struct bulkhead_memo, bulkhead_memos[BIT(BULKHEAD_MEMO_BITS)]);

/* Says whether a struct starts there. With a `*` before its name, a link to one has to lie there. */
bool bulkhead_has_struct(const struct bulkhead_shape *shape, u32 offset, const char *name)
{
	const struct bulkhead_member *member;

	if (*name == '*' ? name[1] && !strcmp(name + 1, shape->links_to) :
			   !offset && *name && !strcmp(name, shape->name))
		return true;
	for (member = shape->members; member < shape->members + shape->count; member++)
		if (offset - member->offset < member->size && member->shape &&
		    bulkhead_has_struct(member->shape, (offset - member->offset) % member->shape->size, name))
			return true;
	return false;
}

/* Returns how many bytes of an array of numbers lie from there on. */
size_t bulkhead_array_bytes(const struct bulkhead_shape *shape, u32 offset)
{
	const struct bulkhead_member *member;
	size_t most = 0;

	for (member = shape->members; member < shape->members + shape->count; member++) {
		u32 within = offset - member->offset;

		if (within < member->size)
			most = max(most, member->shape ?
				   bulkhead_array_bytes(member->shape, within % member->shape->size) :
				   (size_t)member->size - within);
	}
	return most;
}
