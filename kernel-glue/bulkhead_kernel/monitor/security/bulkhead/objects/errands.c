// SPDX-License-Identifier: GPL-2.0
/* Finds the function of a call that began under an earlier policy. */

#include "objects/errands.h"
#include "objects/labels.h"
#include "state/modules.h"

u32 bulkhead_find_function_anew(struct bulkhead_errand errand)
{
	unsigned long address = errand.body;
	const struct bulkhead_entry *entry;
	struct bulkhead_instance made;
	u32 probes = 0;

	if (errand.allocates && bulkhead_describe_site((void *)address, &made))
		address = (unsigned long)made.site->allocator;
	entry = bulkhead_next_entry(bulkhead_entries_of(bulkhead_module_at(address)), address, &probes);
	return entry ? entry->function & BULKHEAD_NO_FUNCTION : BULKHEAD_NO_FUNCTION;
}
