// SPDX-License-Identifier: GPL-2.0
/*
 * Walks every root with all CPUs stopped. The first round finds the tables and the code, and the
 * second each mapping that leaves one unprotected. Only whose a page is comes from the ledger.
 */

#include <linux/bulkhead_tracing.h>
#include <linux/memblock.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/stop_machine.h>

#include "entry/services.h"
#include "memory/code.h"
#include "memory/spaces.h"
#include "setup/inspect.h"
#include "setup/strays.h"

enum problem {
	OPEN_TABLE, WRITABLE_CODE, READABLE_CODE, WRONG_KEY, ODD_ROOT, BARE_WRITE, NO_ENDBR,
	GLOBAL_PAGE, KEYLESS_PAGE, OPEN_ROOT, PROBLEMS
};

struct inspection {
	/* A bit for each frame. */
	unsigned long *tables, *code;
	bool is_judging;
	u32 space;
	unsigned long counts[PROBLEMS], examples[PROBLEMS];
};

static void report(struct inspection *state, enum problem problem, unsigned long address)
{
	if (!state->counts[problem]++)
		state->examples[problem] = address;
}

static bool has_right_key(const struct inspection *state, unsigned long frame, u32 key)
{
	u32 tag = bulkhead_tag_of(frame), resident = 0;

	if (!bulkhead_page(frame))
		return true;
	resident = bulkhead_root.spaces[state->space].residents[key];
	if (resident)
		return tag == BULKHEAD_TAG_OF(resident - 1);
	return bulkhead_kind_of(frame) == BULKHEAD_OPEN || key == tag || key == BULKHEAD_KEY_FOREIGN;
}

static void judge(struct inspection *state, unsigned long frame, u64 entry, unsigned long address)
{
	u32 key = address < TASK_SIZE_MAX ? BULKHEAD_KEY_CORE : entry_key(entry);

	if (test_bit(frame, state->code) && key != BULKHEAD_KEY_CODE && !bulkhead_is_generated(address))
		report(state, READABLE_CODE, address);
	if (!(entry & _PAGE_RW))
		return;
	if (test_bit(frame, state->code))
		report(state, WRITABLE_CODE, address);
	if (test_bit(frame, state->tables) && key != BULKHEAD_KEY_MONITOR)
		report(state, OPEN_TABLE, address);
	if (!has_right_key(state, frame, key))
		report(state, WRONG_KEY, address);
}

/* With user keys, nothing but these bits keeps the kernel and the processes apart. */
static void judge_sides(struct inspection *state, u64 entry, unsigned int level, unsigned long address)
{
	bool is_leaf = entry_is_leaf(entry, level);

	if (address < TASK_SIZE_MAX) {
		if (level == bulkhead_top_level() && !(entry & _PAGE_NX))
			report(state, OPEN_ROOT, address);
		if (is_leaf && raw_key(entry) >= PROCESS_KEYS)
			report(state, WRONG_KEY, address);
		return;
	}
	if (is_leaf && entry & _PAGE_GLOBAL)
		report(state, GLOBAL_PAGE, address);
	if (!(entry & _PAGE_USER) || (is_leaf && raw_key(entry) < KEY_BASE))
		report(state, KEYLESS_PAGE, address);
}

static void judge_process_root(struct inspection *state, unsigned long kernels)
{
	const u64 *root = bulkhead_table(kernels + 1), *first = bulkhead_table(bulkhead_master() + 1);
	unsigned int i;

	__set_bit(kernels + 1, state->tables);
	for (i = 0; i < PTRS_PER_PGD && state->is_judging; i++) {
		u64 due = i < PGD_KERNEL_START ? bulkhead_table(kernels)[i] & ~_PAGE_NX :
						 first[i] & ~_PAGE_USER;

		if ((root[i] ^ due) & ~_PAGE_ACCESSED)
			report(state, OPEN_ROOT, (unsigned long)root);
	}
}

static void walk(struct inspection *state, unsigned long table, unsigned int level,
		 unsigned long base, unsigned int count)
{
	unsigned long address, frame, end;
	unsigned int i;
	u64 entry;

	if (table >= max_pfn)
		return report(state, OPEN_TABLE, base);
	__set_bit(table, state->tables);
	for (i = 0; i < count; i++) {
		entry = bulkhead_table(table)[i];
		if (!(entry & _PAGE_PRESENT))
			continue;
		address = address_at(base, i, level);
		if (BULKHEAD_TWO_ROOTS && state->is_judging && bulkhead_root.active)
			judge_sides(state, entry, level, address);
		if (!entry_is_leaf(entry, level)) {
			walk(state, linked_frame(entry), level - 1, address, PTRS_PER_PTE);
			continue;
		}
		if (!state->is_judging && (entry & _PAGE_NX || address < TASK_SIZE_MAX))
			continue;
		frame = leaf_frame(entry, level);
		for (end = min(frame + pages_at_level(level), max_pfn); frame < end; frame++) {
			if (state->is_judging)
				judge(state, frame, entry, address);
			else
				__set_bit(frame, state->code);
			address += PAGE_SIZE;
		}
	}
}

static void walk_roots(struct inspection *state)
{
	struct page *page;
	pgd_t *root;

	do {
		walk(state, bulkhead_root_of(state->space), bulkhead_top_level(), 0, PTRS_PER_PTE);
		state->space = bulkhead_root.active ? bulkhead_root.spaces[state->space].next : 0;
	} while (state->space);
	list_for_each_entry(page, &pgd_list, lru) {
		unsigned int i;

		root = page_address(page);
		walk(state, page_to_pfn(page), bulkhead_top_level(), 0, PGD_KERNEL_START);
		for (i = PGD_KERNEL_START; i < PTRS_PER_PGD && state->is_judging; i++)
			if ((pgd_val(root[i]) ^ pgd_val(swapper_pg_dir[i])) & ~_PAGE_ACCESSED)
				report(state, ODD_ROOT, (unsigned long)root);
		if (BULKHEAD_TWO_ROOTS && bulkhead_root.active)
			judge_process_root(state, page_to_pfn(page));
	}
}

static int inspect(void *argument)
{
	struct inspection *state = argument;

	walk_roots(state);
	state->is_judging = true;
	walk_roots(state);
	return 0;
}
BULKHEAD_CALLBACK(inspect);

/* Only the monitor can read code. */
static void match_templates(struct inspection *state)
{
	size_t i, count;
	const struct bulkhead_listed *sites = bulkhead_listed_sites(&count);

	for (i = 0; i < count && bulkhead_root.active; i++)
		if (sites[i].changes_rights && bulkhead_service(BULKHEAD_MATCH_TEMPLATE, sites[i].at))
			report(state, BARE_WRITE, (unsigned long)sites[i].at);
}

static void check_landing(struct inspection *state, long address)
{
#ifdef CONFIG_X86_KERNEL_IBT
	if (address && bulkhead_peek((void *)address) != gen_endbr())
		report(state, NO_ENDBR, address);
#endif
}

/* This holds on a CPU without IBT too, since Linux seals the same functions there. */
static void check_landings(struct inspection *state)
{
	const struct bulkhead_route *route = bulkhead_switchboard.routes;

	for (; route < bulkhead_switchboard.routes + ROUTES && bulkhead_root.active; route++) {
		/* Pairs with the store in remember(). */
		if (smp_load_acquire(&route->source) >= RETIRED)
			continue;
		check_landing(state, route->errand.allocates ? 0 : route->errand.body);
		check_landing(state, route->callee);
		check_landing(state, route->quick);
	}
}

static void show(struct seq_file *file, const struct inspection *state)
{
	static const char *const names[PROBLEMS] = {
		"page tables that can be written", "code that can be written", "code that can be read",
		"pages with another's key", "entries of roots that differ from the kernel's",
		"writes of rights that their check does not follow",
		"targets of gates that IBT would stop at", "kernel pages that are global",
		"kernel pages that no key binds", "entries of roots that do not keep processes apart",
	};
	size_t i, count, total = 0;
	const struct bulkhead_listed *sites = bulkhead_listed_sites(&count);

	for (i = 0; i < PROBLEMS; i++)
		total += state->counts[i];
	seq_printf(file, "%zu problems in %u page tables and %u pages of code\n", total,
		   bitmap_weight(state->tables, max_pfn), bitmap_weight(state->code, max_pfn));
	for (i = 0; i < PROBLEMS; i++)
		if (state->counts[i])
			seq_printf(file, "%s: %lu, such as at %pS\n", names[i], state->counts[i],
				   (void *)state->examples[i]);
	for (i = 0; i < count && bulkhead_root.active; i++)
		seq_printf(file, "privileged instruction at 0x%lx: %pS\n", (long)sites[i].at,
			   sites[i].at);
}

int bulkhead_show_inspection(struct seq_file *file, void *unused)
{
	struct inspection state = {
		.tables = kvcalloc(BITS_TO_LONGS(max_pfn), sizeof(long), GFP_KERNEL),
		.code = kvcalloc(BITS_TO_LONGS(max_pfn), sizeof(long), GFP_KERNEL),
	};
	int error = -ENOMEM;

	mutex_lock(&bulkhead_mutex);
	if (state.tables && state.code)
		error = stop_machine(inspect, &state, NULL);
	if (!error) {
		match_templates(&state);
		check_landings(&state);
		show(file, &state);
	}
	mutex_unlock(&bulkhead_mutex);
	kvfree(state.tables);
	kvfree(state.code);
	return error;
}
BULKHEAD_CALLBACK(bulkhead_show_inspection);
