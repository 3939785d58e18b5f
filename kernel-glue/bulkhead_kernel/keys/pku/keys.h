/* SPDX-License-Identifier: GPL-2.0 */
/*
 * User keys. They bind only user pages, so the kernel's pages are user pages, and a process runs on
 * a root that lacks them. Each back end's file defines the same names, which pks/keys.h explains.
 */

#ifndef _BULKHEAD_KEYS_KEYS_H
#define _BULKHEAD_KEYS_KEYS_H

#include "choices.h"

#define BULKHEAD_BACKEND	"pku"
#define RIGHTS_REGISTER		"PKRU"
#define CR4_KEYS		(1 << 22)
#define KEY_BASE		BULKHEAD_USER_KEYS
#define PROCESS_KEYS		BULKHEAD_USER_KEYS
#define BULKHEAD_TWO_ROOTS	1
/* The upper half is for the processes' roots. */
#define BULKHEAD_PCIDS		2048

#ifndef __ASSEMBLY__

#include <linux/types.h>

extern const u8 bulkhead_door[], bulkhead_door_rights_end[], bulkhead_exit_page[];

const char *bulkhead_why_no_keys(void);
void bulkhead_turn_keys_on(void);

/* wrpkru; and xrstor and xrstors, which can load PKRU. */
static inline bool bulkhead_changes_rights(const u8 *at)
{
	u8 reg = at[2] >> 3 & 7;

	if (at[1] == 0x01)
		return at[2] == 0xef;
	return at[2] < 0xc0 && ((at[1] == 0xae && reg == 5) || (at[1] == 0xc7 && reg == 3));
}

bool bulkhead_is_guarded(const u8 *at);
bool bulkhead_is_door(const void *at);

void bulkhead_mirror_entry(unsigned long root, unsigned int index);
void bulkhead_mirror_root(unsigned long root);
void bulkhead_adopt_process_roots(void);
void bulkhead_lock_door(void);

#endif /* __ASSEMBLY__ */
#endif /* _BULKHEAD_KEYS_KEYS_H */
