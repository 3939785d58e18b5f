/* SPDX-License-Identifier: GPL-2.0 */
/* What the emulation of stores needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_BITOPS_H
#define _STAND_IN_LINUX_BITOPS_H

#include <linux/types.h>

#define BIT(n)			(1UL << (n))
#define BIT_ULL(n)		(1ULL << (n))
#define GENMASK_ULL(high, low)	(~0ULL >> (63 - (high)) & ~0ULL << (low))
#define hweight8(byte)		__builtin_popcount((u8)(byte))

#endif
