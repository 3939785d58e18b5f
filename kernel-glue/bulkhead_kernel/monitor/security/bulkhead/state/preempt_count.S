/* SPDX-License-Identifier: GPL-2.0 */
/* Every compartment writes the preemption count, so it has a page to itself. */

#include <linux/linkage.h>
#include <asm/page_types.h>

	.section .data..percpu..page_aligned, "aw"
	.balign PAGE_SIZE
/* INIT_PREEMPT_COUNT, which load.c checks. */
SYM_DATA(__preempt_count, .long 1)
	.balign PAGE_SIZE
