// SPDX-License-Identifier: GPL-2.0
/*
 * Lends slots to shared locals. It runs with its caller's rights, so the class's members can write
 * its bits. All that they gain is a slot that they could write anyway.
 */

#include <linux/bitops.h>
#include <linux/export.h>

#include "client/locals.h"
#include "state/keys.h"
#include "state/lookup.h"

static_assert(BULKHEAD_CPU_SLOTS == 2 * BITS_PER_LONG);

#define CPU_BYTES	(BULKHEAD_CPU_SLOTS * BULKHEAD_SLOT_SIZE)

/* With no slot free, the local stays on its stack, and the stores to it are mediated. */
void *bulkhead_borrow_slot(const struct bulkhead_movable_label *label, void *local)
{
	/* Pairs with the store in bulkhead_place_locals(). */
	u32 key = smp_load_acquire(&label->key);
	unsigned long *used, slot;
	void *memory;

	/* The function may have been lent to a compartment outside the class. */
	if (!key || bulkhead_own_rights() & WRITE_DISABLE(key))
		return local;
	used = bulkhead_root.slots[key] + raw_smp_processor_id() * CPU_BYTES;
	do {
		unsigned long free = ~READ_ONCE(used[0]) & ~1UL;

		slot = 0;
		if (unlikely(!free)) {
			free = ~READ_ONCE(used[1]);
			if (!free)
				return local;
			slot = BITS_PER_LONG;
		}
		slot += __builtin_ctzl(free);
	} while (test_and_set_bit_lock(slot, used));
	memory = (void *)used + slot * BULKHEAD_SLOT_SIZE;
	*(void **)(memory + BULKHEAD_SLOT_SIZE - sizeof(local)) = local;
	return memory;
}
EXPORT_SYMBOL(bulkhead_borrow_slot);

void bulkhead_return_slot(const struct bulkhead_movable_label *label, void *slot)
{
	u32 key = READ_ONCE(label->key);
	size_t offset = slot - bulkhead_root.slots[key];

	if (key && offset < BULKHEAD_POOL_SIZE)
		clear_bit_unlock(offset % CPU_BYTES / BULKHEAD_SLOT_SIZE, slot - offset % CPU_BYTES);
}
EXPORT_SYMBOL(bulkhead_return_slot);

void bulkhead_place_locals(const struct bulkhead_labels *labels, u32 compartment)
{
	const struct bulkhead_object *object;
	size_t i;

	for (i = 0; i < labels->nr_movables; i++) {
		struct bulkhead_movable_label *label = &labels->movables[i];
		struct bulkhead_slice run = bulkhead_find_objects(label->name);

		bulkhead_for_each(object, objects, run)
			if (object->owner == compartment && bulkhead_key_of_object(object))
				/* Pairs with the load in bulkhead_borrow_slot(). */
				smp_store_release(&label->key, bulkhead_key_of_object(object));
	}
}
