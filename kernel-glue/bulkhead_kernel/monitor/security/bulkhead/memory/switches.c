// SPDX-License-Identifier: GPL-2.0
/*
 * No check can follow a load of CR3 or of the IDT, since the forged table would decide what the
 * check sees. So those lie in a page of switches, which each CPU maps only for the moment in which
 * the monitor runs one.
 */

#include <linux/vmalloc.h>
#include <asm/text-patching.h>

#include "memory/switches.h"
#include "state/calls.h"
#include "state/ledger.h"
#include "state/log.h"
#include "state/modules.h"

/* The content of that page, which is no code here. */
asm(".pushsection .rodata, \"a\"\n"
	".macro SWITCH instruction:vararg\n"
	ASM_ENDBR
	"	\\instruction; ret; .balign " __stringify(SWITCH_SIZE) ", 0xcc\n"
	".endm\n"
	".balign " __stringify(SWITCH_SIZE) "\n"
	"bulkhead_switches:\n"
	"	SWITCH sgdt (%rdi); SWITCH sidt (%rdi); SWITCH lgdt (%rdi); SWITCH lidt (%rdi)\n"
	"	SWITCH lldt %di; SWITCH ltr %di; SWITCH movq %rdi, %cr0; SWITCH movq %rdi, %cr3\n"
	"bulkhead_switches_end:\n"
	".popsection");

/* Its key keeps the core from using the entry. */
#define UNMAPPED	entry_with_key(0, BULKHEAD_KEY_MONITOR)

static struct vm_struct *area;

static int skip(pte_t *entry, unsigned long address, void *unused)
{
	return 0;
}

/* The slots get whole tables, so that no address space has a copy of one. */
int bulkhead_prepare_switches(void *page)
{
	size_t size = round_up(nr_cpu_ids * PAGE_SIZE, PMD_SIZE);

	memset(page, INT3_INSN_OPCODE, PAGE_SIZE);
	memcpy(page, bulkhead_switches, bulkhead_switches_end - bulkhead_switches);
	area = area ?: get_vm_area(size, VM_IOREMAP);
	return area ? apply_to_page_range(&init_mm, (unsigned long)area->addr, size, skip, NULL) :
		      -ENOMEM;
}

void bulkhead_arm_switches(void *page)
{
	unsigned long address = (unsigned long)area->addr;
	unsigned int slot, level;
	u64 *entry;

	/* It is global whatever the back end, so that one invlpg drops it after a load of CR3. */
	bulkhead_root.switches = entry_with_key(0, BULKHEAD_KEY_CODE) | _PAGE_PRESENT | _PAGE_ACCESSED |
				 _PAGE_GLOBAL | PFN_PHYS(bulkhead_frame_at((unsigned long)page));
	for (slot = 0; slot < PFN_DOWN(get_vm_area_size(area)); slot++, address += PAGE_SIZE) {
		entry = bulkhead_walk(bulkhead_master(), address, &level);
		*entry = UNMAPPED;
		if (slot < nr_cpu_ids) {
			bulkhead_cpu(slot)->switches = address;
			bulkhead_cpu(slot)->switches_entry = entry;
		}
	}
}

void bulkhead_execute(struct bulkhead_cpu *cpu, enum bulkhead_instruction instruction,
		      unsigned long value)
{
	void (*run)(unsigned long value) = (void *)cpu->switches + instruction * SWITCH_SIZE;

	WRITE_ONCE(*cpu->switches_entry, bulkhead_root.switches);
	run(value);
	WRITE_ONCE(*cpu->switches_entry, UNMAPPED);
	asm volatile("invlpg (%0)" : : "r" (cpu->switches) : "memory");
}

/* Returns whether it must not be run. @rule is what the operand breaks, or NULL. */
bool bulkhead_refuse_instruction(unsigned long ip, const char *object, const char *rule)
{
	const struct bulkhead_module *module = bulkhead_module_at(ip);
	u32 source = bulkhead_asker();
	struct bulkhead_event event;

	if (module && source == BULKHEAD_CORE)
		source = module->compartment;
	if (!rule && source == BULKHEAD_CORE)
		return false;
	event = (struct bulkhead_event){
		.kind = "instruction",
		.compartment = source,
		.ip = ip ?: bulkhead_asking_ip(),
		.object = object,
		.rule = rule ?: "a module runs no privileged instruction",
		.is_grave = true,
	};
	return bulkhead_deny(&event);
}
