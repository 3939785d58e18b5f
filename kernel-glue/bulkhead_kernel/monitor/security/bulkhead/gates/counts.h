/* SPDX-License-Identifier: GPL-2.0 */
/* How often each gate has changed rights. */

#ifndef _BULKHEAD_GATES_COUNTS_H
#define _BULKHEAD_GATES_COUNTS_H

#include "state/root.h"

/* For each route of the switchboard. */
DECLARE_PER_CPU(u64 *, bulkhead_counts);

int bulkhead_begin_counts(void);
void bulkhead_end_counts(void);
atomic64_t *bulkhead_swap_counts(atomic64_t *zeros);
void bulkhead_count_call(const struct bulkhead_route *route, int index);
void bulkhead_keep_retired_counts(void);
u64 *bulkhead_count_gates(void);

#endif /* _BULKHEAD_GATES_COUNTS_H */
