// SPDX-License-Identifier: GPL-2.0
/* The moment at which the monitor takes the tables, the code and its own memory from the core. */

#include <linux/cpu.h>
#include <linux/set_memory.h>
#include <linux/stop_machine.h>
#include <asm/cpu_entry_area.h>
#include <asm/e820/api.h>
#include <asm/sections.h>
#include <asm/sync_core.h>
#include <asm/tlbflush.h>

#include "client/traps.h"
#include "entry/privileged.h"
#include "linux/port.h"
#include "memory/code.h"
#include "memory/roots.h"
#include "memory/shootdown.h"
#include "memory/tags.h"
#include "objects/contents.h"
#include "setup/takeover.h"
#include "state/modules.h"

#define CR4_PINS (CR4_KEYS | X86_CR4_SMEP | X86_CR4_SMAP | X86_CR4_FSGSBASE | X86_CR4_PCIDE)

struct takeover {
	const struct bulkhead_holdings *holdings;
	bool enforce;
	atomic_t arrived;
};

static void hold(const void *start, size_t size, u32 key)
{
	const struct bulkhead_tagging tagging = {
		(unsigned long)start, size, key, key == BULKHEAD_KEY_MONITOR || key == BULKHEAD_KEY_CODE
	};
	const char *rule = bulkhead_tag_range(&tagging);

	if (rule)
		panic("bulkhead: cannot protect %pS: %s", start, rule);
	bulkhead_fix_tags(tagging.start, size, 1);
}

static void hold_tables(void)
{
	unsigned long frame, address;

	for (frame = 0; frame < bulkhead_root.nr_pages; frame++) {
		address = (unsigned long)pfn_to_kaddr(frame);
		if (bulkhead_kind_of(frame) > BULKHEAD_GUARDED &&
		    bulkhead_tag_range(&(struct bulkhead_tagging){
			    address, PAGE_SIZE, BULKHEAD_KEY_MONITOR, true }))
			panic("bulkhead: the page table in frame %lx has another mapping", frame);
	}
}

/* What BPF and probes have made so far was searched as it was written. */
static void hold_generated(void)
{
	unsigned long start, end;

	for (start = MODULES_VADDR; start < MODULES_END; start = end + PAGE_SIZE) {
		for (end = start; bulkhead_is_executable(end); end += PAGE_SIZE)
			;
		if (end > start && bulkhead_admit_generated(start, end - start))
			panic("bulkhead: cannot protect the code at %pS", (void *)start);
	}
}

static void hold_cpu(unsigned int cpu)
{
	struct cea_exception_stacks *stacks = &get_cpu_entry_area(cpu)->estacks;
	void *page;

	/* The CPU pushes onto the top of each with whatever rights it has at that moment. */
	for (page = stacks; page < (void *)(stacks + 1); page += PAGE_SIZE)
		if (bulkhead_frame_at((unsigned long)page) >= 0)
			hold(page, PAGE_SIZE, bulkhead_frame_at((unsigned long)page + PAGE_SIZE) < 0 ?
					      BULKHEAD_KEY_COMMON : BULKHEAD_KEY_CORE);
	hold(per_cpu_ptr(&__preempt_count, cpu), PAGE_SIZE, BULKHEAD_KEY_COMMON);
	bulkhead_cpu(cpu)->gs_base = per_cpu_offset(cpu);
	bulkhead_switchboard.gs_bases[cpu] = per_cpu_offset(cpu);
	bulkhead_cpu(cpu)->exception_stacks = (unsigned long)stacks;
	bulkhead_cpu(cpu)->exception_bytes = sizeof(*stacks);
}

/* Zeros would be the monitor's rights, and the core's party. */
static void clear_switchboard(void)
{
	memset32(bulkhead_switchboard.rights, RIGHTS_NONE, STACK_SLOTS);
	memset(bulkhead_switchboard.routes, 0xff, sizeof(bulkhead_switchboard.routes));
}

static void hold_all(const struct bulkhead_holdings *holdings)
{
	unsigned int i;

	bulkhead_begin_ledger(holdings->ledger);
	bulkhead_adopt_process_roots();
	bulkhead_mark_allocations();
	hold_tables();
	for (i = 0; i < holdings->count; i++)
		hold(holdings->all[i].memory, holdings->all[i].size, holdings->all[i].key);
	for_each_possible_cpu(i)
		hold_cpu(i);
	for_each_online_cpu(i)
		bulkhead_count_root(bulkhead_cpu(i)->task_root, 1);
	hold(&bulkhead_root, sizeof(bulkhead_root), BULKHEAD_KEY_MONITOR);
	clear_switchboard();
	hold(&bulkhead_switchboard, sizeof(bulkhead_switchboard), BULKHEAD_KEY_MONITOR);
	/* The monitor follows pointers in both, which the core must not remap. */
	hold(__start_rodata, __end_rodata - __start_rodata, BULKHEAD_KEY_MONITOR);
	hold((void *)CPU_ENTRY_AREA_RO_IDT, PAGE_SIZE, BULKHEAD_KEY_MONITOR);
	hold(_text, _etext - _text, BULKHEAD_KEY_CODE);
	/* Each return to a process may read this word, which has a page of entry code to itself. */
	hold(&x86_verw_sel, PAGE_SIZE, BULKHEAD_KEY_MONITOR);
	hold_generated();
	bulkhead_arm_switches(holdings->switches);
	bulkhead_set_traps(NULL);
	bulkhead_lock_door();
	bulkhead_root.cr4_pins = native_read_cr4() & CR4_PINS;
}

static int on_each(void *argument)
{
	struct takeover *takeover = argument;

	bulkhead_cpu(smp_processor_id())->task_root = __read_cr3();
	if (atomic_inc_return(&takeover->arrived) == num_online_cpus()) {
		hold_all(takeover->holdings);
		bulkhead_root.enforcing = takeover->enforce;
		/* Pairs with every reader of the state, each of which looks at this first. */
		smp_store_release(&bulkhead_root.active, true);
	}
	/* Pairs with the store above. */
	while (!smp_load_acquire(&bulkhead_root.active))
		cpu_relax();
	sync_core();
	__flush_tlb_all();
	/* It comes back with the core's rights. */
	return bulkhead_service(BULKHEAD_DO_NOTHING, NULL);
}

/* What comes before the CPUs stop changes nothing that matters, so a failure needs no undoing. */
int bulkhead_take_over(const struct bulkhead_holdings *holdings, bool enforce)
{
	struct takeover takeover = { holdings, enforce };
	int i, error = bulkhead_prepare_shootdowns() ?: bulkhead_prepare_switches(holdings->switches);

	/* Pages get their keys in atomic context, where a large one could not be split. */
	for (i = 0; i < nr_pfn_mapped && !error; i++)
		error = set_memory_4k((unsigned long)pfn_to_kaddr(pfn_mapped[i].start),
				      pfn_mapped[i].end - pfn_mapped[i].start);
	if (error)
		return error;
	/* The code that starts a CPU is about to go. */
	if (!BULKHEAD_RESTARTS_CPUS)
		cpu_hotplug_disable();
	return stop_machine(on_each, &takeover, cpu_online_mask);
}
