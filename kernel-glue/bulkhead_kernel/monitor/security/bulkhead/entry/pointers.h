/* SPDX-License-Identifier: GPL-2.0 */
/* Which functions a pointer may hold. */

#ifndef _BULKHEAD_ENTRY_POINTERS_H
#define _BULKHEAD_ENTRY_POINTERS_H

#include "state/labels.h"

struct bulkhead_refusal {
	/* BULKHEAD_NONE if the call has none. */
	u32 row;
	unsigned long target, ip;
};

/* Interrupts must be off. */
bool bulkhead_is_target(const struct bulkhead_pointer_label *label, unsigned long target);
bool bulkhead_may_provide(const struct bulkhead_pointer_label *label, u32 tag, unsigned long target);

/* For the monitor. */
long bulkhead_refuse_pointer(u32 source, const void *argument);
void bulkhead_remember_pointer(struct bulkhead_pointer_label *label, unsigned long target);

#endif /* _BULKHEAD_ENTRY_POINTERS_H */
