// SPDX-License-Identifier: GPL-2.0
/* Builds a table of entries in two rounds: the first counts them, and the second fills them in. */

#include "policy/entries.h"

size_t bulkhead_entries_size(u32 count)
{
	return count * sizeof(struct bulkhead_entry) + bulkhead_index_slots(count) * sizeof(u32);
}

/* Starts the second round. @memory is zeroed, and has room for as many as were counted. */
void bulkhead_begin_entries(struct bulkhead_entries *entries, void *memory)
{
	entries->list = memory;
	entries->index = bulkhead_new_index((u32 *)(entries->list + entries->count),
					    entries->count);
	entries->count = 0;
}

void bulkhead_add_entry(struct bulkhead_entries *entries, struct bulkhead_entry entry)
{
	u32 number = entries->count++;

	if (!entries->list)
		return;
	entries->list[number] = entry;
	bulkhead_index_add(&entries->index, entry.address, number);
}

bool bulkhead_entries_fit(const struct bulkhead_entries *entries, const struct bulkhead_policy *policy)
{
	u32 i;

	for (i = 0; i < entries->count; i++)
		if (entries->list[i].function != BULKHEAD_NONE &&
		    entries->list[i].function >= policy->nr_functions)
			return false;
	return true;
}
