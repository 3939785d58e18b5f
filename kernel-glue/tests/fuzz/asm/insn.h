/* SPDX-License-Identifier: GPL-2.0 */
/* What the emulation of stores needs of this kernel header, for user space. */
#ifndef _STAND_IN_ASM_INSN_H
#define _STAND_IN_ASM_INSN_H

#include <linux/types.h>

#define X86_MODRM_REG(modrm)	((modrm) >> 3 & 7)

struct insn_field {
	union {
		int value;
		u8 bytes[4];
	};
	u8 nbytes;
};

struct insn {
	struct insn_field rex_prefix, vex_prefix, opcode, modrm, immediate;
	u8 length;
};

#endif
