// SPDX-License-Identifier: GPL-2.0
/* Counts the key faults on each object. */

#include <linux/jhash.h>

#include "state/stats.h"

/* How far from its place a record may lie. Faults that find no room count only in the total. */
#define MAX_PROBES	32

void bulkhead_count_fault(const struct bulkhead_event *event)
{
	char name[BULKHEAD_NAME_SIZE];
	u32 hash, i;

	bulkhead_name_object(name, event);
	hash = jhash(name, strlen(name), event->compartment) ?: 1;
	for (i = 0; i < MAX_PROBES; i++) {
		struct bulkhead_faults *record =
			&bulkhead_root.faults[(hash + i) % BULKHEAD_FAULT_RECORDS];

		if (!READ_ONCE(record->hash)) {
			arch_spin_lock(&bulkhead_root.lock);
			if (!record->hash) {
				record->compartment = event->compartment;
				strscpy(record->object, name, sizeof(record->object));
				/* Pairs with the load in show_faults(). */
				smp_store_release(&record->hash, hash);
			}
			arch_spin_unlock(&bulkhead_root.lock);
		}
		if (record->hash == hash) {
			WRITE_ONCE(record->ip, event->ip);
			atomic64_inc(&record->count);
			return;
		}
	}
}
