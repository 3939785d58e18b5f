/* SPDX-License-Identifier: GPL-2.0 */
/* The monitor's own record of each page of RAM: what it is, whose, and how often it is mapped. */

#ifndef _BULKHEAD_STATE_LEDGER_H
#define _BULKHEAD_STATE_LEDGER_H

#include <linux/mm.h>

#include "state/root.h"

#define ENTRY_KEY_SHIFT	_PAGE_BIT_PKEY_BIT0
#define ENTRY_KEY_MASK	_PAGE_PKEY_MASK

/* Beyond the keys, which are the same in every space, a tag names a compartment. */
#define BULKHEAD_TAG_OF(compartment)	(BULKHEAD_KEYS + (compartment))
#define BULKHEAD_MAX_COMPARTMENTS	(U16_MAX - BULKHEAD_KEYS)

/* For a table, its level is added. Level 1 holds PTEs. */
enum bulkhead_kind {
	/* The core may map it anywhere. */
	BULKHEAD_OPEN = 0,
	/* It gets no further mapping that could change it, or that could read code. */
	BULKHEAD_GUARDED = 8,
	BULKHEAD_USER_TABLE = 16,
	BULKHEAD_KERNEL_TABLE = 24,
	/* A space's copy of a kernel table, a spare page for one, or a part of a process's own root. */
	BULKHEAD_COPY = 32,
};

#define BULKHEAD_LEVEL_MASK	7

struct bulkhead_page {
	/* The leaves that let it be written, or that have a key. */
	atomic_t mappings;
	union {
		/* Of a table, the entries and CPUs that lead to it. Any other's tag is fixed. */
		atomic_t links;
		u32 space;
	};
	union {
		/* The frame of a kernel table's next copy, or 0. */
		u32 next_copy;
		/* The entries of a user table that are not zero. */
		u32 nr_used;
	};
	u16 tag;
	u8 kind;
	/* Guards a user table's entries. &bulkhead_root.tables_lock guards all else. */
	u8 is_locked;
};

/* Returns NULL until a policy is loaded, and for a device's memory. */
static inline struct bulkhead_page *bulkhead_page(unsigned long frame)
{
	return frame < bulkhead_root.nr_pages ? &bulkhead_root.pages[frame] : NULL;
}

static inline u32 bulkhead_kind_of(unsigned long frame)
{
	return frame < bulkhead_root.nr_pages ? READ_ONCE(bulkhead_root.pages[frame].kind) : 0;
}

static inline u32 bulkhead_tag_of(unsigned long frame)
{
	return frame < bulkhead_root.nr_pages ? READ_ONCE(bulkhead_root.pages[frame].tag) : 0;
}

static inline unsigned int bulkhead_top_level(void)
{
	return pgtable_l5_enabled() ? 5 : 4;
}

static inline unsigned long bulkhead_master(void)
{
	return PHYS_PFN(__pa_symbol(swapper_pg_dir));
}

static inline u64 *bulkhead_table(unsigned long frame)
{
	return pfn_to_kaddr(frame);
}

static inline unsigned long pages_at_level(unsigned int level)
{
	return BIT(9 * (level - 1));
}

static inline unsigned int index_at_level(unsigned long address, unsigned int level)
{
	return address >> (PAGE_SHIFT + 9 * (level - 1)) & (PTRS_PER_PTE - 1);
}

/* Returns the address that an entry maps, in a table that starts at @base. */
static inline unsigned long address_at(unsigned long base, unsigned int index, unsigned int level)
{
	base += index * pages_at_level(level) * PAGE_SIZE;
	return level == bulkhead_top_level() ? __canonical_address(base, 12 + 9 * level) : base;
}

static inline bool entry_is_leaf(u64 entry, unsigned int level)
{
	return level == 1 || entry & _PAGE_PSE;
}

static inline bool entry_is_link(u64 entry, unsigned int level)
{
	return entry & _PAGE_PRESENT && !entry_is_leaf(entry, level);
}

static inline unsigned long linked_frame(u64 entry)
{
	return PHYS_PFN(entry & PTE_PFN_MASK);
}

/* In a large page's entry, the lowest of those bits has another use. */
static inline unsigned long leaf_frame(u64 entry, unsigned int level)
{
	return linked_frame(entry) & -pages_at_level(level);
}

/* The CPU's own number, which is a process's key if the entry is a process's. */
static inline u32 raw_key(u64 entry)
{
	return (entry & ENTRY_KEY_MASK) >> ENTRY_KEY_SHIFT;
}

/* The rest are for the kernel's entries. Linux gives those no key, which stands for the core's. */
static inline u32 entry_key(u64 entry)
{
	return max_t(u32, raw_key(entry), KEY_BASE) - KEY_BASE;
}

static inline u64 entry_with_key(u64 entry, u32 key)
{
	entry &= ~ENTRY_KEY_MASK;
	/* A global entry would last into a process's root. */
	if (BULKHEAD_TWO_ROOTS && entry & _PAGE_PRESENT)
		entry = (entry | _PAGE_USER) & ~_PAGE_GLOBAL;
	return key || entry & _PAGE_PRESENT ? entry | (u64)(KEY_BASE + key) << ENTRY_KEY_SHIFT : entry;
}

/* Returns what Linux has asked for, as a table of @kind has to hold it. */
static inline u64 entry_as_kept(u64 entry, u32 kind)
{
	unsigned int level = kind & BULKHEAD_LEVEL_MASK;

	if (!BULKHEAD_TWO_ROOTS || !(entry & _PAGE_PRESENT))
		return entry;
	/* This stands for SMEP. */
	if (kind - level == BULKHEAD_USER_TABLE)
		return level == bulkhead_top_level() ? entry | _PAGE_NX : entry;
	return entry_is_leaf(entry, level) ? entry_with_key(entry, entry_key(entry)) : entry | _PAGE_USER;
}

/* Says whether a leaf is in &bulkhead_page.mappings. A process's key is not one of the monitor's. */
static inline bool leaf_counts(u64 entry, bool is_user)
{
	if (!(entry & _PAGE_PRESENT))
		return false;
	return is_user ? entry & bulkhead_root.writing_bits : entry & _PAGE_RW || entry_key(entry);
}

/* Returns the leaf for an address, or the entry that is not present. */
static __always_inline u64 *bulkhead_walk(unsigned long root, unsigned long address,
					  unsigned int *level)
{
	u64 *table = bulkhead_table(root), *entry, value;
	unsigned int at;

#pragma unroll
	for (at = CONFIG_PGTABLE_LEVELS; at; at--) {
		if (at > bulkhead_top_level())
			continue;
		entry = table + index_at_level(address, at);
		value = READ_ONCE(*entry);
		*level = at;
		if (!entry_is_link(value, at))
			break;
		table = __va(value & PTE_PFN_MASK);
	}
	return entry;
}

long bulkhead_frame_at(unsigned long address);
void bulkhead_count_entry(u64 entry, unsigned int level, bool is_user, int step);
void bulkhead_copy_upper_half(u64 *root);
void bulkhead_begin_ledger(struct bulkhead_page *pages);

#endif /* _BULKHEAD_STATE_LEDGER_H */
