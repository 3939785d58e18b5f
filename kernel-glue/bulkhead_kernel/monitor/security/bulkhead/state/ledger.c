// SPDX-License-Identifier: GPL-2.0
/* Walks page tables, and counts what their entries lead to. */

#include <linux/memblock.h>
#include <asm/sections.h>

#include "linux/port.h"
#include "state/ledger.h"

/* Returns -1 unless it is a kernel address that is mapped. */
long bulkhead_frame_at(unsigned long address)
{
	unsigned int level;
	u64 entry = READ_ONCE(*bulkhead_walk(bulkhead_master(), address, &level));

	if (!(entry & _PAGE_PRESENT))
		return -1;
	return leaf_frame(entry, level) + (PFN_DOWN(address) & (pages_at_level(level) - 1));
}

/* It is a full barrier if it counts anything. */
void bulkhead_count_entry(u64 entry, unsigned int level, bool is_user, int step)
{
	unsigned long frame, end;

	if (entry_is_link(entry, level)) {
		frame = linked_frame(entry);
		/* In `audit`, it may lead to what is no table. */
		if (bulkhead_kind_of(frame) & BULKHEAD_LEVEL_MASK)
			atomic_fetch_add(step, &bulkhead_page(frame)->links);
	} else if (leaf_counts(entry, is_user)) {
		frame = leaf_frame(entry, level);
		end = min(frame + pages_at_level(level), bulkhead_root.nr_pages);
		for (; frame < end; frame++)
			atomic_fetch_add(step, &bulkhead_root.pages[frame].mappings);
	}
}

void bulkhead_copy_upper_half(u64 *root)
{
	memcpy(root + PGD_KERNEL_START, swapper_pg_dir + PGD_KERNEL_START,
	       (PTRS_PER_PTE - PGD_KERNEL_START) * sizeof(*root));
}

/* No module is loaded yet, so all code in their area was generated. */
static bool may_be_code(unsigned long address)
{
	if (address >= MODULES_VADDR)
		return address < MODULES_END;
	return address >= (unsigned long)_text && address < PAGE_ALIGN((unsigned long)_etext);
}

static void enter_table(unsigned long frame, unsigned int level, bool is_user, unsigned long base)
{
	struct bulkhead_page *page = bulkhead_page(frame);
	unsigned int i = 0, end = PTRS_PER_PTE;
	u64 *table = bulkhead_table(frame);

	if (page->kind)
		return;
	page->kind = (is_user ? BULKHEAD_USER_TABLE : BULKHEAD_KERNEL_TABLE) + level;
	/* All roots have the same upper half, which counts once. */
	if (level == bulkhead_top_level())
		*(is_user ? &end : &i) = PGD_KERNEL_START;
	for (; i < end; i++) {
		unsigned long address = address_at(base, i, level);

		table[i] = entry_as_kept(table[i], page->kind);
		if (entry_is_link(table[i], level))
			enter_table(linked_frame(table[i]), level - 1, is_user, address);
		/* What only booting ran, such as the real-mode trampoline. */
		else if (!is_user && table[i] & _PAGE_PRESENT && !may_be_code(address))
			set_bit(_PAGE_BIT_NX, (unsigned long *)&table[i]);
		bulkhead_count_entry(table[i], level, is_user, 1);
		if (is_user && table[i])
			page->nr_used++;
	}
}

/* Enters the tables that exist, those from early in booting too. All other CPUs stand still. */
void bulkhead_begin_ledger(struct bulkhead_page *pages)
{
	struct page *root;

	bulkhead_root.writing_bits = bulkhead_writing_bits();
	bulkhead_root.pages = pages;
	bulkhead_root.nr_pages = max_pfn;
	enter_table(bulkhead_master(), bulkhead_top_level(), false, 0);
	atomic_set(&pages[bulkhead_master()].links, 1);
	list_for_each_entry(root, &pgd_list, lru) {
		enter_table(page_to_pfn(root), bulkhead_top_level(), true, 0);
		bulkhead_copy_upper_half(page_address(root));
	}
}
