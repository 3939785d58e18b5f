/* SPDX-License-Identifier: GPL-2.0 */
/* The slots that shared locals live in, in a pool under their class's key. */

#ifndef _BULKHEAD_OBJECTS_SLOTS_H
#define _BULKHEAD_OBJECTS_SLOTS_H

#include "objects/labels.h"
#include "state/keys.h"

/* Its last word is the local's address on the stack, by which the monitor knows what it holds. */
#define BULKHEAD_SLOT_SIZE	256
/* The first of each CPU's slots has a bit for each of the others that is in use. */
#define BULKHEAD_CPU_SLOTS	128
#define BULKHEAD_POOL_SIZE	((size_t)nr_cpu_ids * BULKHEAD_CPU_SLOTS * BULKHEAD_SLOT_SIZE)

/* Returns where a byte of a slot would lie on the stack, or any other address as it is. */
static inline unsigned long bulkhead_home_of(unsigned long address)
{
	unsigned long slot = round_down(address, BULKHEAD_SLOT_SIZE);
	int key = bulkhead_key_at(address);

	if (key < 0 || address - (unsigned long)bulkhead_root.slots[key] >= BULKHEAD_POOL_SIZE)
		return address;
	return *(unsigned long *)(slot + BULKHEAD_SLOT_SIZE - sizeof(long)) + address - slot;
}

#endif /* _BULKHEAD_OBJECTS_SLOTS_H */
