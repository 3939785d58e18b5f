/* SPDX-License-Identifier: GPL-2.0 */
/* What the blob parser needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_KERNEL_H
#define _STAND_IN_LINUX_KERNEL_H

#define U64_MAX		(~0ULL)
#define ALIGN(x, a)	(((x) + (a) - 1) / (a) * (a))
#define ARRAY_SIZE(a)	(sizeof(a) / sizeof(*(a)))

#endif
