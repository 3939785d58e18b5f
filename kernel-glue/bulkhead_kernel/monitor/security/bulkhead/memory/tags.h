/* SPDX-License-Identifier: GPL-2.0 */
/* Changes whose a page is, and so its key in each mapping and space. */

#ifndef _BULKHEAD_MEMORY_TAGS_H
#define _BULKHEAD_MEMORY_TAGS_H

#include "state/ledger.h"

struct bulkhead_tagging {
	unsigned long start;
	size_t size;
	u32 tag;
	/* If not, the pages may have other mappings, as a file's and a device's do. */
	bool is_guarded;
	/* @start lacks any CPU's offset, and stands for each CPU's copy. */
	bool is_percpu;
};

/* For the monitor, with the tables' lock held. The first two leave the shootdown to the caller. */
const char *bulkhead_tag_range(const struct bulkhead_tagging *tagging);
const char *bulkhead_tag_frame(unsigned long frame, u32 tag);
long bulkhead_serve_tagging(const struct bulkhead_tagging *asked);
bool bulkhead_has_tag(unsigned long start, size_t size, u32 tag);
void bulkhead_fix_tags(unsigned long start, size_t size, int step);

long bulkhead_tag_now(const struct bulkhead_tagging *tagging);

#endif /* _BULKHEAD_MEMORY_TAGS_H */
