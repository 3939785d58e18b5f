/* SPDX-License-Identifier: GPL-2.0 */
/* PKS itself, and how the core asks for a page to change hands. */

#ifndef _BULKHEAD_KEYS_H
#define _BULKHEAD_KEYS_H

#include "ledger.h"

const char *bulkhead_why_unavailable(void);
int bulkhead_key_at(unsigned long address);

int bulkhead_retag(const void *start, size_t size, u32 tag);
int bulkhead_retag_loosely(const void *start, size_t size, u32 tag);
int bulkhead_retag_surely(const void *start, size_t size, u32 tag);
void bulkhead_retag_percpu(void __percpu *start, size_t size, u32 tag);

static inline bool bulkhead_is_readable(unsigned long address)
{
	int key = bulkhead_key_at(address);

	return key >= 0 && key != BULKHEAD_KEY_CODE;
}

/* Says whether the running compartment has the key of an address. Interrupts must be off. */
static inline bool bulkhead_can_write(unsigned long address)
{
	int key = bulkhead_key_at(address);

	return key >= 0 && !(bulkhead_cpu(smp_processor_id())->rights & WRITE_DISABLE(key));
}

/* Pools are filled from boot on. Their pages get the key only once a policy has confirmed it. */
static inline u32 bulkhead_tag_in_force(u32 tag)
{
	if (!READ_ONCE(bulkhead_root.active))
		return 0;
	return tag < BULKHEAD_KEYS && bulkhead_root.idle_keys & BIT(tag) ? 0 : tag;
}

#endif /* _BULKHEAD_KEYS_H */
