/* SPDX-License-Identifier: GPL-2.0 */
/* A hash index into a table that does not change. */

#ifndef _BULKHEAD_POLICY_INDEX_H
#define _BULKHEAD_POLICY_INDEX_H

#include <linux/hash.h>
#include <linux/limits.h>
#include <linux/log2.h>

struct bulkhead_index {
	/* Each is 0, or one more than the number of a record. At least half are 0. */
	u32 *slots;
	u32 mask;
};

static inline size_t bulkhead_index_slots(u32 records)
{
	return roundup_pow_of_two(2 * (size_t)records + 2);
}

/* @slots must be zeroed. */
static inline struct bulkhead_index bulkhead_new_index(u32 *slots, u32 records)
{
	return (struct bulkhead_index){ slots, bulkhead_index_slots(records) - 1 };
}

/* Only a hash's top bits spread addresses that are aligned. */
static inline u32 bulkhead_index_start(const struct bulkhead_index *index, u64 key)
{
	return hash_64(key, 32) * ((u64)index->mask + 1) >> 32;
}

static inline void bulkhead_index_add(struct bulkhead_index *index, u64 key, u32 record)
{
	u32 at = bulkhead_index_start(index, key);

	while (index->slots[at & index->mask])
		at++;
	index->slots[at & index->mask] = record + 1;
}

/* Returns the next record that may have @key, or U32_MAX. @probes starts at 0. */
static inline u32 bulkhead_index_next(const struct bulkhead_index *index, u64 key, u32 *probes)
{
	return index->slots[(bulkhead_index_start(index, key) + (*probes)++) & index->mask] - 1;
}

#endif /* _BULKHEAD_POLICY_INDEX_H */
