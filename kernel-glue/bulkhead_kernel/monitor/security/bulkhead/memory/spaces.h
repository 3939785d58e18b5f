/* SPDX-License-Identifier: GPL-2.0 */
/* Address spaces. Each gives the modules' keys to its own residents. */

#ifndef _BULKHEAD_MEMORY_SPACES_H
#define _BULKHEAD_MEMORY_SPACES_H

#include "state/ledger.h"

/* Linux's own PCIDs are below this one, which is for a space's root with a task's lower half. */
#define BULKHEAD_LENT_PCID	15
#define BULKHEAD_MAX_SPACES	(BULKHEAD_PCIDS - BULKHEAD_LENT_PCID - 1)
#define BULKHEAD_SPARE_ORDER	3
/* What allocations in atomic context can use up before the worker runs. */
#define BULKHEAD_SPARES		64

struct bulkhead_space {
	/* For each key, one more than the compartment that has it here, or 0. */
	u16 residents[BULKHEAD_KEYS];
	/* The frame of its root. It is 0 until the space is first opened, and for space 0. */
	u32 root;
	/* The next space that has a root, or 0. The list starts at space 0. */
	u32 next;
	/* Every page of every resident has its key. */
	bool is_ready;
};

static inline bool bulkhead_resides(u32 compartment, u32 space)
{
	u32 key = bulkhead_root.policy.compartments[compartment].key;

	return bulkhead_root.spaces[space].residents[key] == compartment + 1;
}

/* Only these have direct gates, and so they run in no other space. */
static inline bool bulkhead_is_near(u32 compartment)
{
	return compartment == BULKHEAD_CORE || bulkhead_resides(compartment, 0);
}

/* Returns the space that a compartment runs in, when it is called in @space. */
static inline u32 bulkhead_space_for(u32 compartment, u32 space)
{
	if (bulkhead_is_near(compartment))
		return 0;
	return bulkhead_resides(compartment, space) ? space :
						      bulkhead_root.policy.compartments[compartment].home;
}

static inline unsigned long bulkhead_root_of(u32 space)
{
	return space ? bulkhead_root.spaces[space].root : bulkhead_master();
}

/* For the core, which may sleep in them. */
u32 bulkhead_count_spaces(void);
bool bulkhead_list_residents(void);

/* For the monitor, with the tables' lock held. */
long bulkhead_add_spares(unsigned long frame);
long bulkhead_open_space(u32 space);
bool bulkhead_set_leaf(unsigned long address, u64 *entry, unsigned int level, u64 value, u32 tag);
void bulkhead_follow_entry(unsigned long frame, unsigned int index, u64 old);
void bulkhead_drop_copies(unsigned long frame);
void bulkhead_trim_copies(void);

#endif /* _BULKHEAD_MEMORY_SPACES_H */
