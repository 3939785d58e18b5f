// SPDX-License-Identifier: GPL-2.0
/* Builds a table of entries in two rounds: the first counts them, and the second fills them in. */

#include "checks.h"
#include "policy.h"
#include "quick.h"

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

void bulkhead_add_entry(struct bulkhead_entries *entries, unsigned long address, unsigned long body,
			u32 function)
{
	struct bulkhead_entry entry = { address, body, .function = function };
	u32 number = entries->count++;

	if (!entries->list)
		return;
	if (function != BULKHEAD_NONE) {
		const struct bulkhead_function *named = &bulkhead_root.policy.functions[function];

		entry.is_ruled = bulkhead_is_ruled(named);
		entries->has_rules |= entry.is_ruled;
		if (named->compartment == BULKHEAD_CORE && !entry.is_ruled)
			entry.quick = bulkhead_find_quick(bulkhead_string(named->name));
	}
	entries->list[number] = entry;
	bulkhead_index_add(&entries->index, address, number);
}
