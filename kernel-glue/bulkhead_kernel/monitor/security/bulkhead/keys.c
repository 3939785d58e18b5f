// SPDX-License-Identifier: GPL-2.0
/* PKS itself, and how the core asks for a page to change hands. */

#include <linux/vmalloc.h>
#include <asm/tlbflush.h>

#include "boot.h"
#include "calls.h"
#include "keys.h"
#include "privileged.h"
#include "shadow.h"
#include "spaces.h"
#include "tags.h"

#define CPUID_7_ECX_PKS	BIT(31)

/* Returns why no policy can be enforced, or NULL if one can. */
const char *bulkhead_why_unavailable(void)
{
	if (bulkhead_is_turned_off())
		return "the kernel was booted with bulkhead=off";
	if (cpuid_eax(0) < 7 || !(cpuid_ecx(7) & CPUID_7_ECX_PKS))
		return "this CPU has no supervisor protection keys (PKS)";
	return NULL;
}

/* No CPU starts once a policy is loaded. */
void bulkhead_setup_cpu(void)
{
	if (bulkhead_why_unavailable())
		return;
	wrmsrl(MSR_PKRS, RIGHTS_MONITOR);
	cr4_set_bits(CR4_PKS);
}

/* Returns the key of a kernel address in this CPU's space, or -1 if it is not mapped. */
int bulkhead_key_at(unsigned long address)
{
	unsigned long root, frame = PFN_DOWN(address - PAGE_OFFSET);
	unsigned int level;
	u64 entry;

	if (address < TASK_SIZE_MAX)
		return -1;
	/* In the direct map, a tag that is a key is the same in every space. */
	if (frame < bulkhead_root.nr_pages && bulkhead_tag_of(frame) < BULKHEAD_KEYS)
		return bulkhead_tag_of(frame);
	root = bulkhead_master();
	/* The core is always in space 0, so it does not matter if it moves to another CPU. */
	if (bulkhead_root.active && irqs_disabled())
		root = bulkhead_root_of(bulkhead_cpu(raw_smp_processor_id())->space);
	entry = READ_ONCE(*bulkhead_walk(root, address, &level));
	return entry & _PAGE_PRESENT ? entry_key(entry) : -1;
}

static int ask(const void *start, size_t size, u32 tag, bool is_guarded)
{
	const struct bulkhead_tagging tagging = { (unsigned long)start, size, tag, is_guarded };
	int error;

	if (!size)
		return 0;
	if (!bulkhead_is_monitor())
		return bulkhead_service(BULKHEAD_RETAG, &tagging);
	arch_spin_lock(&bulkhead_root.tables_lock);
	error = bulkhead_serve_tagging(&tagging);
	arch_spin_unlock(&bulkhead_root.tables_lock);
	return error;
}

/*
 * Tags whole pages in all their mappings. When it returns, no CPU has an older key for them. It works
 * in any context but an NMI. After an error the owner lacks its key, and its stores are mediated.
 */
int bulkhead_retag(const void *start, size_t size, u32 tag)
{
	return ask(start, size, tag, tag >= BULKHEAD_KEYS);
}

/* For the pages of files and devices, which others may have mapped. */
int bulkhead_retag_loosely(const void *start, size_t size, u32 tag)
{
	return ask(start, size, tag, false);
}

/* This one sleeps until there are enough spare tables. */
int bulkhead_retag_surely(const void *start, size_t size, u32 tag)
{
	int error;

	do
		error = bulkhead_retag(start, size, tag);
	while (error == -ENOMEM && !bulkhead_provide_spares());
	return error;
}

void bulkhead_retag_percpu(void __percpu *start, size_t size, u32 tag)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		bulkhead_retag(per_cpu_ptr(start, cpu), size, tag);
}

/* The monitor lets no entry with a key go. */
void bulkhead_unmap_area(const struct vm_struct *area)
{
	bulkhead_free_range(area->addr);
	if (bulkhead_key_at((unsigned long)area->addr) > BULKHEAD_KEY_CORE)
		bulkhead_retag(area->addr, get_vm_area_size(area), BULKHEAD_KEY_CORE);
}
