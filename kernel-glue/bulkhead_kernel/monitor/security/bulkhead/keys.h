/* SPDX-License-Identifier: GPL-2.0 */
/* PKS itself, and the keys in page tables. */

#ifndef _BULKHEAD_KEYS_H
#define _BULKHEAD_KEYS_H

#include "monitor.h"

const char *bulkhead_why_unavailable(void);
int bulkhead_prepare_keys(void);
int bulkhead_key_at(unsigned long address);
long bulkhead_mappings_with(u32 key);

unsigned long bulkhead_lock_keys(void);
void bulkhead_unlock_keys(unsigned long flags);
void bulkhead_retag_locked(const void *start, size_t size, u32 key);
void bulkhead_retag(const void *start, size_t size, u32 key);
void bulkhead_retag_percpu(void __percpu *start, size_t size, u32 key);

/* Says whether the running compartment has the key of an address. Interrupts must be off. */
static inline bool bulkhead_can_write(unsigned long address)
{
	int key = bulkhead_key_at(address);

	return key >= 0 && !(bulkhead_cpu(smp_processor_id())->rights & WRITE_DISABLE(key));
}

/* Pools are filled from boot on. Their pages get the key only once a policy has confirmed it. */
static inline u32 bulkhead_key_in_force(u32 key)
{
	return READ_ONCE(bulkhead_root.active) && !(bulkhead_root.idle_keys & BIT(key)) ? key : 0;
}

#endif /* _BULKHEAD_KEYS_H */
