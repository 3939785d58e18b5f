// SPDX-License-Identifier: GPL-2.0
/*
 * Judges and runs the instructions that could undo the keys. No check can follow a load of CR3 or
 * of the IDT, since the forged table would decide what the check sees. So those lie in a page of
 * switches, which each CPU maps only for the moment in which the monitor runs one.
 */

#include <linux/vmalloc.h>
#include <asm/cpu_entry_area.h>
#include <asm/desc.h>
#include <asm/text-patching.h>
#include <asm/tlbflush.h>

#include "calls.h"
#include "ledger.h"
#include "log.h"
#include "module.h"
#include "privileged.h"
#include "roots.h"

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

	bulkhead_root.switches = entry_with_key(PFN_PHYS(bulkhead_frame_at((unsigned long)page)) |
						_PAGE_PRESENT | _PAGE_ACCESSED | _PAGE_GLOBAL,
						BULKHEAD_KEY_CODE);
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
	u32 source = bulkhead_running(bulkhead_cpu(smp_processor_id()));
	struct bulkhead_event event;

	if (module && source == BULKHEAD_CORE)
		source = module->compartment;
	if (!rule && source == BULKHEAD_CORE)
		return false;
	event = (struct bulkhead_event){
		.kind = "instruction",
		.compartment = source,
		.ip = ip ?: bulkhead_asker(),
		.object = object,
		.rule = rule ?: "a module runs no privileged instruction",
	};
	return bulkhead_deny(&event);
}

static const char *judge(const struct bulkhead_order *order)
{
	unsigned int cpu = smp_processor_id();
	unsigned long value = order->value;

	switch (order->instruction) {
	case BULKHEAD_LGDT:
		/* Linux goes from one mapping of the table to the other to reload the TSS. */
		if (order->limit == GDT_SIZE - 1 && (value == (unsigned long)get_cpu_gdt_rw(cpu) ||
						     value == (unsigned long)get_cpu_gdt_ro(cpu)))
			return NULL;
		return "the table stays where it is";
	case BULKHEAD_LIDT:
		/* An empty one is a way to reboot. */
		if (!order->limit || (order->limit == IDT_ENTRIES * sizeof(gate_desc) - 1 &&
				      value == CPU_ENTRY_AREA_RO_IDT))
			return NULL;
		return "the table stays where it is";
	case BULKHEAD_LLDT:
		return !(u16)value || (u16)value == GDT_ENTRY_LDT * 8 ? NULL : "the selector is fixed";
	case BULKHEAD_LTR:
		return (u16)value == GDT_ENTRY_TSS * 8 ? NULL : "the selector is fixed";
	case BULKHEAD_MOV_CR0:
		return value & X86_CR0_WP ? NULL : "WP stays set";
	case BULKHEAD_MOV_CR4:
		return ~value & bulkhead_root.cr4_pins ? "PKS and the other pinned bits stay set" :
							 NULL;
	case BULKHEAD_WRITE_PKRS:
		return "only a gate changes rights";
	default:
		return NULL;
	}
}

/* A store of a descriptor table answers with the address, and in place of an error the limit. */
struct bulkhead_answer bulkhead_serve_instruction(struct bulkhead_cpu *cpu,
						  const struct bulkhead_order *asked)
{
	static const char *const objects[] = {
		"GDT", "IDT", "GDT", "IDT", "LDT", "TSS", "CR0", "CR3", "CR4", "PKRS", "GS or CR2",
	};
	struct bulkhead_order order = *asked;
	struct desc_ptr table;

	barrier_data(&order);
	table = (struct desc_ptr){ order.limit, order.value };
	if (order.instruction >= ARRAY_SIZE(objects))
		return (struct bulkhead_answer){ -EINVAL };
	if (order.instruction == BULKHEAD_MOV_CR3)
		return (struct bulkhead_answer){ bulkhead_load_root(cpu, order.value, order.ip) };
	if (bulkhead_refuse_instruction(order.ip, objects[order.instruction], judge(&order)))
		return (struct bulkhead_answer){ -EPERM };
	if (order.instruction <= BULKHEAD_LIDT)
		bulkhead_execute(cpu, order.instruction, (unsigned long)&table);
	else if (order.instruction < BULKHEAD_MOV_CR4)
		bulkhead_execute(cpu, order.instruction, order.value);
	else if (order.instruction == BULKHEAD_MOV_CR4)
		bulkhead_move_to_cr4(order.value);
	return (struct bulkhead_answer){ order.instruction <= BULKHEAD_SIDT ? table.size : 0,
					 table.address };
}

/* The rest runs as whoever asks. A shootdown's NMI writes CR4, so a sound value needs no monitor. */
void bulkhead_write_cr4(unsigned long value)
{
	struct bulkhead_order order = { BULKHEAD_MOV_CR4, value, .ip = _RET_IP_ };

	if (~value & bulkhead_root.cr4_pins)
		bulkhead_service(BULKHEAD_RUN_INSTRUCTION, &order);
	else
		bulkhead_move_to_cr4(value);
}

asmlinkage long bulkhead_ask_for_rights(unsigned long ip)
{
	struct bulkhead_order order = { BULKHEAD_WRITE_PKRS, .ip = ip };

	return bulkhead_service(BULKHEAD_RUN_INSTRUCTION, &order);
}
