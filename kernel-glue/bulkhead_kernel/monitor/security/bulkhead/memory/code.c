// SPDX-License-Identifier: GPL-2.0
/*
 * Code has a key that only the monitor may read or write with. What Linux generates, for BPF and for
 * probes, holds data too. So that has the monitor's key, and anyone may read it.
 */

#include "memory/code.h"
#include "memory/patterns.h"
#include "memory/shootdown.h"
#include "memory/spaces.h"
#include "memory/tags.h"
#include "state/keys.h"
#include "state/log.h"
#include "state/modules.h"

u64 *bulkhead_entry_of(unsigned long address)
{
	unsigned int level;

	return bulkhead_walk(bulkhead_master(), address, &level);
}

bool bulkhead_is_executable(unsigned long address)
{
	return (READ_ONCE(*bulkhead_entry_of(address)) & (_PAGE_PRESENT | _PAGE_NX)) == _PAGE_PRESENT;
}

bool bulkhead_is_generated(unsigned long address)
{
	return address >= MODULES_VADDR && bulkhead_is_executable(address) &&
	       entry_key(READ_ONCE(*bulkhead_entry_of(address))) == BULKHEAD_KEY_MONITOR;
}

/* The range has just been given the monitor's key. */
long bulkhead_admit_code(unsigned long start, size_t size)
{
	const struct bulkhead_tagging tagging = { start, size, BULKHEAD_KEY_CODE, true };
	unsigned long end = start + PAGE_ALIGN(size);

	/* Bytes on both sides of the border could make an instruction. */
	if (start < MODULES_VADDR || !bulkhead_has_tag(start, size, BULKHEAD_KEY_MONITOR) ||
	    bulkhead_is_executable(start - 1) || bulkhead_is_executable(end))
		return -EINVAL;
	if (!is_free_of_patterns((u8 *)start, (u8 *)end) &&
	    bulkhead_refuse("instruction", "new code", "it holds a privileged instruction"))
		return -ENOEXEC;
	if (bulkhead_tag_range(&tagging))
		return -EINVAL;
	bulkhead_shoot_down(0, 0);
	return 0;
}

long bulkhead_admit_generated(unsigned long start, size_t size)
{
	unsigned long address;
	unsigned int level;
	long error;
	u64 *entry;

	if (start - MODULES_VADDR > MODULES_LEN || size > MODULES_END - start)
		return -EINVAL;
	error = bulkhead_serve_tagging(&(struct bulkhead_tagging){ start, size, BULKHEAD_KEY_CODE });
	if (error)
		return error;
	for (address = start; address - start < size; address += PAGE_SIZE) {
		entry = bulkhead_walk(bulkhead_master(), address, &level);
		bulkhead_set_leaf(address, entry, level, *entry, BULKHEAD_KEY_MONITOR);
		/* A module's init code may have been here. */
		WRITE_ONCE(bulkhead_root.module_map[PFN_DOWN(address - MODULES_VADDR)], 0);
	}
	bulkhead_shoot_down(0, 0);
	return 0;
}

/* The direct map's entry is writable meanwhile, but keeps its key. */
void bulkhead_write_code(unsigned long address, const u8 *bytes, size_t size)
{
	unsigned int level;
	size_t part;
	u64 *entry;
	u8 *alias;

	for (; size; address += part, bytes += part, size -= part) {
		part = min(size, PAGE_SIZE - offset_in_page(address));
		alias = pfn_to_kaddr(bulkhead_frame_at(address)) + offset_in_page(address);
		entry = bulkhead_walk(bulkhead_master(), (unsigned long)alias, &level);
		set_bit(_PAGE_BIT_RW, (unsigned long *)entry);
		asm volatile("invlpg (%0)" : : "r" (alias) : "memory");
		memcpy(alias, bytes, part);
		barrier();
		WRITE_ONCE(*entry, *entry & ~(_PAGE_RW | _PAGE_DIRTY));
		asm volatile("invlpg (%0)" : : "r" (alias) : "memory");
	}
}

/* Returns the aligned word around an address, or 0 if that is no code. */
unsigned long bulkhead_word_of_code(unsigned long address)
{
	address = round_down(address, sizeof(long));
	return bulkhead_key_at(address) < 0 || !bulkhead_is_executable(address) ? 0 : *(long *)address;
}
