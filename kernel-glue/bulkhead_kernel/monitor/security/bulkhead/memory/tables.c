// SPDX-License-Identifier: GPL-2.0
/*
 * Judges and makes each change of a page table. A page becomes a table when it is first linked, and
 * keeps its kind and level until it is released, since a CPU may have cached the link.
 *
 * An entry is counted before it is judged, and a page's kind changes before its counts are read. So
 * of two CPUs that race, one sees the other, and a process's tables need no common lock.
 */

#include "memory/shootdown.h"
#include "memory/spaces.h"
#include "memory/tables.h"
#include "memory/tags.h"
#include "state/calls.h"
#include "state/log.h"

#define SET_BY_CPU	(_PAGE_ACCESSED | _PAGE_DIRTY)
/* What set_memory_ro() and its kin may change of a compartment's or a class's page. */
#define ADJUSTABLE	(SET_BY_CPU | _PAGE_RW | _PAGE_PWT | _PAGE_PCD | _PAGE_SOFTW1 | _PAGE_SOFT_DIRTY)

static bool refuse(const char *rule)
{
	return rule && bulkhead_refuse("table", "a page table", rule);
}

void bulkhead_lock_table(struct bulkhead_page *page)
{
	while (xchg(&page->is_locked, true))
		cpu_relax();
}

static bool is_called_by(u32 compartment)
{
	const struct bulkhead_call *call;

	bulkhead_for_each_call(call)
		if (bulkhead_owner_of(call->running) == compartment)
			return true;
	return false;
}

static const char *judge_alias(u64 entry, unsigned int level)
{
	unsigned long frame = leaf_frame(entry, level);
	unsigned long end = min(frame + pages_at_level(level), bulkhead_root.nr_pages);

	for (; frame < end; frame++) {
		u32 tag = bulkhead_tag_of(frame);

		if (bulkhead_kind_of(frame) == BULKHEAD_OPEN)
			continue;
		if (tag == BULKHEAD_KEY_CODE)
			return "code has no other mapping";
		/* A driver may map its own buffer, into a process for one. */
		if (entry & bulkhead_root.writing_bits &&
		    (tag < BULKHEAD_KEYS || !is_called_by(tag - BULKHEAD_KEYS)))
			return "a keyed page has no other writable mapping";
	}
	return NULL;
}

/* Returns the rule that a counted entry breaks in a table of @kind, or NULL. */
static const char *judge_new(u64 entry, u32 kind)
{
	unsigned int level = kind & BULKHEAD_LEVEL_MASK;
	bool is_user = kind - level == BULKHEAD_USER_TABLE;

	if (!(entry & _PAGE_PRESENT))
		return !is_user && entry_key(entry) ? "only the monitor gives keys" : NULL;
	/* SMEP would not keep the kernel from running it. */
	if (is_user && !(entry & _PAGE_USER))
		return "a process's page is no supervisor's";
	if (!entry_is_leaf(entry, level)) {
		if (bulkhead_kind_of(linked_frame(entry)) != kind - 1)
			return "the page is no table of that level";
		if (!is_user && atomic_read(&bulkhead_page(linked_frame(entry))->links) != 1)
			return "a kernel table has one place";
		return NULL;
	}
	if (level > 3)
		return "no page is that large";
	if (is_user ? raw_key(entry) >= PROCESS_KEYS : entry_key(entry))
		return "only the monitor gives keys";
	if (!is_user && !(entry & _PAGE_NX))
		return "only the monitor makes code";
	return judge_alias(entry, level);
}

static bool is_empty(unsigned long frame)
{
	return !memchr_inv(bulkhead_table(frame), 0, PAGE_SIZE);
}

/* Whatever has a key stays where it is, or the core could put a page of its own in its place. */
static const char *judge_kernel_change(u64 old, u64 new, u32 kind)
{
	unsigned int level = kind & BULKHEAD_LEVEL_MASK;
	u32 key = entry_key(old);

	if (level == bulkhead_top_level())
		return "the kernel's half of a root never changes";
	if (entry_is_link(old, level) && !is_empty(linked_frame(old)))
		return "a kernel table that is in use stays linked";
	if (!key)
		return judge_new(new, kind);
	if (key != entry_key(new))
		return "only the monitor gives keys";
	if (key == BULKHEAD_KEY_CODE && (old ^ new) & ~SET_BY_CPU)
		return "code is never writable, and stays where it is";
	if ((old ^ new) & ~(key == BULKHEAD_KEY_MONITOR ? SET_BY_CPU : ADJUSTABLE))
		return new & _PAGE_NX ? "a keyed page stays where it is" : "only the monitor makes code";
	return NULL;
}

static bool needs_adopting(u64 entry, unsigned int level)
{
	return entry_is_link(entry, level) && bulkhead_page(linked_frame(entry)) &&
	       bulkhead_kind_of(linked_frame(entry)) == BULKHEAD_OPEN;
}

static bool is_root(u32 kind)
{
	return kind == BULKHEAD_USER_TABLE + bulkhead_top_level();
}

static unsigned int own_entries(u32 kind)
{
	return is_root(kind) ? PGD_KERNEL_START : PTRS_PER_PTE;
}

/* Gives a table's page a key, and with a root the page that its process runs on. */
static const char *tag_table(unsigned long frame, u32 kind, u32 key)
{
	const char *rule = NULL;

	if (BULKHEAD_TWO_ROOTS && is_root(kind)) {
		if (key && (frame % 2 || bulkhead_kind_of(frame + 1) != BULKHEAD_OPEN))
			return "a root has the next page too";
		if (!key)
			bulkhead_page(frame + 1)->kind = BULKHEAD_GUARDED;
		rule = bulkhead_tag_frame(frame + 1, key);
	}
	return rule ?: bulkhead_tag_frame(frame, key);
}

/* The caller holds the tables' lock. What is refused is left out. Returns false if anything is. */
bool bulkhead_adopt_table(unsigned long frame, u32 kind)
{
	unsigned int i, level = kind & BULKHEAD_LEVEL_MASK, count = own_entries(kind);
	bool is_user = kind - level == BULKHEAD_USER_TABLE, is_whole = true;
	u64 *table = bulkhead_table(frame);
	const char *rule;

	if (bulkhead_kind_of(frame) != BULKHEAD_OPEN)
		return bulkhead_kind_of(frame) == kind || !refuse("the page has another use");
	rule = tag_table(frame, kind, BULKHEAD_KEY_MONITOR);
	if (rule)
		return !refuse(rule);
	bulkhead_shoot_down(0, 0);
	for (i = 0; i < count; i++) {
		if (!table[i])
			continue;
		table[i] = entry_as_kept(table[i], kind);
		if (needs_adopting(table[i], level))
			is_whole &= bulkhead_adopt_table(linked_frame(table[i]), kind - 1);
		bulkhead_count_entry(table[i], level, is_user, 1);
		if (refuse(judge_new(table[i], kind))) {
			bulkhead_count_entry(table[i], level, is_user, -1);
			table[i] = 0;
			is_whole = false;
		} else if (is_user) {
			bulkhead_page(frame)->nr_used++;
		}
	}
	if (is_root(kind)) {
		bulkhead_copy_upper_half(table);
		bulkhead_mirror_root(frame);
	}
	/* Pairs with bulkhead_kind_of(), on a CPU that links it. */
	smp_store_release(&bulkhead_page(frame)->kind, kind);
	return is_whole;
}

/* The caller holds the tables' lock. Gives the core a table that nothing leads to. */
long bulkhead_release_table(unsigned long frame)
{
	u32 i, kind = bulkhead_kind_of(frame), level = kind & BULKHEAD_LEVEL_MASK;
	struct bulkhead_page *page = bulkhead_page(frame);
	bool is_linked;

	if (!level)
		return -EINVAL;
	bulkhead_lock_table(page);
	/* Pairs with counting a link, which comes before reading the kind. */
	smp_store_mb(page->kind, BULKHEAD_GUARDED);
	is_linked = atomic_read(&page->links);
	if (is_linked)
		WRITE_ONCE(page->kind, kind);
	bulkhead_unlock_table(page);
	if (is_linked)
		return -EBUSY;
	/* No CPU may still walk it when its pages stop counting, or when it becomes writable. */
	bulkhead_shoot_down(0, 0);
	for (i = 0; i < own_entries(kind); i++)
		bulkhead_count_entry(bulkhead_table(frame)[i], level,
				     kind - level == BULKHEAD_USER_TABLE, -1);
	if (kind - level == BULKHEAD_USER_TABLE)
		page->nr_used = 0;
	bulkhead_drop_copies(frame);
	/* A CPU that still has the monitor's key for it faults once. */
	return tag_table(frame, kind, BULKHEAD_KEY_CORE) ? -EBUSY : 0;
}

/* The caller holds the table's lock. Returns false if it is refused. */
static bool replace(u64 *entry, const struct bulkhead_change *change, u32 kind, u64 *old)
{
	unsigned int level = kind & BULKHEAD_LEVEL_MASK;
	bool is_user = kind - level == BULKHEAD_USER_TABLE;
	u64 new;

	*old = READ_ONCE(*entry);
	new = entry_as_kept(bulkhead_changed(*old, change->keep, change->set), kind);
	if (new == *old && !is_user)
		return true;
	bulkhead_count_entry(new, level, is_user, 1);
	if (refuse(is_user ? judge_new(new, kind) : judge_kernel_change(*old, new, kind))) {
		bulkhead_count_entry(new, level, is_user, -1);
		return false;
	}
	/* The CPU may set the dirty bit meanwhile. */
	while (!try_cmpxchg(entry, old, new)) {
		new |= *old & change->keep & SET_BY_CPU;
		new = change->keep == ~_PAGE_RW ? bulkhead_write_protected(new) : new;
	}
	if (is_root(kind))
		bulkhead_mirror_entry(PHYS_PFN(change->place), offset_in_page(entry) / sizeof(*entry));
	bulkhead_count_entry(*old, level, is_user, -1);
	if (is_user)
		bulkhead_page(PHYS_PFN(change->place))->nr_used += !!new - !!*old;
	return true;
}

static bool change_kernel_entry(const struct bulkhead_change *change, u32 kind, u64 *old)
{
	unsigned long frame = PHYS_PFN(change->place);
	unsigned int level = kind & BULKHEAD_LEVEL_MASK;
	bool is_done = false;

	arch_spin_lock(&bulkhead_root.tables_lock);
	if (bulkhead_kind_of(frame) == kind && (!needs_adopting(change->set, level) ||
						bulkhead_adopt_table(linked_frame(change->set), kind - 1)))
		is_done = replace(__va(change->place), change, kind, old);
	if (is_done)
		bulkhead_follow_entry(frame, offset_in_page(change->place) / sizeof(u64), *old);
	/* Linux will flush it from this PCID only. */
	if (is_done && entry_key(*old) && !(*old & _PAGE_GLOBAL) && bulkhead_root.cr4_pins & X86_CR4_PCIDE)
		bulkhead_shoot_down(0, 0);
	arch_spin_unlock(&bulkhead_root.tables_lock);
	return is_done;
}

static noinline bool change_entry(const struct bulkhead_change *change, u64 *old)
{
	u32 kind = bulkhead_kind_of(PHYS_PFN(change->place)), level = kind & BULKHEAD_LEVEL_MASK;
	struct bulkhead_page *page = bulkhead_page(PHYS_PFN(change->place));
	bool is_done = true;

	if (!level || change->place % sizeof(u64) ||
	    offset_in_page(change->place) >= own_entries(kind) * sizeof(u64)) {
		refuse("it is no entry that the core may change");
		return false;
	}
	if (kind - level == BULKHEAD_KERNEL_TABLE)
		return change_kernel_entry(change, kind, old);
	if (needs_adopting(change->set, level)) {
		arch_spin_lock(&bulkhead_root.tables_lock);
		is_done = bulkhead_adopt_table(linked_frame(change->set), kind - 1);
		arch_spin_unlock(&bulkhead_root.tables_lock);
	}
	bulkhead_lock_table(page);
	is_done = is_done && page->kind == kind && replace(__va(change->place), change, kind, old);
	bulkhead_unlock_table(page);
	return is_done;
}

static __always_inline struct bulkhead_page *leaf_page(struct bulkhead_page *pages, u64 entry)
{
	return linked_frame(entry) < bulkhead_root.nr_pages ? &pages[linked_frame(entry)] : NULL;
}

/* Nearly every change is of a process's PTE for an ordinary page. It leaves all others undone. */
static __always_inline bool replace_quickly(struct bulkhead_page *pages, struct bulkhead_page *table,
					    u64 *entry, u64 keep, u64 set, u64 *old)
{
	u64 was = READ_ONCE(*entry), new = bulkhead_changed(was, keep, set);
	u64 writing = bulkhead_root.writing_bits;
	struct bulkhead_page *page;

	if (set & _PAGE_PRESENT) {
		page = leaf_page(pages, new);
		if (keep || !page || !(new & _PAGE_USER) || raw_key(new) >= PROCESS_KEYS)
			return false;
		if (new & writing)
			atomic_fetch_inc(&page->mappings);
		if (READ_ONCE(page->kind) != BULKHEAD_OPEN) {
			if (new & writing)
				atomic_dec(&page->mappings);
			return false;
		}
	} else if (keep && (set || keep != ~_PAGE_RW)) {
		return false;
	}
	/* The CPU may set the dirty bit meanwhile. */
	while (!try_cmpxchg(entry, &was, new))
		new = bulkhead_changed(was, keep, set);
	page = was & writing && was & _PAGE_PRESENT ? leaf_page(pages, was) : NULL;
	if (page)
		atomic_dec(&page->mappings);
	table->nr_used += !!new - !!was;
	*old = was;
	return true;
}

/* Does the changes from @next on that are in one table of PTEs, and returns the first that is left. */
static const struct bulkhead_change *change_ptes(const struct bulkhead_change *next,
						 const struct bulkhead_change *end, u64 *last)
{
	phys_addr_t start = READ_ONCE(next->place) & PAGE_MASK, offset;
	struct bulkhead_page *pages = bulkhead_root.pages, *table = bulkhead_page(PHYS_PFN(start));
	void *entries = __va(start);

	if (!table)
		return next;
	bulkhead_lock_table(table);
	if (table->kind != BULKHEAD_USER_TABLE + 1)
		end = next;
	for (; next < end; next++) {
		offset = READ_ONCE(next->place) ^ start;
		if (offset & ~(PAGE_SIZE - sizeof(u64)) ||
		    !replace_quickly(pages, table, entries + offset, READ_ONCE(next->keep),
				     READ_ONCE(next->set), last))
			break;
	}
	bulkhead_unlock_table(table);
	return next;
}

/* Returns false at the first that is refused. @last gets what the last entry held. */
bool bulkhead_change_entries(const struct bulkhead_change *next, u32 count, u64 *last)
{
	const struct bulkhead_change *end = next + min_t(u32, count, BULKHEAD_BATCH);

	while (next < end && (next = change_ptes(next, end, last)) < end) {
		/* Another CPU could change the request meanwhile. */
		const struct bulkhead_change change = {
			READ_ONCE(next->place), READ_ONCE(next->keep), READ_ONCE(next->set)
		};

		if (!change_entry(&change, last))
			return false;
		next++;
	}
	return true;
}
