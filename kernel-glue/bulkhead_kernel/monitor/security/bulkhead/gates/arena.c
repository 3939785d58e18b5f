// SPDX-License-Identifier: GPL-2.0
/*
 * All modules' stacks lie in one area, each above a guard of its own size. vmalloc() may sleep, so
 * this maps them itself.
 */

#include <linux/bitmap.h>
#include <linux/sched/signal.h>
#include <linux/vmalloc.h>
#include <asm/tlbflush.h>

#include "entry/services.h"
#include "gates/arena.h"
#include "gates/worker.h"
#include "memory/tables.h"
#include "objects/frames.h"
#include "state/ledger.h"

#define STACK_PAGES	(THREAD_SIZE / PAGE_SIZE)
#define PAGES		(BULKHEAD_SLOT_PARTS * STACK_PAGES)
/* A process that needs one of these last slots is killed, so that the kernel's own calls find one. */
#define LAST_SLOTS	1024

static struct vm_struct *area;
static DECLARE_BITMAP(used, STACK_SLOTS) = { BIT(0) };
/* Guards @used, and the tables of the area. */
static DEFINE_RAW_SPINLOCK(arena_lock);

static int skip(pte_t *entry, unsigned long address, void *unused)
{
	return 0;
}

/* Afterwards, only tables of PTEs are missing. */
int bulkhead_prepare_arena(void)
{
	unsigned long start = bulkhead_arena_start(), offset;
	int error = 0;

	area = area ?: __get_vm_area_caller(BULKHEAD_ARENA_SIZE, VM_IOREMAP | VM_NO_GUARD, start,
					    start + BULKHEAD_ARENA_SIZE, bulkhead_prepare_arena);
	if (!area)
		return -ENOMEM;
	for (offset = 0; offset < BULKHEAD_ARENA_SIZE && !error; offset += PUD_SIZE)
		error = apply_to_page_range(&init_mm, start + offset, PAGE_SIZE, skip, NULL);
	bulkhead_root.heads = start + STACK_SLOT_SIZE - STACK_HEAD_SIZE;
	return error;
}

static bool set_entry(u64 *entry, u64 value)
{
	const struct bulkhead_change change = { __pa(entry), 0, value };

	return !WARN_ON_ONCE(bulkhead_ask(BULKHEAD_CHANGE_ENTRIES, &change, 1).error);
}

/* Each round adds the table or the page that is missing. */
static bool map_page(unsigned long address, gfp_t flags)
{
	unsigned int level;
	unsigned long state;
	struct page *page;
	bool is_set = true;
	u64 *entry;

	while (is_set &&
	       !(READ_ONCE(*bulkhead_walk(bulkhead_master(), address, &level)) & _PAGE_PRESENT)) {
		page = alloc_page(flags | __GFP_ZERO);
		if (!page)
			return false;
		raw_spin_lock_irqsave(&arena_lock, state);
		entry = bulkhead_walk(bulkhead_master(), address, &level);
		is_set = set_entry(entry, level == 1 ? pte_val(mk_pte(page, PAGE_KERNEL)) :
						       page_to_phys(page) | _KERNPG_TABLE);
		raw_spin_unlock_irqrestore(&arena_lock, state);
	}
	return is_set;
}

static unsigned long page_of(u16 slot, unsigned int index)
{
	return bulkhead_slot_part(slot, index / STACK_PAGES) + index % STACK_PAGES * PAGE_SIZE;
}

static bool fill_slot(u32 stack, gfp_t flags)
{
	unsigned int i;
	long error;

	for (i = 0; i < PAGES; i++)
		if (!map_page(page_of(stack, i), flags))
			return false;
	bulkhead_note_mapping((void *)bulkhead_base_of(stack), THREAD_SIZE);
	do
		error = bulkhead_service_for(BULKHEAD_ADD_STACK, stack);
	while (error == -ENOMEM && !bulkhead_provide_spares(flags));
	return !error;
}

static void release_slot(u16 slot)
{
	unsigned long state;

	raw_spin_lock_irqsave(&arena_lock, state);
	__clear_bit(slot, used);
	raw_spin_unlock_irqrestore(&arena_lock, state);
}

/* Returns 0 for lack of memory. It works in any context that @flags do. */
u32 bulkhead_make_stack(u32 party, gfp_t flags)
{
	unsigned long state;
	u32 slot;

	raw_spin_lock_irqsave(&arena_lock, state);
	slot = find_first_zero_bit(used, STACK_SLOTS);
	if (slot < STACK_SLOTS)
		__set_bit(slot, used);
	raw_spin_unlock_irqrestore(&arena_lock, state);
	if (slot >= STACK_SLOTS - LAST_SLOTS && in_task() && !(current->flags & PF_KTHREAD))
		send_sig(SIGKILL, current, 1);
	if (slot >= STACK_SLOTS)
		return 0;
	if (fill_slot(party << 16 | slot, flags))
		return party << 16 | slot;
	/* What is mapped stays for the next try, since no TLB can be flushed from here. */
	release_slot(slot);
	return 0;
}

void bulkhead_free_stack(u32 stack)
{
	struct page *pages[PAGES];
	unsigned int i, level;

	if (WARN_ON_ONCE(bulkhead_service_for(BULKHEAD_REMOVE_STACK, stack)))
		return;
	for (i = 0; i < PAGES; i++) {
		u64 *entry = bulkhead_walk(bulkhead_master(), page_of(stack, i), &level);

		pages[i] = pte_page(__pte(*entry));
		if (!set_entry(entry, 0))
			return;
	}
	flush_tlb_kernel_range(bulkhead_slot_part(stack, BULKHEAD_SLOT_PARTS - 1),
			       bulkhead_base_of(stack) + THREAD_SIZE);
	for (i = 0; i < PAGES; i++)
		__free_page(pages[i]);
	release_slot(stack);
}
