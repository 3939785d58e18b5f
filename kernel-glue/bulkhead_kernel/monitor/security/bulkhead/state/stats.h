/* SPDX-License-Identifier: GPL-2.0 */
/* The counters behind `bulkheadctl stats`. */

#ifndef _BULKHEAD_STATE_STATS_H
#define _BULKHEAD_STATE_STATS_H

#include "state/log.h"

#define BULKHEAD_FAULT_RECORDS	1024

/* The key faults of one compartment on one object. */
struct bulkhead_faults {
	/* 0 while the record is unused. Set last, and then never changed. */
	u32 hash;
	u32 compartment;
	char object[BULKHEAD_NAME_SIZE];
	/* The latest instruction. */
	unsigned long ip;
	atomic64_t count;
};

static inline void bulkhead_count(u32 compartment, enum bulkhead_counter counter)
{
	atomic64_inc(&bulkhead_root.domains[compartment].counters[counter]);
}

void bulkhead_count_fault(const struct bulkhead_event *event);

#endif /* _BULKHEAD_STATE_STATS_H */
