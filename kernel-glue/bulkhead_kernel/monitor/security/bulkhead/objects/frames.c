// SPDX-License-Identifier: GPL-2.0
/*
 * A record for each page of RAM, and the other address of a page that has two.
 *
 * A store to vmalloc memory or a module's stack by way of the direct map is judged at the address
 * that has the label. One to a file's pages through vm_map_ram() is judged page by page, and always
 * mediated.
 */

#include <linux/memblock.h>
#include <linux/vmalloc.h>

#include "objects/frames.h"
#include "state/ledger.h"

struct bulkhead_frame *bulkhead_frames __ro_after_init;
unsigned long bulkhead_nr_frames __ro_after_init, bulkhead_ram __ro_after_init;

/* Keeps a page from being freed while it is transferred. It comes before the tables' lock. */
static arch_spinlock_t frames_lock = __ARCH_SPIN_LOCK_UNLOCKED;

unsigned long bulkhead_lock_frames(void)
{
	unsigned long flags;

	raw_local_irq_save(flags);
	arch_spin_lock(&frames_lock);
	return flags;
}

void bulkhead_unlock_frames(unsigned long flags)
{
	arch_spin_unlock(&frames_lock);
	raw_local_irq_restore(flags);
}

/* Block drivers reach vmalloc() memory by its pages, and only its own address has the label. */
void bulkhead_note_mapping(void *start, size_t size)
{
	void *at;

	for (at = PTR_ALIGN_DOWN(start, PAGE_SIZE); at < start + size; at += PAGE_SIZE)
		WRITE_ONCE(vmalloc_to_page(at)->index, (unsigned long)at);
}

/* Returns that other address of some bytes, or their own. The page tables confirm the note. */
unsigned long bulkhead_mapped_at(unsigned long address, size_t size)
{
	unsigned long noted;

	if (!bulkhead_is_direct((void *)address) || size > PAGE_SIZE - offset_in_page(address))
		return address;
	noted = READ_ONCE(virt_to_page(address)->index) & PAGE_MASK;
	return is_vmalloc_addr((void *)noted) && bulkhead_frame_at(noted) == PHYS_PFN(__pa(address)) ?
	       noted + offset_in_page(address) : address;
}
