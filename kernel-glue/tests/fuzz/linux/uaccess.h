/* SPDX-License-Identifier: GPL-2.0 */
/* What the emulation of stores needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_UACCESS_H
#define _STAND_IN_LINUX_UACCESS_H

#include <linux/string.h>

#define copy_from_kernel_nofault(to, from, size)	(!memcpy(to, from, size))

#endif
