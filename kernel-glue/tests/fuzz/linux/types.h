/* SPDX-License-Identifier: GPL-2.0 */
/* What the blob parser needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_TYPES_H
#define _STAND_IN_LINUX_TYPES_H

#include <stdbool.h>
#include <stddef.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#endif
