/* SPDX-License-Identifier: GPL-2.0 */
/* The rewriter's profile for the back end. A test builds this in user space and compares the two. */

#ifndef _BULKHEAD_MEMORY_PATTERNS_H
#define _BULKHEAD_MEMORY_PATTERNS_H

#include <linux/types.h>

#include "keys/keys.h"

#define LONGEST_PATTERN		5
#define LONGEST_INSTRUCTION	15

static inline bool is_prefix(u8 byte)
{
	return (byte & 0xe7) == 0x26 || (byte & 0xf0) == 0x40 || (byte & 0xfc) == 0x64 ||
	       byte == 0xf0 || byte == 0xf2 || byte == 0xf3;
}

static inline bool has_rep_prefix(const u8 *start, const u8 *at)
{
	int count;

	for (count = 0; count < LONGEST_INSTRUCTION && at > start && is_prefix(*--at); count++)
		if (*at == 0xf3)
			return true;
	return false;
}

/* Whether a privileged opcode is at @at. It reads only from @start up to @end. */
static inline bool is_privileged(const u8 *start, const u8 *at, const u8 *end)
{
	u8 reg;

	if (at[0] == 0xc4)	/* wrmsrns with an immediate */
		return end - at >= 5 && (at[1] & 0x1f) == 7 && at[2] == 0x7a && at[3] == 0xf6 &&
		       (at[4] & 0xf8) == 0xc0;
	if (at[0] != 0x0f || end - at < 2)
		return false;
	if (at[1] == 0x30 || at[1] == 0x22)	/* wrmsr, mov to CR */
		return true;
	if (end - at < 3)
		return false;
	if (bulkhead_changes_rights(at))
		return true;
	reg = at[2] >> 3 & 7;
	switch (at[1]) {
	case 0x00:	/* lldt, ltr */
		return reg == 2 || reg == 3;
	case 0x01:	/* sgdt, sidt, lgdt, lidt, wrmsrns, swapgs */
		return (at[2] < 0xc0 && reg < 4) || at[2] == 0xc6 || at[2] == 0xf8;
	case 0xae:	/* wrgsbase */
		return at[2] >= 0xc0 && reg == 3 && has_rep_prefix(start, at);
	}
	return false;
}

static inline bool is_free_of_patterns(const u8 *start, const u8 *end)
{
	const u8 *at = start;

	while (at < end && !is_privileged(start, at, end))
		at++;
	return at == end;
}

#endif /* _BULKHEAD_MEMORY_PATTERNS_H */
