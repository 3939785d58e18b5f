/* SPDX-License-Identifier: GPL-2.0 */
/* Supervisor keys. Each back end's file defines the same names. */

#ifndef _BULKHEAD_KEYS_KEYS_H
#define _BULKHEAD_KEYS_KEYS_H

#define BULKHEAD_BACKEND	"pks"
#define RIGHTS_REGISTER		"PKRS"
#define CR4_KEYS		(1 << 24)
/* The CPU's number for the core's key. Those below it are the processes'. */
#define KEY_BASE		0
/* How many keys a process's pages may have. */
#define PROCESS_KEYS		16
/* Processes run on a root of their own, the page after the kernel's. */
#define BULKHEAD_TWO_ROOTS	0
#define BULKHEAD_PCIDS		4096

#ifndef __ASSEMBLY__

#include <linux/types.h>

/* Returns why this CPU cannot enforce a policy, or NULL. */
const char *bulkhead_why_no_keys(void);
void bulkhead_turn_keys_on(void);

/* Says whether three bytes are an instruction that changes rights and is no wrmsr. */
static inline bool bulkhead_changes_rights(const u8 *at)
{
	return false;
}

/* Says whether its check follows one. */
static inline bool bulkhead_is_guarded(const u8 *at)
{
	return false;
}

/* Says whether a place in the kernel's text can run only on a process's root. */
static inline bool bulkhead_is_door(const void *at)
{
	return false;
}

static inline void bulkhead_mirror_entry(unsigned long root, unsigned int index) {}
static inline void bulkhead_mirror_root(unsigned long root) {}
static inline void bulkhead_adopt_process_roots(void) {}
static inline void bulkhead_lock_door(void) {}

#endif /* __ASSEMBLY__ */
#endif /* _BULKHEAD_KEYS_KEYS_H */
