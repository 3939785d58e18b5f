/* SPDX-License-Identifier: GPL-2.0 */
/* Gates for a module that was compiled without them, added as it loads. */

#ifndef _BULKHEAD_SETUP_BINARY_H
#define _BULKHEAD_SETUP_BINARY_H

#include "setup/image.h"

/* The stubs and tables of one module. They are counted in a first round, with no memory. */
struct bulkhead_gating {
	const struct bulkhead_image *image;
	u32 compartment;
	const Elf64_Sym *symbols;
	u32 nr_symbols;
	/* A copy that outlives the loading. */
	const char *names;
	/* NULL in the first round. */
	u8 *code;
	struct bulkhead_site_label *sites;
	struct bulkhead_detour *detours;
	u32 code_size, nr_sites, nr_detours;
};

unsigned long bulkhead_emit_stub(struct bulkhead_gating *gating, unsigned long r10, void *target);
int bulkhead_gate_branches(struct bulkhead_gating *gating);
int bulkhead_move_count(const struct bulkhead_image *image);

int bulkhead_gate_binary(const struct bulkhead_image *image, u32 compartment,
			 struct bulkhead_tables *tables);

#endif /* _BULKHEAD_SETUP_BINARY_H */
