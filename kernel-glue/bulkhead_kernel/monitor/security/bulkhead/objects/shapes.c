// SPDX-License-Identifier: GPL-2.0
/* Reads the compiler's shapes. The members of a union overlap, and any of them counts. */

#include <linux/string.h>

#include "objects/memos.h"
#include "objects/shapes.h"

DEFINE_PER_CPU(struct bulkhead_memo, bulkhead_memos[BIT(BULKHEAD_MEMO_BITS)]);

static bool has(const struct bulkhead_shape *shape, u32 offset, const char *name, bool is_link)
{
	const struct bulkhead_member *member;

	if (is_link ? !strcmp(name, shape->links_to) : !offset && !strcmp(name, shape->name))
		return true;
	for (member = shape->members; member < shape->members + shape->count; member++)
		if (offset - member->offset < member->size && member->shape &&
		    has(member->shape, (offset - member->offset) % member->shape->size, name, is_link))
			return true;
	return false;
}

/* Says whether a link to a struct lies there. */
bool bulkhead_has_link(const struct bulkhead_shape *shape, u32 offset, const char *name)
{
	return *name && has(shape, offset, name, true);
}

/* Says whether a struct starts there. With a `*` before its name, a link to one has to lie there. */
bool bulkhead_has_struct(const struct bulkhead_shape *shape, u32 offset, const char *name)
{
	return *name == '*' ? bulkhead_has_link(shape, offset, name + 1) : *name && has(shape, offset, name, false);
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
