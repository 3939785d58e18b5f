/* SPDX-License-Identifier: GPL-2.0 */
/* One policy, with all that is derived from it and goes when it is replaced. */

#ifndef _BULKHEAD_STATE_EDITION_H
#define _BULKHEAD_STATE_EDITION_H

#include "state/log.h"

/* An open call names its function by an edition's number, which must not come again. */
#define BULKHEAD_EDITIONS	BIT(BULKHEAD_EDITION_BITS)

/* Made by the core, and then put under the monitor's key. All that it leads to follows it. */
struct bulkhead_edition {
	size_t size, blob_size;
	const void *blob;
	struct bulkhead_policy policy;
	struct bulkhead_entries entries;
	struct bulkhead_index object_index, gate_index;
	struct bulkhead_log log;
	/* For each module that is loaded, in the order of their list. */
	u32 nr_modules;
	struct bulkhead_entries modules[];
};

static inline void bulkhead_open_edition(struct bulkhead_edition *edition)
{
	bulkhead_root.edition = edition;
	bulkhead_root.policy = edition->policy;
	bulkhead_root.entries = edition->entries;
	bulkhead_root.object_index = edition->object_index;
	bulkhead_root.gate_index = edition->gate_index;
	bulkhead_root.log = &edition->log;
}

#endif /* _BULKHEAD_STATE_EDITION_H */
