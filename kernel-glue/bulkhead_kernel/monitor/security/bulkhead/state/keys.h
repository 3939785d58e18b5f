/* SPDX-License-Identifier: GPL-2.0 */
/* Which key an address has. */

#ifndef _BULKHEAD_STATE_KEYS_H
#define _BULKHEAD_STATE_KEYS_H

#include <linux/mm.h>
#include <asm/sections.h>

#include "state/calls.h"
#include "state/ledger.h"

int bulkhead_key_at(unsigned long address);
void bulkhead_require_core_memory(unsigned long start, size_t size);

static inline bool bulkhead_is_readable(unsigned long address)
{
	int key = bulkhead_key_at(address);

	return key >= 0 && key != BULKHEAD_KEY_CODE;
}

/* Returns the frame of an address, or a number past all frames. Most need no walk. */
static __always_inline unsigned long bulkhead_frame_of(unsigned long address)
{
	unsigned long frame = PFN_DOWN(address - PAGE_OFFSET);

	if (likely(frame < bulkhead_root.nr_pages))
		return frame;
	if (address - (unsigned long)_text < _end - _text)
		return PHYS_PFN(__pa_symbol(address));
	return address < PAGE_OFFSET ? -1 : bulkhead_frame_at(address);
}

/* Says whether the module on a stack may write what has a tag, in whichever space. */
static __always_inline bool bulkhead_has_key(u16 slot, u32 tag)
{
	if (tag < BULKHEAD_KEYS)
		return !(bulkhead_switchboard.rights[slot] & WRITE_DISABLE(tag));
	return tag == BULKHEAD_TAG_OF(bulkhead_switchboard.owners[slot] - 1);
}

static __always_inline bool bulkhead_may_write(u16 slot, unsigned long address)
{
	return bulkhead_is_on_stack(slot, address, 1) ||
	       bulkhead_has_key(slot, bulkhead_tag_of(bulkhead_frame_of(address)));
}

/* Pools are filled from boot on. Their pages get the key only once a policy has confirmed it. */
static inline u32 bulkhead_tag_in_force(u32 tag)
{
	if (!READ_ONCE(bulkhead_root.active))
		return 0;
	return tag < BULKHEAD_KEYS && bulkhead_root.idle_keys & BIT(tag) ? 0 : tag;
}

#endif /* _BULKHEAD_STATE_KEYS_H */
