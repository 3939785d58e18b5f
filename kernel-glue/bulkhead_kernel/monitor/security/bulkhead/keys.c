// SPDX-License-Identifier: GPL-2.0
/* PKS itself, and the keys in page tables. */

#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/set_memory.h>
#include <asm/cpu_entry_area.h>
#include <asm/e820/api.h>
#include <asm/sections.h>
#include <asm/tlbflush.h>

#include "keys.h"
#include "monitor.h"

#define CR4_PKS		BIT(24)
#define CPUID_7_ECX_PKS	BIT(31)
#define PTE_KEY_SHIFT	59
#define PTE_KEY_MASK	GENMASK_ULL(62, PTE_KEY_SHIFT)

static bool turned_off __ro_after_init;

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
	wrmsrl(MSR_PKRS, bulkhead_root.active ? RIGHTS_CORE : RIGHTS_MONITOR);
	cr4_set_bits(CR4_PKS);
}

/* Returns the key of a kernel address, or -1 if it is not mapped. */
int bulkhead_key_at(unsigned long address)
{
	unsigned int level;
	pte_t *pte = lookup_address(address, &level);

	return pte && pte_present(*pte) ? (pte_val(*pte) & PTE_KEY_MASK) >> PTE_KEY_SHIFT : -1;
}

/* Returns the page frame, or 0 if there is none. */
static unsigned long key_mapping(unsigned long address, u32 key)
{
	unsigned int level;
	pte_t *pte = lookup_address(address, &level);
	pteval_t old;

	if (!pte || !pte_present(*pte) || WARN_ON_ONCE(level != PG_LEVEL_4K))
		return 0;
	/* The CPU may set the dirty bit meanwhile. */
	old = pte->pte;
	while (!try_cmpxchg(&pte->pte, &old, (old & ~PTE_KEY_MASK) | (u64)key << PTE_KEY_SHIFT))
		;
	return pte_pfn(*pte);
}

/* Keys whole pages in all their mappings. It does not sleep. bulkhead_flush_keys() must follow. */
void bulkhead_set_key(const void *start, size_t size, u32 key)
{
	unsigned long address, physical;

	for (address = (unsigned long)start; address < (unsigned long)start + size;
	     address += PAGE_SIZE) {
		physical = PFN_PHYS(key_mapping(address, key));
		if (!physical)
			continue;
		key_mapping((unsigned long)__va(physical), key);
		/* Pages that were freed after booting are still mapped in the kernel's image. */
		if (physical >= __pa_symbol(_text) &&
		    physical < round_up(__pa_symbol(_end), PMD_SIZE))
			key_mapping(physical - __pa_symbol(_text) + (unsigned long)_text, key);
	}
}

static void flush_here(struct irq_work *work)
{
	__flush_tlb_all();
}

static DEFINE_PER_CPU(struct irq_work, flush_request) = IRQ_WORK_INIT_HARD(flush_here);

/*
 * In atomic context it cannot wait for the other CPUs, which keep the old key until they take the
 * interrupt. That is safe only for memory that had the core's key, and holds nothing yet.
 */
void bulkhead_flush_keys(void)
{
	unsigned int cpu;

	if (in_task() && !irqs_disabled()) {
		flush_tlb_all();
		return;
	}
	__flush_tlb_all();
	for_each_online_cpu(cpu)
		if (cpu != smp_processor_id())
			irq_work_queue_on(per_cpu_ptr(&flush_request, cpu), cpu);
}

/* Changes nothing that matters until PKRS is set, so a failure needs no undoing. */
int bulkhead_prepare_keys(void)
{
	unsigned long address;
	unsigned int cpu;
	int i, error;

	/* Slabs get their keys in atomic context, where a large page could not be split. */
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
			key_mapping(address, BULKHEAD_KEY_COMMON);
	}
	return 0;
}
