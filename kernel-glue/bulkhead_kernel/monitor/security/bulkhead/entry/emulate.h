/* SPDX-License-Identifier: GPL-2.0 */
/* Makes a store of an integer in place of the code that faulted. */

#ifndef _BULKHEAD_ENTRY_EMULATE_H
#define _BULKHEAD_ENTRY_EMULATE_H

#include "entry/stores.h"

/* What one instruction would do. */
struct bulkhead_effect {
	/* @old is known only if the instruction reads it. */
	u64 old, new;
	bool reads;
	/* The registers afterwards. */
	struct pt_regs regs;
};

bool bulkhead_foresee(struct bulkhead_store *store, const struct pt_regs *regs,
		      struct bulkhead_effect *effect);

#endif /* _BULKHEAD_ENTRY_EMULATE_H */
