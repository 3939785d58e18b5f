// SPDX-License-Identifier: GPL-2.0
/* Which key an address has. */

#include "state/keys.h"

/* Returns the key of a kernel address in this CPU's space, or -1 if it is not mapped. */
int bulkhead_key_at(unsigned long address)
{
	unsigned long root, frame = PFN_DOWN(address - PAGE_OFFSET);
	unsigned int level;
	u64 entry;

	if (address < TASK_SIZE_MAX)
		return -1;
	/* In the direct map, a tag that is a key is the same in every space. */
	if (frame < bulkhead_root.nr_pages && bulkhead_tag_of(frame) < BULKHEAD_KEYS)
		return bulkhead_tag_of(frame);
	root = bulkhead_master();
	/* The core is always in space 0, so it does not matter if it moves to another CPU. */
	if (bulkhead_root.active && irqs_disabled())
		root = bulkhead_cpu(raw_smp_processor_id())->space_root ?: root;
	entry = READ_ONCE(*bulkhead_walk(root, address, &level));
	return entry & _PAGE_PRESENT ? entry_key(entry) : -1;
}

/* The core chooses its stack pointer, and the monitor must not write there what the core could not. */
void bulkhead_require_core_memory(unsigned long start, size_t size)
{
	int first = bulkhead_key_at(start), last = bulkhead_key_at(start + size - 1);

	if (first < 0 || last < 0 ||
	    bulkhead_root.core_rights & (WRITE_DISABLE(first) | WRITE_DISABLE(last)))
		panic("bulkhead: the core has left its stack");
}
