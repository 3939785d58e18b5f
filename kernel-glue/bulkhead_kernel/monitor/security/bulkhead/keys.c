// SPDX-License-Identifier: GPL-2.0
/* PKS itself, and the keys in page tables. */

#include <linux/mm.h>
#include <linux/set_memory.h>
#include <linux/vmalloc.h>
#include <asm/cpu_entry_area.h>
#include <asm/e820/api.h>
#include <asm/sections.h>
#include <asm/tlbflush.h>

#include "frames.h"
#include "keys.h"
#include "shadow.h"
#include "shootdown.h"

#define CR4_PKS		BIT(24)
#define CPUID_7_ECX_PKS	BIT(31)
#define PTE_KEY_SHIFT	59
#define PTE_KEY_MASK	GENMASK_ULL(62, PTE_KEY_SHIFT)

static bool turned_off __ro_after_init;

/* Guards every change of a key, @mappings and the shootdown. Its holder has interrupts off. */
static arch_spinlock_t keys_lock = __ARCH_SPIN_LOCK_UNLOCKED;
/* How many entries in page tables have each key but the core's. */
static long mappings[BULKHEAD_KEYS];

static int __init parse_option(char *value)
{
	turned_off = value && !strcmp(value, "off");
	return turned_off ? 0 : -EINVAL;
}
early_param("bulkhead", parse_option);

/* Returns why no policy can be enforced, or NULL if one can. */
const char *bulkhead_why_unavailable(void)
{
	if (turned_off)
		return "the kernel was booted with bulkhead=off";
	if (cpuid_eax(0) < 7 || !(cpuid_ecx(7) & CPUID_7_ECX_PKS))
		return "this CPU has no supervisor protection keys (PKS)";
	return NULL;
}

void bulkhead_setup_cpu(void)
{
	if (bulkhead_why_unavailable())
		return;
	wrmsrl(MSR_PKRS, bulkhead_root.active ? bulkhead_root.core_rights : RIGHTS_MONITOR);
	cr4_set_bits(CR4_PKS);
}

/* Returns the key of a kernel address, or -1 if it is not mapped. */
int bulkhead_key_at(unsigned long address)
{
	unsigned int level;
	pte_t *pte = lookup_address(address, &level);

	return pte && pte_present(*pte) ? (pte_val(*pte) & PTE_KEY_MASK) >> PTE_KEY_SHIFT : -1;
}

long bulkhead_mappings_with(u32 key)
{
	return READ_ONCE(mappings[key]);
}

unsigned long bulkhead_lock_keys(void)
{
	unsigned long flags;

	raw_local_irq_save(flags);
	arch_spin_lock(&keys_lock);
	return flags;
}

void bulkhead_unlock_keys(unsigned long flags)
{
	arch_spin_unlock(&keys_lock);
	raw_local_irq_restore(flags);
}

static void key_entry(pte_t *pte, u32 key)
{
	pteval_t old = READ_ONCE(pte->pte);

	/* The CPU may set the dirty bit meanwhile. */
	while (!try_cmpxchg(&pte->pte, &old, (old & ~PTE_KEY_MASK) | (u64)key << PTE_KEY_SHIFT))
		;
	mappings[(old & PTE_KEY_MASK) >> PTE_KEY_SHIFT]--;
	mappings[key]++;
}

static void key_page(unsigned long address, u32 key)
{
	unsigned int level;
	pte_t *pte = lookup_address(address, &level);

	if (pte && pte_present(*pte) && !WARN_ON_ONCE(level != PG_LEVEL_4K))
		key_entry(pte, key);
}

/* Returns true if the page has an alias besides the one in the direct map. */
static bool key_frame(unsigned long number, u32 key)
{
	struct bulkhead_frame *frame = bulkhead_frame(number);
	unsigned long physical = PFN_PHYS(number);

	if (!frame)
		return false;
	WRITE_ONCE(frame->key, key);
	key_page((unsigned long)__va(physical), key);
	/* Pages that were freed after booting are still mapped in the kernel's image. */
	if (physical < __pa_symbol(_text) || physical >= round_up(__pa_symbol(_end), PMD_SIZE))
		return false;
	key_page(physical - __pa_symbol(_text) + (unsigned long)_text, key);
	return true;
}

/* Keys whole pages in all their mappings. When it returns, no CPU has an older key for them. */
void bulkhead_retag_locked(const void *start, size_t size, u32 key)
{
	unsigned long address = (unsigned long)start, end = address + size, i, pages;
	bool is_direct = bulkhead_is_direct(start), has_alias = !is_direct;
	unsigned int level;
	pte_t *pte;

	if (!size)
		return;
	for (; address < end; address += pages * PAGE_SIZE) {
		pte = lookup_address(address, &level);
		pages = 1;
		if (!pte || !pte_present(*pte))
			continue;
		/* vmalloc() and ioremap() may use large pages, which then lie within their area. */
		pages = page_level_size(level) >> PAGE_SHIFT;
		if (WARN_ON_ONCE(pages > 1 && !is_vmalloc_addr((void *)address)))
			break;
		if (!is_direct)
			key_entry(pte, key);
		for (i = 0; i < pages; i++)
			has_alias |= key_frame(round_down(pte_pfn(*pte), pages) + i, key);
	}
	bulkhead_shoot_down((unsigned long)start, has_alias ? 0 : size);
}

/* It works in any context but an NMI. */
void bulkhead_retag(const void *start, size_t size, u32 key)
{
	unsigned long flags = bulkhead_lock_keys();

	bulkhead_retag_locked(start, size, key);
	bulkhead_unlock_keys(flags);
}

void bulkhead_retag_percpu(void __percpu *start, size_t size, u32 key)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		bulkhead_retag(per_cpu_ptr(start, cpu), size, key);
}

/* Linux flushes an unmapped area lazily, so its key has to go first. */
void bulkhead_unmap_area(const struct vm_struct *area)
{
	bulkhead_free_range(area->addr);
	if (bulkhead_key_at((unsigned long)area->addr) > BULKHEAD_KEY_CORE)
		bulkhead_retag(area->addr, get_vm_area_size(area), BULKHEAD_KEY_CORE);
}

/* Changes nothing that matters until PKRS is set, so a failure needs no undoing. */
int bulkhead_prepare_keys(void)
{
	unsigned long address;
	unsigned int cpu;
	int i, error;

	/* Pages get their keys in atomic context, where a large one could not be split. */
	for (i = 0; i < nr_pfn_mapped; i++) {
		error = set_memory_4k((unsigned long)pfn_to_kaddr(pfn_mapped[i].start),
				      pfn_mapped[i].end - pfn_mapped[i].start);
		if (error)
			return error;
	}
	/* The CPU pushes onto these stacks with whatever rights it has at that moment. */
	for_each_possible_cpu(cpu) {
		struct cea_exception_stacks *stacks = &get_cpu_entry_area(cpu)->estacks;

		for (address = (unsigned long)stacks; address < (unsigned long)(stacks + 1);
		     address += PAGE_SIZE)
			key_page(address, BULKHEAD_KEY_COMMON);
	}
	error = bulkhead_prepare_shootdowns();
	if (!error)
		bulkhead_retag_percpu(&__preempt_count, PAGE_SIZE, BULKHEAD_KEY_COMMON);
	return error;
}
