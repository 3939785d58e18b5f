/* SPDX-License-Identifier: GPL-2.0 */
/* The moment at which the monitor takes the tables, the code and its own memory from the core. */

#ifndef _BULKHEAD_SETUP_TAKEOVER_H
#define _BULKHEAD_SETUP_TAKEOVER_H

#include "state/root.h"

/* The memory that will be the monitor's, or a class's. */
struct bulkhead_holdings {
	struct {
		void *memory;
		size_t size;
		u32 key;
	} all[20 + BULKHEAD_KEYS];
	unsigned int count;
	bool failed;
	/* These are among them. */
	void *ledger, *switches;
};

int bulkhead_take_over(const struct bulkhead_holdings *holdings, bool enforce);

#endif /* _BULKHEAD_SETUP_TAKEOVER_H */
