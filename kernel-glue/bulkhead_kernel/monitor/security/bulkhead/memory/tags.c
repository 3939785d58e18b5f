// SPDX-License-Identifier: GPL-2.0
/*
 * A page has up to three mappings that the monitor knows: the one that it is asked about, the direct
 * map, and the kernel's image. A page is guarded only if the ledger shows no other.
 */

#include <linux/mm.h>
#include <asm/sections.h>
#include <asm/tlbflush.h>

#include "memory/code.h"
#include "memory/shootdown.h"
#include "memory/spaces.h"
#include "memory/tags.h"
#include "state/log.h"
#include "state/modules.h"

struct leaf {
	unsigned long address;
	/* NULL if there is no such mapping. */
	u64 *entry;
	unsigned int level;
};

/* What the pages so far have called for. */
struct outcome {
	bool flushes_all, lacks_copies;
};

static struct leaf leaf_at(unsigned long address)
{
	struct leaf leaf = { address };

	leaf.entry = bulkhead_walk(bulkhead_master(), address, &leaf.level);
	if (!(READ_ONCE(*leaf.entry) & _PAGE_PRESENT))
		leaf.entry = NULL;
	return leaf;
}

static struct leaf alias_at(unsigned long address, unsigned long frame, const struct leaf *given)
{
	struct leaf leaf = leaf_at(address);

	if (!leaf.entry || leaf.entry == given->entry || leaf.level != 1 ||
	    linked_frame(*leaf.entry) != frame)
		leaf.entry = NULL;
	return leaf;
}

/* Pages that were freed after booting are still mapped in the kernel's image. */
static void find_aliases(unsigned long frame, const struct leaf *given, struct leaf aliases[2])
{
	unsigned long offset = PFN_PHYS(frame) - __pa_symbol(_text);

	aliases[0] = alias_at((unsigned long)pfn_to_kaddr(frame), frame, given);
	aliases[1].entry = NULL;
	if (offset < round_up(_end - _text, PMD_SIZE))
		aliases[1] = alias_at((unsigned long)_text + offset, frame, given);
}

static int count_of(const struct leaf *leaf)
{
	return leaf->entry && leaf_counts(*leaf->entry, false);
}

static const char *shield(unsigned long frame, const struct leaf *given)
{
	struct bulkhead_page *page = bulkhead_page(frame);
	struct leaf aliases[2];
	u8 was;

	if (!page)
		return "the page is not in RAM";
	find_aliases(frame, given, aliases);
	was = page->kind;
	WRITE_ONCE(page->kind, max_t(u8, was, BULKHEAD_GUARDED));
	/* Pairs with counting a user's entry, which comes before reading the kind. */
	smp_mb();
	if (atomic_read(&page->mappings) <= count_of(given) + count_of(aliases) + count_of(aliases + 1) &&
	    bulkhead_frame_at((unsigned long)pfn_to_kaddr(frame)) == frame)
		return NULL;
	WRITE_ONCE(page->kind, was);
	return "the page has another mapping";
}

static void set_tag(const struct leaf *leaf, u32 tag, bool executes, struct outcome *outcome)
{
	u64 old = READ_ONCE(*leaf->entry), new = old | _PAGE_NX | _PAGE_GLOBAL;

	if (tag == BULKHEAD_KEY_CODE)
		new &= ~(_PAGE_RW | _PAGE_DIRTY | (executes ? _PAGE_NX : 0));
	if (tag >= BULKHEAD_KEYS || BULKHEAD_TWO_ROOTS)
		new &= ~_PAGE_GLOBAL;
	/* invlpg does not reach what other PCIDs have cached of an entry that is not global. */
	if (!(old & new & _PAGE_GLOBAL) && cr4_read_shadow() & X86_CR4_PCIDE)
		outcome->flushes_all = true;
	outcome->lacks_copies |= !bulkhead_set_leaf(leaf->address, leaf->entry, leaf->level, new, tag);
	bulkhead_count_entry(READ_ONCE(*leaf->entry), leaf->level, false, 1);
	bulkhead_count_entry(old, leaf->level, false, -1);
}

static void count_page(u32 tag, int step)
{
	if (tag >= BULKHEAD_KEYS)
		bulkhead_root.domains[tag - BULKHEAD_KEYS].nr_pages += step;
}

static void tag_aliases(unsigned long frame, const struct leaf *given,
			const struct bulkhead_tagging *tagging, struct outcome *outcome)
{
	struct bulkhead_page *page = bulkhead_page(frame);
	struct leaf aliases[2], *alias;

	if (!page)
		return;
	find_aliases(frame, given, aliases);
	/* An owner seldom writes through these, and they would need copies in its spaces. */
	for (alias = aliases; alias < aliases + 2; alias++)
		if (alias->entry) {
			set_tag(alias, tagging->tag < BULKHEAD_KEYS ? tagging->tag :
					BULKHEAD_KEY_FOREIGN, false, outcome);
			outcome->flushes_all = true;
		}
	count_page(page->tag, -1);
	count_page(tagging->tag, 1);
	WRITE_ONCE(page->tag, tagging->tag);
	if (!tagging->is_guarded && page->kind == BULKHEAD_GUARDED)
		WRITE_ONCE(page->kind, BULKHEAD_OPEN);
}

static const char *why_fixed(const struct leaf *leaf, unsigned long frame)
{
	const struct bulkhead_module *module = bulkhead_module_at(leaf->address);
	const struct bulkhead_page *page = bulkhead_page(frame);
	u32 key = entry_key(*leaf->entry);

	if (page && (page->kind > BULKHEAD_GUARDED || atomic_read(&page->links)))
		return "the page is in the monitor's use";
	if (key && module && !bulkhead_parts_span(module->init, leaf->address))
		return "the page is a loaded module's";
	return NULL;
}

static const char *tag_leaf(const struct leaf *leaf, const struct bulkhead_tagging *tagging,
			    bool is_asked, struct outcome *outcome)
{
	unsigned long first = leaf_frame(*leaf->entry, leaf->level), frame;
	unsigned long end = first + pages_at_level(leaf->level);
	const char *rule = NULL;

	if (!tagging->tag && !entry_key(*leaf->entry))
		return NULL;
	for (frame = first; frame < end && !rule; frame++) {
		rule = is_asked ? why_fixed(leaf, frame) : NULL;
		/* A guarded page leaves by all its mappings at once, unless its owner made more. */
		if (!rule && (tagging->is_guarded || (bulkhead_kind_of(frame) == BULKHEAD_GUARDED &&
						      bulkhead_tag_of(frame) < BULKHEAD_KEYS)))
			rule = shield(frame, leaf);
	}
	if (rule)
		return rule;
	set_tag(leaf, tagging->tag, true, outcome);
	for (frame = first; frame < end; frame++)
		tag_aliases(frame, leaf, tagging, outcome);
	return NULL;
}

static const char *tag_range(const struct bulkhead_tagging *tagging, bool is_asked,
			     struct outcome *outcome)
{
	unsigned long address = tagging->start, size;
	const char *rule = NULL;

	for (; address - tagging->start < tagging->size && !rule; address += size) {
		struct leaf leaf = leaf_at(address);

		size = (leaf.entry ? pages_at_level(leaf.level) : 1) * PAGE_SIZE;
		/* vmalloc() and ioremap() may use large pages, which then lie within their area. */
		if (address & (size - 1))
			rule = "the range does not start at a page";
		else if (leaf.entry)
			rule = tag_leaf(&leaf, tagging, is_asked, outcome);
	}
	return rule;
}

/* One shootdown serves them all. */
static const char *tag_copies(const struct bulkhead_tagging *tagging, struct outcome *outcome)
{
	struct bulkhead_tagging copy = *tagging;
	const char *rule = NULL;
	unsigned int cpu;

	outcome->flushes_all = true;
	for_each_possible_cpu(cpu) {
		copy.start = tagging->start + bulkhead_cpu(cpu)->gs_base;
		if (copy.start < TASK_SIZE_MAX)
			return "the range is not the kernel's";
		rule = tag_range(&copy, true, outcome) ?: rule;
	}
	return rule;
}

/* These two are the monitor's own doing. They return the rule that stands against it, or NULL. */
const char *bulkhead_tag_range(const struct bulkhead_tagging *tagging)
{
	return tag_range(tagging, false, &(struct outcome){});
}

const char *bulkhead_tag_frame(unsigned long frame, u32 tag)
{
	unsigned long address = (unsigned long)pfn_to_kaddr(frame);

	if (!bulkhead_page(frame) || bulkhead_frame_at(address) != frame)
		return "the page is not in the direct map";
	if (tag && atomic_read(&bulkhead_page(frame)->links))
		return "the page is in the monitor's use";
	return bulkhead_tag_range(&(struct bulkhead_tagging){ address, PAGE_SIZE, tag, tag });
}

static bool is_known(u32 tag)
{
	if (tag < BULKHEAD_KEYS)
		return (bulkhead_root.class_keys | BIT(BULKHEAD_KEY_CORE) | BIT(BULKHEAD_KEY_CODE) |
			BIT(BULKHEAD_KEY_MONITOR)) & BIT(tag);
	tag -= BULKHEAD_KEYS;
	return tag < bulkhead_root.policy.nr_compartments && bulkhead_root.domains[tag].key;
}

/* Returns -ENOMEM if a page has its tag, but for lack of spare tables not its key in every space. */
long bulkhead_serve_tagging(const struct bulkhead_tagging *asked)
{
	struct bulkhead_tagging tagging = *asked;
	struct outcome outcome = {};
	const char *rule;
	bool is_code;

	barrier_data(&tagging);
	if (!is_known(tagging.tag) || (tagging.is_percpu ? tagging.tag == BULKHEAD_KEY_CODE :
							   tagging.start < TASK_SIZE_MAX))
		return -EINVAL;
	/* Code is searched once nothing can change it, and runs only if it is clean. */
	is_code = tagging.tag == BULKHEAD_KEY_CODE;
	if (is_code)
		tagging.tag = BULKHEAD_KEY_MONITOR;
	tagging.is_guarded |= tagging.tag == BULKHEAD_KEY_MONITOR;
	rule = tagging.is_percpu ? tag_copies(&tagging, &outcome) : tag_range(&tagging, true, &outcome);
	/* A mapping that has gone may still be in a TLB. */
	bulkhead_shoot_down(tagging.start,
			    outcome.flushes_all || tagging.is_guarded ? 0 : tagging.size);
	if (rule) {
		bulkhead_refuse_always("table", "a page's key", rule);
		return -EPERM;
	}
	if (is_code)
		return bulkhead_admit_code(tagging.start, tagging.size);
	return outcome.lacks_copies ? -ENOMEM : 0;
}

/* The same, for the monitor when it holds no lock. */
long bulkhead_tag_now(const struct bulkhead_tagging *tagging)
{
	long error;

	arch_spin_lock(&bulkhead_root.tables_lock);
	error = bulkhead_serve_tagging(tagging);
	arch_spin_unlock(&bulkhead_root.tables_lock);
	return error;
}

/* Says whether all of a range is guarded, with one tag. */
bool bulkhead_has_tag(unsigned long start, size_t size, u32 tag)
{
	unsigned long address, frame;

	for (address = start; address - start < size; address += PAGE_SIZE) {
		frame = bulkhead_frame_at(address);
		if (bulkhead_kind_of(frame) != BULKHEAD_GUARDED || bulkhead_tag_of(frame) != tag ||
		    !entry_key(*leaf_at(address).entry))
			return false;
	}
	return PAGE_ALIGNED(start);
}

/* With 1, keeps the core from changing the tags of a guarded range, until the same with -1. */
void bulkhead_fix_tags(unsigned long start, size_t size, int step)
{
	unsigned long address;

	for (address = start; address - start < size; address += PAGE_SIZE)
		atomic_add(step, &bulkhead_page(bulkhead_frame_at(address))->links);
}
