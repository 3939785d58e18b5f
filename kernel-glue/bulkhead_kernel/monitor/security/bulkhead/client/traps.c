// SPDX-License-Identifier: GPL-2.0
/*
 * A privileged instruction that no patch has sent through the monitor is overwritten with
 * breakpoints. Most belong to booting, and are never reached again. For any other, the core asks the
 * monitor in its stead, so nothing rests on this file.
 */

#include <linux/extable.h>
#include <linux/kdebug.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/xarray.h>
#include <asm/insn.h>
#include <asm/insn-eval.h>
#include <asm/text-patching.h>
#include <asm/traps.h>

#include "client/traps.h"
#include "entry/privileged.h"
#include "memory/code.h"
#include "state/calls.h"

struct trap {
	/* NULL for the core. */
	const struct module *owner;
	u8 length, code[MAX_INSN_SIZE];
	struct rcu_head rcu;
};

/* By address. Changed under bulkhead_mutex. */
static DEFINE_XARRAY(traps);

int bulkhead_plan_trap(const u8 *instruction, const struct module *owner)
{
	struct trap *trap = kzalloc(sizeof(*trap), GFP_KERNEL), *old;
	struct insn insn;

	if (!trap || insn_decode_kernel(&insn, instruction)) {
		kfree(trap);
		return trap ? -ENOEXEC : -ENOMEM;
	}
	trap->owner = owner;
	trap->length = insn.length;
	memcpy(trap->code, instruction, insn.length);
	/* An older module's init code may have been here. */
	old = xa_store(&traps, (unsigned long)instruction, trap, GFP_KERNEL);
	kfree(xa_is_err(old) ? trap : old);
	return xa_err(old);
}

/* A module's code is still writable. The core's is overwritten while all other CPUs stand still. */
void bulkhead_set_traps(const struct module *owner)
{
	u8 breakpoints[MAX_INSN_SIZE];
	unsigned long address;
	struct trap *trap;

	memset(breakpoints, INT3_INSN_OPCODE, sizeof(breakpoints));
	xa_for_each(&traps, address, trap) {
		if (trap->owner == owner && owner)
			memcpy((void *)address, breakpoints, trap->length);
		else if (trap->owner == owner)
			bulkhead_write_code(address, breakpoints, trap->length);
	}
}

void bulkhead_forget_traps(const struct module *owner)
{
	unsigned long address;
	struct trap *trap;

	xa_for_each(&traps, address, trap)
		if (trap->owner == owner) {
			xa_erase(&traps, address);
			kfree_rcu(trap, rcu);
		}
}

static enum bulkhead_instruction classify(const struct insn *insn)
{
	u8 reg = X86_MODRM_REG(insn->modrm.value);

	if (bulkhead_changes_rights((u8[]){ 0x0f, insn->opcode.bytes[1], insn->modrm.value }))
		return BULKHEAD_WRITE_RIGHTS;
	switch (insn->opcode.bytes[1]) {
	case 0x00:
		return reg == 2 ? BULKHEAD_LLDT : BULKHEAD_LTR;
	case 0x01:
		return X86_MODRM_MOD(insn->modrm.value) == 3 ? BULKHEAD_OTHER_INSTRUCTION :
							       BULKHEAD_SGDT + reg;
	case 0x22:
		if (X86_REX_R(insn->rex_prefix.value) || reg == 2)
			return BULKHEAD_OTHER_INSTRUCTION;
		return reg == 3 ? BULKHEAD_MOV_CR3 : reg ? BULKHEAD_MOV_CR4 : BULKHEAD_MOV_CR0;
	default:
		return BULKHEAD_OTHER_INSTRUCTION;
	}
}

static bool is_move_to_cr2(const struct insn *insn)
{
	return insn->opcode.bytes[1] == 0x22 && X86_MODRM_REG(insn->modrm.value) == 2;
}

/* A module's trap is relayed, and its registers are then a copy in the frame of its call. */
static u32 trapped(const struct pt_regs *regs)
{
	const struct bulkhead_call *call = this_cpu_read(bulkhead_top);

	return (const void *)regs == call ? bulkhead_owner_of(call->running) : BULKHEAD_CORE;
}

static long write_msr(const struct pt_regs *regs)
{
	struct bulkhead_order order = {
		BULKHEAD_WRITE_MSR, regs->dx << 32 | (u32)regs->ax,
		.msr = regs->cx, .ip = regs->ip, .compartment = trapped(regs)
	};
	long answer = 1;

	if (order.compartment != BULKHEAD_CORE)
		answer = bulkhead_service(BULKHEAD_RUN_INSTRUCTION, &order);
	return answer > 0 ? native_write_msr_safe(regs->cx, regs->ax, regs->dx) : answer;
}

/* One that is refused has no effect. Returns false for one that cannot be done in its stead. */
static bool ask(struct insn *insn, struct pt_regs *regs)
{
	struct bulkhead_order order = { classify(insn), .ip = regs->ip, .compartment = trapped(regs) };
	struct bulkhead_answer answer;
	struct desc_ptr table = {};
	void *memory = NULL;

	if (X86_MODRM_MOD(insn->modrm.value) == 3) {
		order.value = regs_get_register(regs, insn_get_modrm_rm_off(insn, regs));
	} else {
		memory = (void __force *)insn_get_addr_ref(insn, regs);
		if (copy_from_kernel_nofault(&table, memory, order.instruction <= BULKHEAD_LIDT ?
					     sizeof(table) : sizeof(table.size)))
			return false;
		order.limit = table.size;
		order.value = order.instruction <= BULKHEAD_LIDT ? table.address : table.size;
	}
	/* An NMI restores it, and cannot enter the monitor. It only names the last fault. */
	if (is_move_to_cr2(insn)) {
		bulkhead_move_to_cr2(order.value);
		return true;
	}
	answer = bulkhead_ask(BULKHEAD_RUN_INSTRUCTION, &order, 0);
	table = (struct desc_ptr){ answer.error, answer.value };
	if (order.instruction <= BULKHEAD_SIDT && answer.error >= 0)
		return !copy_to_kernel_nofault(memory, &table, sizeof(table));
	return order.instruction != BULKHEAD_OTHER_INSTRUCTION;
}

static int on_breakpoint(struct notifier_block *block, unsigned long event, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;
	const struct trap *trap;
	struct insn insn;

	if (event != DIE_INT3 || user_mode(regs))
		return NOTIFY_DONE;
	trap = xa_load(&traps, regs->ip - INT3_INSN_SIZE);
	if (!trap || insn_decode(&insn, trap->code, trap->length, INSN_MODE_64))
		return NOTIFY_DONE;
	regs->ip -= INT3_INSN_SIZE;
	if (insn.opcode.bytes[1] == 0x30 || (insn.opcode.bytes[1] == 1 && insn.modrm.value == 0xc6)) {
		if (write_msr(regs) && fixup_exception(regs, X86_TRAP_GP, 0, 0))
			return NOTIFY_STOP;
	} else if (!ask(&insn, regs)) {
		return NOTIFY_DONE;
	}
	regs->ip += trap->length;
	return NOTIFY_STOP;
}
BULKHEAD_CALLBACK(on_breakpoint);

static int __init traps_init(void)
{
	static struct notifier_block block = { .notifier_call = on_breakpoint };

	return register_die_notifier(&block);
}
core_initcall(traps_init);
