/* SPDX-License-Identifier: GPL-2.0 */
/* Where the core may have code changed. */

#ifndef _BULKHEAD_MEMORY_PATCHES_H
#define _BULKHEAD_MEMORY_PATCHES_H

#include <linux/static_call_types.h>

#include "state/modules.h"

/* From the linker script. */
extern const struct static_call_site __start_static_call_sites[], __stop_static_call_sites[];
extern const char __static_call_text_start[], __static_call_text_end[];

#define BULKHEAD_BRANCH_STUBS	256
#define BULKHEAD_STUB_SIZE	8
#define BULKHEAD_LONGEST_PATCH	128

/* Each is int3s, or a jump for good. text_mutex guards them. */
extern u8 bulkhead_branch_stubs[BULKHEAD_BRANCH_STUBS][BULKHEAD_STUB_SIZE];

struct bulkhead_patch {
	unsigned long address;
	const u8 *bytes;
	size_t size;
};

/* For the monitor. The last two need the tables' lock. */
bool bulkhead_core_may_read(unsigned long address);
long bulkhead_serve_patch(const struct bulkhead_patch *patch);
void bulkhead_forget_probes(const struct bulkhead_module *module);

#endif /* _BULKHEAD_MEMORY_PATCHES_H */
