// SPDX-License-Identifier: GPL-2.0
/* Judges and runs the instructions that could undo the keys. */

#include <linux/uaccess.h>
#include <asm/cpu_entry_area.h>
#include <asm/desc.h>
#include <asm/tlbflush.h>

#include "entry/privileged.h"
#include "linux/port.h"
#include "memory/roots.h"
#include "state/log.h"
#include "state/lookup.h"

EXPORT_FROM_ASSEMBLY(bulkhead_wrmsr);
EXPORT_FROM_ASSEMBLY(bulkhead_wrmsr_safe);

/* `wrmsr; cli; cmp $MSR_PKRS, %ecx`, which a `jne` follows. */
static const u8 template[] = { 0x0f, 0x30, 0xfa, 0x81, 0xf9, MSR_PKRS & 0xff, MSR_PKRS >> 8, 0, 0 };

/* Says whether the check of which MSR it has written follows a wrmsr. */
static bool matches_template(const u8 *wrmsr)
{
	const u8 *jump = wrmsr + sizeof(template), *target;

	if (memcmp(wrmsr, template, sizeof(template)))
		return false;
	if (jump[0] == 0x75)
		target = jump + 2 + (s8)jump[1];
	else if (jump[0] == 0x0f && jump[1] == 0x85)
		target = jump + 6 + (s32)get_unaligned_le32(jump + 2);
	else
		return false;
	return target == bulkhead_forged_msr || target == bulkhead_check_msr;
}

/* The same for any instruction that changes rights. */
bool bulkhead_is_checked(const u8 *at)
{
	if (!bulkhead_is_gate((unsigned long)at))
		return false;
	return bulkhead_changes_rights(at) ? bulkhead_is_guarded(at) : matches_template(at);
}

/* What the MSR held before is not known. */
void __noreturn bulkhead_halt_for_msr(u32 msr)
{
	panic("bulkhead: %s jumped past the monitor's checks, and wrote MSR 0x%x",
	      bulkhead_compartment_name(bulkhead_asker()), msr);
}

/* An NMI finds its GS base by this MSR, so it can fail a check before the one of the MSR is made. */
void bulkhead_check_cpu_number(void)
{
	if (boot_cpu_has(X86_FEATURE_RDTSCP) &&
	    (__rdmsr(MSR_TSC_AUX) & VDSO_CPUNODE_MASK) != smp_processor_id())
		bulkhead_halt_for_msr(MSR_TSC_AUX);
}

/* An interrupt can come between an instruction and its check, and other code would then run. */
void bulkhead_check_interrupted(const struct bulkhead_cpu *cpu, const struct pt_regs *regs)
{
	const u8 *ip;
	u32 msr;

	if (get_kernel_nofault(ip, (const u8 **)&regs->ip) || get_kernel_nofault(msr, (u32 *)&regs->cx))
		return;
	if (ip >= bulkhead_cr4_unchecked && ip < bulkhead_cr4_checked)
		bulkhead_move_to_cr4((native_read_cr4() | bulkhead_root.cr4_pins) & ~CR4_VMXE);
	if (cpu->running && msr != MSR_PKRS && bulkhead_is_gate((unsigned long)ip - 2) &&
	    matches_template(ip - 2))
		bulkhead_halt_for_msr(msr);
}

/* These set speeds, limits of heat and power, and counters. None says where code or memory is. */
static bool is_harmless(u32 msr)
{
	switch (msr) {
	case MSR_IA32_PERF_CTL ... MSR_THERM2_CTL:
	case MSR_IA32_TEMPERATURE_TARGET:
	case MSR_IA32_ENERGY_PERF_BIAS ... MSR_IA32_PACKAGE_THERM_INTERRUPT:
	case MSR_IA32_POWER_CTL:
	/* RAPL, and the uncore's clock. */
	case MSR_VR_CURRENT_CONFIG ... 0x65c:
	/* HWP, and the uncore's counters. */
	case 0x700 ... 0x7ff:
	case 0xe00 ... 0xfff:
		return true;
	default:
		return false;
	}
}

/* Returns 1 if the asker may go on to the instruction, and else what that has come to. */
static long write_msr(const struct bulkhead_cpu *cpu, const struct bulkhead_order *order)
{
	char name[sizeof("MSR 0xffffffff")];
	const char *rule = "a module writes only MSRs for power, heat and counters";
	u64 old;

	if (cpu->asker != BULKHEAD_CORE && is_harmless(order->msr))
		return native_write_msr_safe(order->msr, order->value, order->value >> 32);
	if (order->msr == MSR_PKRS)
		return bulkhead_refuse_instruction(order->ip, "PKRS", "only a gate changes rights") ?
			       -EPERM : 1;
	/* A CPU that comes online again writes them all. */
	if (bulkhead_is_pinned(order->msr) && cpu->asker == BULKHEAD_CORE &&
	    !rdmsrl_safe(order->msr, &old) && old == order->value)
		return 0;
	if (bulkhead_is_pinned(order->msr))
		rule = "the entry points and the CPU's identity stay as they are";
	snprintf(name, sizeof(name), "MSR 0x%x", order->msr);
	return bulkhead_refuse_instruction(order->ip, name, rule) ? -EPERM : 1;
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
		if (value & CR4_VMXE)
			return "VMX stays off";
		return ~value & bulkhead_root.cr4_pins ? "keys and the other pinned bits stay on" :
							 NULL;
	case BULKHEAD_WRITE_RIGHTS:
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
		"GDT", "IDT", "GDT", "IDT", "LDT", "TSS", "CR0", "CR3", "CR4", "MSR",
		RIGHTS_REGISTER, "GS or CR2",
	};
	struct bulkhead_order order = *asked;
	struct desc_ptr table;

	barrier_data(&order);
	table = (struct desc_ptr){ order.limit, order.value };
	if (order.instruction >= ARRAY_SIZE(objects) ||
	    order.compartment >= bulkhead_root.policy.nr_compartments)
		return (struct bulkhead_answer){ -EINVAL };
	if (!cpu->running)
		cpu->asker = order.compartment;
	if (order.instruction == BULKHEAD_WRITE_MSR)
		return (struct bulkhead_answer){ write_msr(cpu, &order) };
	if (order.instruction == BULKHEAD_MOV_CR3)
		return (struct bulkhead_answer){ bulkhead_load_root(cpu, order.value, order.ip) };
	if (bulkhead_refuse_instruction(order.ip, objects[order.instruction], judge(&order)))
		return (struct bulkhead_answer){ -EPERM };
	if (order.instruction <= BULKHEAD_LIDT)
		bulkhead_execute(cpu, order.instruction, (unsigned long)&table);
	else if (order.instruction < BULKHEAD_MOV_CR4)
		bulkhead_execute(cpu, order.instruction, order.value);
	/* Even in `audit`. Without that bit, the monitor's own wrpkru would fault. */
	else if (order.instruction == BULKHEAD_MOV_CR4)
		bulkhead_move_to_cr4(order.value | (BULKHEAD_TWO_ROOTS ? CR4_KEYS : 0));
	return (struct bulkhead_answer){ order.instruction <= BULKHEAD_SIDT ? table.size : 0,
					 table.address };
}

/* The rest runs as whoever asks. A shootdown's NMI writes CR4, so a sound value needs no monitor. */
void bulkhead_write_cr4(unsigned long value)
{
	struct bulkhead_order order = {
		BULKHEAD_MOV_CR4, value, .compartment = BULKHEAD_CORE, .ip = _RET_IP_
	};

	if (~value & bulkhead_root.cr4_pins || (value & CR4_VMXE && bulkhead_root.active))
		bulkhead_service(BULKHEAD_RUN_INSTRUCTION, &order);
	else
		bulkhead_move_to_cr4(value);
}

asmlinkage long bulkhead_ask_for_msr(unsigned long ip, u32 low, u32 high, u32 msr)
{
	struct bulkhead_order order = {
		BULKHEAD_WRITE_MSR, (u64)high << 32 | low, .msr = msr,
		.compartment = BULKHEAD_CORE, .ip = ip
	};

	return bulkhead_service(BULKHEAD_RUN_INSTRUCTION, &order);
}
