/* SPDX-License-Identifier: GPL-2.0 */
/* Looks things up in the loaded policy. */

#ifndef _BULKHEAD_POLICY_H
#define _BULKHEAD_POLICY_H

#include "monitor.h"

/* An address that a gate may lead to. Several functions of the policy may share one. */
struct bulkhead_entry {
	unsigned long address;
	/* Where the call goes on: behind the stub, for a module's function. */
	unsigned long body;
	u32 function;
};

#define bulkhead_for_each(item, table, slice)						\
	for (item = bulkhead_root.policy.table + (slice).first;				\
	     item < bulkhead_root.policy.table + (slice).first + (slice).length; item++)

static inline const char *bulkhead_string(u32 offset)
{
	return offset == BULKHEAD_NONE ? "" : bulkhead_root.policy.strings + offset;
}

static inline const char *bulkhead_compartment_name(u32 compartment)
{
	return bulkhead_string(bulkhead_root.policy.compartments[compartment].name);
}

size_t bulkhead_bisect(const void *key, const void *table, size_t count, size_t size,
		       int (*compare)(const void *key, const void *item));
int bulkhead_compare_addresses(const void *first, const void *second);

u32 bulkhead_compartment_of(const char *module);
struct bulkhead_slice bulkhead_find_functions(u32 compartment, const char *name);
struct bulkhead_slice bulkhead_find_objects(const char *name);
struct bulkhead_slice bulkhead_find_sites(const char *function, u32 line);
const struct bulkhead_gate *bulkhead_find_gate(u32 source, u32 function);

#endif /* _BULKHEAD_POLICY_H */
