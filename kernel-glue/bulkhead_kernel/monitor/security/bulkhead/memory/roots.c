// SPDX-License-Identifier: GPL-2.0
/*
 * Space 0 is the task's root. Outside a gate, the core runs in no other. tests/models/spaces.py
 * explores the TLB's part.
 */

#include <asm/tlbflush.h>

#include "memory/roots.h"
#include "memory/spaces.h"
#include "memory/switches.h"
#include "memory/tables.h"
#include "state/stats.h"

/* A root that a CPU has loaded cannot be released. */
void bulkhead_count_root(unsigned long value, int step)
{
	unsigned long frame = PHYS_PFN(value & CR3_ADDR_MASK);

	if (bulkhead_kind_of(frame) & BULKHEAD_LEVEL_MASK)
		atomic_fetch_add(step, &bulkhead_page(frame)->links);
}

/* @ip is the instruction that asked. Returns 0, or -EPERM if nothing has changed. */
long bulkhead_load_root(struct bulkhead_cpu *cpu, unsigned long value, unsigned long ip)
{
	unsigned long frame = PHYS_PFN(value & CR3_ADDR_MASK);
	const char *rule = NULL;

	bulkhead_count_root(value, 1);
	if (frame != bulkhead_master() &&
	    bulkhead_kind_of(frame) != BULKHEAD_USER_TABLE + bulkhead_top_level())
		rule = "the page is no root that the monitor keeps";
	else if ((value & ~(CR3_ADDR_MASK | X86_CR3_PCID_NOFLUSH)) >= BULKHEAD_LENT_PCID)
		rule = "the PCID is an address space's";
	if (bulkhead_refuse_instruction(ip, "CR3", rule)) {
		bulkhead_count_root(value, -1);
		return -EPERM;
	}
	if (cpu->space)
		bulkhead_go_to(cpu, BULKHEAD_CORE);
	bulkhead_execute(cpu, BULKHEAD_MOV_CR3, value);
	bulkhead_count_root(cpu->task_root, -1);
	cpu->task_root = value & ~X86_CR3_PCID_NOFLUSH;
	return 0;
}

static void count_user_half(const u64 *root, int step)
{
	unsigned int i;

	for (i = 0; i < PGD_KERNEL_START; i++)
		if (root[i])
			bulkhead_count_entry(root[i], bulkhead_top_level(), true, step);
}

/* Goes to the space that a compartment is to run in. */
void bulkhead_go_to(struct bulkhead_cpu *cpu, u32 compartment)
{
	bool has_pcids = bulkhead_root.cr4_pins & X86_CR4_PCIDE;
	u32 space = bulkhead_space_for(compartment, cpu->space);
	unsigned long value = cpu->task_root;

	if (space == cpu->space)
		return;
	if (space)
		value = PFN_PHYS(bulkhead_root_of(space)) | (has_pcids ? BULKHEAD_LENT_PCID + space : 0);
	/* Where no entry is global, Linux's own flushes miss a space's PCID. */
	if (has_pcids && !(space && BULKHEAD_TWO_ROOTS))
		value |= X86_CR3_PCID_NOFLUSH;
	bulkhead_execute(cpu, BULKHEAD_MOV_CR3, value);
	bulkhead_count(compartment, BULKHEAD_SWITCHES);
	cpu->space = space;
	cpu->space_root = bulkhead_root.spaces[space].root;
	if (cpu->has_user_half)
		count_user_half(bulkhead_table(cpu->lent_root), -1);
	cpu->has_user_half = false;
}

/*
 * A space's root has no lower half. On a fault there, the CPU gets a root with its task's, until it
 * leaves the space. Any request to flush the task's entries is an interrupt, and so ends that.
 */
bool bulkhead_lend_user_half(struct bulkhead_cpu *cpu)
{
	unsigned long frame = PHYS_PFN(cpu->task_root);
	struct bulkhead_page *page = bulkhead_page(frame);
	u64 *root = bulkhead_table(cpu->lent_root);

	if (!cpu->space || cpu->has_user_half || !page)
		return false;
	arch_spin_lock(&bulkhead_root.tables_lock);
	cpu->lent_to = cpu->space;
	memcpy(root, bulkhead_table(bulkhead_root_of(cpu->space)), PAGE_SIZE);
	bulkhead_lock_table(page);
	memcpy(root, bulkhead_table(frame), PGD_KERNEL_START * sizeof(*root));
	count_user_half(root, 1);
	bulkhead_unlock_table(page);
	arch_spin_unlock(&bulkhead_root.tables_lock);
	cpu->has_user_half = true;
	bulkhead_execute(cpu, BULKHEAD_MOV_CR3, PFN_PHYS(cpu->lent_root) |
			 (bulkhead_root.cr4_pins & X86_CR4_PCIDE ? BULKHEAD_LENT_PCID : 0));
	return true;
}
