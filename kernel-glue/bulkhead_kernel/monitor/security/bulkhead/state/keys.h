/* SPDX-License-Identifier: GPL-2.0 */
/* Which key an address has. */

#ifndef _BULKHEAD_STATE_KEYS_H
#define _BULKHEAD_STATE_KEYS_H

#include "state/calls.h"
#include "state/ledger.h"

int bulkhead_key_at(unsigned long address);
void bulkhead_require_core_memory(unsigned long start, size_t size);

static inline bool bulkhead_is_readable(unsigned long address)
{
	int key = bulkhead_key_at(address);

	return key >= 0 && key != BULKHEAD_KEY_CODE;
}

/* Says whether the module on a stack may write an address with no check, in whichever space. */
static __always_inline bool bulkhead_may_write(u16 slot, unsigned long address)
{
	unsigned long frame = PFN_DOWN(address - PAGE_OFFSET);
	u32 tag;

	if (frame >= bulkhead_root.nr_pages) {
		if (bulkhead_is_on_stack(slot, address, 1))
			return true;
		frame = bulkhead_frame_at(address);
	}
	tag = bulkhead_tag_of(frame);
	if (tag < BULKHEAD_KEYS)
		return !(bulkhead_switchboard.rights[slot] & WRITE_DISABLE(tag));
	return tag == BULKHEAD_TAG_OF(bulkhead_switchboard.owners[slot] - 1);
}

/* Pools are filled from boot on. Their pages get the key only once a policy has confirmed it. */
static inline u32 bulkhead_tag_in_force(u32 tag)
{
	if (!READ_ONCE(bulkhead_root.active))
		return 0;
	return tag < BULKHEAD_KEYS && bulkhead_root.idle_keys & BIT(tag) ? 0 : tag;
}

#endif /* _BULKHEAD_STATE_KEYS_H */
