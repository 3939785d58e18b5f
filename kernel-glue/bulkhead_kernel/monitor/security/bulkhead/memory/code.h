/* SPDX-License-Identifier: GPL-2.0 */
/* Execute-only code: what may become code, and where it may be read or patched. */

#ifndef _BULKHEAD_MEMORY_CODE_H
#define _BULKHEAD_MEMORY_CODE_H

#include <linux/static_call_types.h>

#include "state/root.h"

/* From the linker script. */
extern const struct static_call_site __start_static_call_sites[], __stop_static_call_sites[];
extern const char __static_call_text_start[], __static_call_text_end[];

#define BULKHEAD_BRANCH_STUBS	64
#define BULKHEAD_STUB_SIZE	8

/* Each is int3s, or a jump for good. text_mutex guards them. */
extern u8 bulkhead_branch_stubs[BULKHEAD_BRANCH_STUBS][BULKHEAD_STUB_SIZE];

struct bulkhead_patch {
	unsigned long address;
	const u8 *bytes;
	size_t size;
};

/* For the monitor. All but the last need the tables' lock. */
long bulkhead_admit_code(unsigned long start, size_t size);
void bulkhead_write_code(unsigned long address, const u8 *bytes, size_t size);
long bulkhead_serve_patch(const struct bulkhead_patch *asked);
bool bulkhead_is_patch_site(unsigned long address);

#endif /* _BULKHEAD_MEMORY_CODE_H */
