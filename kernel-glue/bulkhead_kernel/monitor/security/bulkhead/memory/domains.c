// SPDX-License-Identifier: GPL-2.0
/*
 * A compartment has the policy's key for good, and no other has it in any of its spaces. So what it
 * leaks, or what waits to be freed after its last module has gone, stays out of others' reach.
 *
 * Its stacks, empty slabs and transferred pages are taken back when its last module goes.
 */

#include "memory/domains.h"
#include "memory/spaces.h"
#include "state/lookup.h"

u32 bulkhead_rights_with(u32 compartment, u32 key)
{
	u32 i, rights = RIGHTS_OF(key);

	for (i = 0; i < bulkhead_root.policy.nr_classes; i++) {
		const struct bulkhead_class *class = &bulkhead_root.policy.classes[i];

		/* The core keeps the allocators' free lists, which lie inside the objects. */
		if (compartment == BULKHEAD_CORE || bulkhead_is_among(class->members, compartment))
			rights &= ~WRITE_DISABLE(class->key);
	}
	return rights;
}

long bulkhead_open_domain(u32 compartment)
{
	const struct bulkhead_compartment *row = &bulkhead_root.policy.compartments[compartment];
	long error;

	if (compartment >= bulkhead_root.policy.nr_compartments || compartment == BULKHEAD_CORE)
		return -EINVAL;
	error = bulkhead_open_space(row->home);
	if (error)
		return error;
	bulkhead_root.domains[compartment].rights = bulkhead_rights_with(compartment, row->key);
	bulkhead_root.domains[compartment].key = row->key;
	return 0;
}
