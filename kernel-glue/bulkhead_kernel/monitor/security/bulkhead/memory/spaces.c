// SPDX-License-Identifier: GPL-2.0
/*
 * Space 0 is Linux's own tables. Another space shares them, but for copies of those that lead to a
 * leaf whose key differs. Where it has no copy of its own it uses a neutral one, in which every
 * compartment's page is foreign. So a page of space 0 needs one copy, however many spaces there are.
 *
 * In the direct map, a compartment's vmalloc pages and variables are foreign in every space. Copies
 * come from a reserve, which gets back those that no longer differ before it grows.
 *
 * Entries that differ are not global, and each space has a fixed PCID where the CPU has them. With
 * PCIDs, a change of such an entry flushes every TLB whole.
 */

#include "memory/shootdown.h"
#include "memory/spaces.h"
#include "memory/tags.h"
#include "state/lookup.h"

#define NEUTRAL		U32_MAX

#define for_each_copy(copy, frame) \
	for (copy = bulkhead_page(frame)->next_copy; copy; copy = bulkhead_page(copy)->next_copy)

/* Returns 0 if there are too many. */
u32 bulkhead_count_spaces(void)
{
	const struct bulkhead_policy *policy = &bulkhead_root.policy;
	u32 i, last = 0;

	for (i = 0; i < policy->nr_spaces; i++)
		last = max(last, policy->spaces[i].space);
	return last < BULKHEAD_MAX_SPACES ? last + 1 : 0;
}

/* Returns false unless each module is alone on its key in each space, and resides in its home. */
bool bulkhead_list_residents(void)
{
	const struct bulkhead_policy *policy = &bulkhead_root.policy;
	const struct bulkhead_residence *row;
	u32 i, key;

	for (row = policy->spaces; row < policy->spaces + policy->nr_spaces; row++) {
		key = policy->compartments[row->compartment].key;
		if (row->compartment == BULKHEAD_CORE)
			continue;
		if (key < BULKHEAD_FIRST_KEY || bulkhead_root.class_keys & BIT(key) ||
		    bulkhead_root.spaces[row->space].residents[key])
			return false;
		bulkhead_root.spaces[row->space].residents[key] = row->compartment + 1;
	}
	for (i = 0; i < policy->nr_compartments; i++)
		if (i != BULKHEAD_CORE && (policy->compartments[i].home >= bulkhead_root.nr_spaces ||
					   !bulkhead_resides(i, policy->compartments[i].home)))
			return false;
	bulkhead_root.spaces[0].is_ready = true;
	return true;
}

static void give_spare(unsigned long frame)
{
	struct bulkhead_page *page = bulkhead_page(frame);

	page->kind = BULKHEAD_COPY;
	page->next_copy = bulkhead_root.spares;
	bulkhead_root.spares = frame;
	bulkhead_root.nr_spares++;
}

long bulkhead_add_spares(unsigned long frame)
{
	unsigned int i = 0;

	while (i < BIT(BULKHEAD_SPARE_ORDER) && frame + i && frame + i <= U32_MAX &&
	       bulkhead_kind_of(frame + i) == BULKHEAD_OPEN &&
	       !bulkhead_tag_frame(frame + i, BULKHEAD_KEY_MONITOR))
		give_spare(frame + i++);
	bulkhead_shoot_down(0, 0);
	return i == BIT(BULKHEAD_SPARE_ORDER) ? 0 : -EPERM;
}

/* The caller has had every CPU forget the table. */
void bulkhead_drop_copies(unsigned long frame)
{
	struct bulkhead_page *page = bulkhead_page(frame);
	unsigned long copy;

	while ((copy = page->next_copy)) {
		page->next_copy = bulkhead_page(copy)->next_copy;
		give_spare(copy);
	}
}

static unsigned long copy_for(unsigned long frame, u32 space)
{
	unsigned long copy;

	for_each_copy(copy, frame)
		if (bulkhead_page(copy)->space == space)
			break;
	return copy;
}

/* Returns the table that a space uses in place of one of Linux's. */
static unsigned long as_seen(unsigned long frame, u32 space)
{
	return copy_for(frame, space) ?: copy_for(frame, NEUTRAL) ?: frame;
}

/* Brings one entry of a table's copies up to date. It held @old in Linux's table. */
void bulkhead_follow_entry(unsigned long frame, unsigned int index, u64 old)
{
	unsigned int cpu, level = bulkhead_kind_of(frame) & BULKHEAD_LEVEL_MASK;
	u64 value = READ_ONCE(bulkhead_table(frame)[index]), new, *entry;
	unsigned long copy;

	for_each_copy(copy, frame) {
		entry = bulkhead_table(copy) + index;
		new = value;
		if (entry_is_link(value, level) && bulkhead_page(linked_frame(value)))
			new = (value & ~PTE_PFN_MASK) |
			      PFN_PHYS(as_seen(linked_frame(value), bulkhead_page(copy)->space));
		else if (entry_key(value) == entry_key(old))
			new = entry_with_key(value, entry_key(*entry));
		WRITE_ONCE(*entry, new);
	}
	if (level != bulkhead_top_level())
		return;
	for_each_possible_cpu(cpu) {
		const struct bulkhead_cpu *each = bulkhead_cpu(cpu);

		if (each->lent_root)
			WRITE_ONCE(bulkhead_table(each->lent_root)[index],
				   bulkhead_table(bulkhead_root_of(each->lent_to))[index]);
	}
}

static bool is_same(unsigned long first, unsigned long second)
{
	const u64 *a = bulkhead_table(first), *b = bulkhead_table(second);
	unsigned int i = 0;

	while (i < PTRS_PER_PTE && !((a[i] ^ b[i]) & ~(_PAGE_ACCESSED | _PAGE_DIRTY)))
		i++;
	return i == PTRS_PER_PTE;
}

static void trim(unsigned long frame, unsigned int level)
{
	unsigned long child, copy;
	unsigned int i;
	u32 *link;

	for (i = 0; level > 1 && i < PTRS_PER_PTE; i++) {
		u64 entry = bulkhead_table(frame)[i];

		child = linked_frame(entry);
		if (!entry_is_link(entry, level) || bulkhead_kind_of(child) < BULKHEAD_KERNEL_TABLE ||
		    !bulkhead_page(child)->next_copy)
			continue;
		trim(child, level - 1);
		for (link = &bulkhead_page(child)->next_copy; (copy = *link);) {
			struct bulkhead_page *page = bulkhead_page(copy);

			if (is_same(copy, page->space == NEUTRAL ? child : as_seen(child, NEUTRAL))) {
				*link = page->next_copy;
				give_spare(copy);
			} else {
				link = &page->next_copy;
			}
		}
		bulkhead_follow_entry(frame, i, entry);
	}
}

/* Makes a spare of each copy that is the same as the table that would stand in for it. */
void bulkhead_trim_copies(void)
{
	trim(bulkhead_master(), bulkhead_top_level());
	bulkhead_shoot_down(0, 0);
}

/* These two return 0 if there is no spare page. Entry code takes an odd root for a process's own. */
static unsigned long take_spare(bool is_root)
{
	u32 frame, *link = &bulkhead_root.spares;

	while (BULKHEAD_TWO_ROOTS && is_root && *link % 2)
		link = &bulkhead_page(*link)->next_copy;
	frame = *link;
	if (bulkhead_root.nr_spares <= BULKHEAD_SPARES)
		irq_work_queue(&bulkhead_alarm);
	if (frame) {
		*link = bulkhead_page(frame)->next_copy;
		bulkhead_root.nr_spares--;
	}
	return frame;
}

static unsigned long own_copy(unsigned long frame, u32 space)
{
	unsigned long copy = copy_for(frame, space);
	struct bulkhead_page *page;

	if (copy)
		return copy;
	copy = take_spare(frame == bulkhead_master() && space != NEUTRAL);
	if (!copy)
		return 0;
	page = bulkhead_page(copy);
	memcpy(bulkhead_table(copy), bulkhead_table(as_seen(frame, space)), PAGE_SIZE);
	page->space = space;
	page->next_copy = bulkhead_page(frame)->next_copy;
	bulkhead_page(frame)->next_copy = copy;
	return copy;
}

/* Gives a space copies of its own down to a leaf, and returns that. NULL for lack of spare pages. */
static u64 *own_leaf(u32 space, unsigned long address)
{
	unsigned long frame = bulkhead_master(), copy = own_copy(frame, space), child;
	unsigned int index, level;
	bool is_new;
	u64 entry;

	for (level = bulkhead_top_level(); copy; level--, frame = child) {
		index = index_at_level(address, level);
		entry = bulkhead_table(frame)[index];
		if (!entry_is_link(entry, level))
			return bulkhead_table(copy) + index;
		child = linked_frame(entry);
		is_new = !copy_for(child, space);
		copy = own_copy(child, space);
		if (!copy || !is_new)
			continue;
		bulkhead_follow_entry(frame, index, entry);
		/* Linux's table is about to get a key that a CPU in another space must not see. */
		if (space == NEUTRAL)
			bulkhead_shoot_down(0, 0);
	}
	return NULL;
}

/*
 * Sets a leaf in every space, with the key that the tag has there. Returns false if the owner lacks
 * its key in some space, for want of a copy. The page is foreign there, and so safe.
 */
bool bulkhead_set_leaf(unsigned long address, u64 *entry, unsigned int level, u64 value, u32 tag)
{
	unsigned long frame = PHYS_PFN(__pa(entry)), copy;
	u32 key = tag < BULKHEAD_KEYS ? tag : BULKHEAD_KEY_FOREIGN, owner = tag - BULKHEAD_KEYS;
	u32 space = 0;
	bool is_whole = true;
	u64 *own;

	value = entry_with_key(value, key);
	WRITE_ONCE(*entry, value);
	for_each_copy(copy, frame)
		WRITE_ONCE(bulkhead_table(copy)[index_at_level(address, level)], value);
	if (tag < BULKHEAD_KEYS)
		return true;
	do {
		if (!bulkhead_resides(owner, space))
			continue;
		own = own_leaf(space ?: NEUTRAL, address);
		if (own)
			WRITE_ONCE(*(space ? own : entry),
				   entry_with_key(value, bulkhead_root.domains[owner].key));
		is_whole &= !!own;
	} while ((space = bulkhead_root.spaces[space].next));
	return is_whole;
}

/* Gives @guest's pages their key in @space. They are the leaves with that key in its home. */
static bool invite(u32 guest, u32 space, unsigned long frame, unsigned int level, unsigned long base)
{
	u32 home = bulkhead_root.policy.compartments[guest].home;
	u32 i, key = bulkhead_root.domains[guest].key;
	unsigned long copy = copy_for(frame, home ?: NEUTRAL);
	u64 entry, *own;

	for (i = 0; copy && i < PTRS_PER_PTE; i++) {
		entry = bulkhead_table(frame)[i];
		if (entry_is_link(entry, level)) {
			if (!invite(guest, space, linked_frame(entry), level - 1,
				    address_at(base, i, level)))
				return false;
		} else if (entry_key(home ? bulkhead_table(copy)[i] : entry) == key) {
			own = own_leaf(space, address_at(base, i, level));
			if (!own)
				return false;
			WRITE_ONCE(*own, entry_with_key(entry, key));
		}
	}
	return true;
}

/* After -ENOMEM, it can go on with more spare pages. No CPU is in a space until it is ready. */
long bulkhead_open_space(u32 number)
{
	struct bulkhead_space *space = &bulkhead_root.spaces[number];
	u32 cpu, key, guest;

	if (space->is_ready)
		return 0;
	for_each_possible_cpu(cpu) {
		bulkhead_cpu(cpu)->lent_root = bulkhead_cpu(cpu)->lent_root ?: take_spare(true);
		if (!bulkhead_cpu(cpu)->lent_root)
			return -ENOMEM;
	}
	if (!space->root) {
		space->root = own_copy(bulkhead_master(), number);
		if (!space->root)
			return -ENOMEM;
		space->next = bulkhead_root.spaces[0].next;
		bulkhead_root.spaces[0].next = number;
	}
	for (key = BULKHEAD_FIRST_KEY; key < BULKHEAD_KEYS; key++) {
		guest = space->residents[key] - 1;
		if (space->residents[key] && bulkhead_root.domains[guest].key &&
		    !invite(guest, number, bulkhead_master(), bulkhead_top_level(), 0))
			return -ENOMEM;
	}
	space->is_ready = true;
	return 0;
}
