/* SPDX-License-Identifier: GPL-2.0 */
/* The addresses that gates and checked pointers may lead to. */

#ifndef _BULKHEAD_POLICY_ENTRIES_H
#define _BULKHEAD_POLICY_ENTRIES_H

#include "policy/blob.h"
#include "policy/index.h"

/* Several functions of the policy may share an address. */
struct bulkhead_entry {
	unsigned long address;
	/* Where the call goes on: behind the stub, for a module's function. */
	unsigned long body;
	/* BULKHEAD_NONE for one that the policy does not name. */
	u32 function;
	/* A rule checks its values, so that even its own compartment has to take a gate. */
	bool is_ruled;
};

struct bulkhead_entries {
	/* NULL while they are only being counted. */
	struct bulkhead_entry *list;
	u32 count;
	struct bulkhead_index index;
};

size_t bulkhead_entries_size(u32 count);
void bulkhead_begin_entries(struct bulkhead_entries *entries, void *memory);
void bulkhead_add_entry(struct bulkhead_entries *entries, struct bulkhead_entry entry);
bool bulkhead_entries_fit(const struct bulkhead_entries *entries, const struct bulkhead_policy *policy);

/* Returns the next entry at @address, or NULL. @probes starts at 0. */
static __always_inline const struct bulkhead_entry *
bulkhead_next_entry(const struct bulkhead_entries *entries, unsigned long address, u32 *probes)
{
	u32 i;

	while ((i = bulkhead_index_next(&entries->index, address, probes)) != U32_MAX)
		if (entries->list[i].address == address)
			return &entries->list[i];
	return NULL;
}

#endif /* _BULKHEAD_POLICY_ENTRIES_H */
