/* SPDX-License-Identifier: GPL-2.0 */
/* What the emulation of stores needs of this kernel header, for user space. */
#ifndef _STAND_IN_ASM_INSN_EVAL_H
#define _STAND_IN_ASM_INSN_EVAL_H

#include <asm/insn.h>
#include <asm/ptrace.h>

static inline int insn_get_modrm_reg_off(const struct insn *insn, const struct pt_regs *regs)
{
	return 8 * (X86_MODRM_REG(insn->modrm.value) + 2 * (insn->rex_prefix.value & 4));
}

#endif
