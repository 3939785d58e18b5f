/* SPDX-License-Identifier: GPL-2.0 */
/* Looks things up in the loaded policy. */

#ifndef _BULKHEAD_STATE_LOOKUP_H
#define _BULKHEAD_STATE_LOOKUP_H

#include "state/root.h"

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

bool bulkhead_run_has(const u32 *table, struct bulkhead_slice run, u32 number);

static inline bool bulkhead_is_among(struct bulkhead_slice members, u32 compartment)
{
	return bulkhead_run_has(bulkhead_root.policy.members, members, compartment);
}

/* Within a compartment, only rules count. */
static inline bool bulkhead_check_applies(const struct bulkhead_check *check,
					  const struct bulkhead_function *callee, u32 source)
{
	return (check->source == BULKHEAD_NONE || check->source == source) &&
	       (callee->compartment != source || check->origin == BULKHEAD_ORIGIN_RULE);
}

/* These also serve a policy that is not in force yet. */
bool bulkhead_is_ruled(const struct bulkhead_policy *policy, u32 function);
struct bulkhead_index bulkhead_index_objects(const struct bulkhead_policy *policy, u32 *slots);
struct bulkhead_index bulkhead_index_gates(const struct bulkhead_policy *policy, u32 *slots);
struct bulkhead_slice bulkhead_find_functions(const struct bulkhead_policy *policy, u32 compartment,
					      const char *name);

u32 bulkhead_key_of_object(const struct bulkhead_object *object);
u32 bulkhead_compartment_of(const char *module);
struct bulkhead_slice bulkhead_find_objects(const char *name);
struct bulkhead_slice bulkhead_find_sites(const char *function, u32 line);
struct bulkhead_slice bulkhead_find_pointers(const char *object);

static inline u64 bulkhead_gate_key(u32 source, u32 function)
{
	return (u64)source << 32 | function;
}

/* Of a direct and an indirect gate to one function, it returns the direct one. */
static __always_inline const struct bulkhead_gate *bulkhead_find_gate(u32 source, u32 function)
{
	const struct bulkhead_gate *gates = bulkhead_root.policy.gates;
	u64 key = bulkhead_gate_key(source, function);
	u32 i, probes = 0;

	while ((i = bulkhead_index_next(&bulkhead_root.gate_index, key, &probes)) != U32_MAX)
		if (gates[i].source == source && gates[i].function == function)
			return &gates[i];
	return NULL;
}

#endif /* _BULKHEAD_STATE_LOOKUP_H */
