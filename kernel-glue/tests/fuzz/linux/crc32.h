/* SPDX-License-Identifier: GPL-2.0 */
/* What the blob parser needs of this kernel header, for user space. */
#ifndef _STAND_IN_LINUX_CRC32_H
#define _STAND_IN_LINUX_CRC32_H

#include <linux/types.h>
#include <zlib.h>

/* zlib inverts the sum before and after, and Linux leaves that to the caller. */
static inline u32 crc32_le(u32 crc, const u8 *data, size_t size)
{
	return ~(u32)crc32_z(~crc, data, size);
}

#endif
