// SPDX-License-Identifier: GPL-2.0
/*
 * Pages, stacks and spaces carry a compartment's number and its keys, and a shared object its class's.
 * So a policy can replace another only if it leaves those as they are.
 */

#include <linux/stddef.h>
#include <linux/string.h>

#include "policy/layout.h"

struct pair {
	const struct bulkhead_policy *old, *new;
};

static int compare_strings(const struct pair *both, u32 old, u32 new)
{
	return strcmp(old == BULKHEAD_NONE ? "" : both->old->strings + old,
		      new == BULKHEAD_NONE ? "" : both->new->strings + new);
}

static bool has_same_modules(const struct pair *both, u32 compartment)
{
	const struct bulkhead_compartment *old = &both->old->compartments[compartment];
	const struct bulkhead_compartment *new = &both->new->compartments[compartment];
	u32 i;

	if (compare_strings(both, old->name, new->name) || old->binary != new->binary ||
	    old->modules.length != new->modules.length)
		return false;
	for (i = 0; i < old->modules.length; i++)
		if (compare_strings(both, both->old->names[old->modules.first + i],
				    both->new->names[new->modules.first + i]))
			return false;
	return true;
}

static bool has_same_members(const struct pair *both, u32 class)
{
	const struct bulkhead_class *old = &both->old->classes[class], *new = &both->new->classes[class];

	return old->key == new->key && old->members.length == new->members.length &&
	       !memcmp(both->old->members + old->members.first,
		       both->new->members + new->members.first, old->members.length * sizeof(u32));
}

/* Both tables are sorted by name, and then by file. */
static bool keeps_shared_objects(const struct pair *both)
{
	const struct bulkhead_object *old, *new = both->new->objects, *end = new + both->new->nr_objects;
	int order = 1;

	for (old = both->old->objects; old < both->old->objects + both->old->nr_objects; old++) {
		if (old->mode != BULKHEAD_MODE_SHARE)
			continue;
		for (; new < end; new++) {
			order = compare_strings(both, old->name, new->name) ?:
				compare_strings(both, old->file, new->file);
			if (order <= 0)
				break;
		}
		if (new == end || order || new->sharing_class != old->sharing_class)
			return false;
	}
	return true;
}

/* Returns NULL, or a static message that says what differs. */
const char *bulkhead_compare_layouts(const struct bulkhead_policy *old,
				     const struct bulkhead_policy *new)
{
	const struct pair both = { old, new };
	u32 i;

	for (i = 0; i < old->nr_compartments; i++)
		if (old->nr_compartments != new->nr_compartments || !has_same_modules(&both, i))
			return "its compartments";
	for (i = 0; i < old->nr_compartments; i++)
		if (old->compartments[i].key != new->compartments[i].key ||
		    old->compartments[i].home != new->compartments[i].home)
			return "its keys or homes";
	if (old->nr_spaces != new->nr_spaces ||
	    memcmp(old->spaces, new->spaces, old->nr_spaces * sizeof(*old->spaces)))
		return "its address spaces";
	for (i = 0; i < old->nr_classes || i < new->nr_classes; i++)
		if (old->nr_classes != new->nr_classes || !has_same_members(&both, i))
			return "its classes";
	return keeps_shared_objects(&both) ? NULL : "its shared objects";
}
