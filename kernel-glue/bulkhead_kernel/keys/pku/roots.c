// SPDX-License-Identifier: GPL-2.0
/*
 * A process's root is the page after the kernel's, as page-table isolation has it. Its lower half is
 * the kernel's, but can run. Its upper half has what Linux clones for entry code, as supervisor pages.
 */

#include <asm/cpu_entry_area.h>

#include "memory/code.h"
#include "state/ledger.h"

/* Where each CPU maps bulkhead_exit_page, and the entry that does. */
unsigned long bulkhead_exits[NR_CPUS] __ro_after_init;
u64 bulkhead_exit_entry __ro_after_init;

bool bulkhead_is_door(const void *at)
{
	return (const u8 *)at >= bulkhead_door && (const u8 *)at < bulkhead_door + PAGE_SIZE;
}

/* Both roots share the tables of the entry area. */
static int __init prepare_exits(void)
{
	unsigned int cpu;

	/* One invlpg reaches a global entry in every PCID. Without PCIDs, each load drops it. */
	bulkhead_exit_entry = __pa_symbol(bulkhead_exit_page) | _PAGE_PRESENT | _PAGE_ACCESSED |
			      (boot_cpu_has(X86_FEATURE_PCID) ? _PAGE_GLOBAL : 0);
	for_each_possible_cpu(cpu) {
		unsigned long page = (unsigned long)get_cpu_entry_area(cpu)->bulkhead_exit;

		/* Its key keeps the core from using the entry. */
		set_pte_vaddr(page, __pte(entry_with_key(0, BULKHEAD_KEY_MONITOR)));
		set_pte_vaddr(page + PAGE_SIZE,
			      pfn_pte(PHYS_PFN(__pa(bulkhead_entry_of(page))), PAGE_KERNEL));
		bulkhead_exits[cpu] = page;
	}
	return 0;
}
early_initcall(prepare_exits);

void bulkhead_mirror_entry(unsigned long root, unsigned int index)
{
	WRITE_ONCE(bulkhead_table(root + 1)[index], bulkhead_table(root)[index] & ~_PAGE_NX);
}

void bulkhead_mirror_root(unsigned long root)
{
	unsigned int i;

	for (i = 0; i < PGD_KERNEL_START; i++)
		bulkhead_mirror_entry(root, i);
	memcpy(bulkhead_table(root + 1) + i, bulkhead_table(bulkhead_master() + 1) + i,
	       (PTRS_PER_PTE - i) * sizeof(u64));
	bulkhead_page(root + 1)->kind = BULKHEAD_COPY;
}

/* Keeps the tables that only the processes' roots have. */
static void adopt_clones(unsigned long frame, unsigned int level, unsigned int first)
{
	u64 *entry = bulkhead_table(frame) + first;

	if (bulkhead_kind_of(frame))
		return;
	bulkhead_page(frame)->kind = BULKHEAD_COPY;
	for (; entry < bulkhead_table(frame) + PTRS_PER_PTE; entry++) {
		/* One supervisor entry on the way makes a supervisor page. */
		*entry &= ~(_PAGE_USER | _PAGE_GLOBAL);
		if (entry_is_link(*entry, level))
			adopt_clones(linked_frame(*entry), level - 1, 0);
		else
			bulkhead_count_entry(*entry, level, false, 1);
	}
}

/* The ledger has just begun, and all other CPUs stand still. */
void bulkhead_adopt_process_roots(void)
{
	struct page *root;
	unsigned int cpu;

	adopt_clones(bulkhead_master() + 1, bulkhead_top_level(), PGD_KERNEL_START);
	list_for_each_entry(root, &pgd_list, lru)
		bulkhead_mirror_root(page_to_pfn(root));
	for_each_possible_cpu(cpu) {
		u64 *alias = bulkhead_entry_of(bulkhead_exits[cpu] + PAGE_SIZE);

		bulkhead_count_entry(*alias, 1, false, -1);
		*alias = entry_with_key(*alias, BULKHEAD_KEY_MONITOR);
	}
}

void bulkhead_lock_door(void)
{
	unsigned long door = (unsigned long)bulkhead_door;
	unsigned int level;

	if (bulkhead_entry_of(door) == bulkhead_walk(bulkhead_master() + 1, door, &level))
		panic("bulkhead: both roots have one entry for the door");
	bulkhead_write_code((unsigned long)bulkhead_door_rights_end - sizeof(u32),
			    (u8 *)&bulkhead_root.core_rights, sizeof(u32));
	*bulkhead_entry_of(door) |= _PAGE_NX;
}
