/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Each CPU remembers which addresses have passed which checks, since naming an object takes hundreds
 * of instructions. A memo holds while the object has the same label, and no policy or module is loaded.
 */

#ifndef _BULKHEAD_OBJECTS_MEMOS_H
#define _BULKHEAD_OBJECTS_MEMOS_H

#include <linux/hash.h>

#include "objects/shadow.h"

#define BULKHEAD_MEMO_BITS	8

struct bulkhead_memo {
	/* @question is the asker's own name for the check. */
	unsigned long address, question;
	s32 label;
	u32 edition;
};

/* The core's own memory. Interrupts are off while it is used. */
DECLARE_PER_CPU(struct bulkhead_memo, bulkhead_memos[BIT(BULKHEAD_MEMO_BITS)]);

/* Its label is 0 for memory that can change its type and not its label. */
static __always_inline struct bulkhead_memo bulkhead_memo_of(unsigned long address,
							     unsigned long question)
{
	struct bulkhead_memo memo = {
		address, question, 0, bulkhead_root.edition_number + READ_ONCE(bulkhead_root.nr_links)
	};
	unsigned long frame = PFN_DOWN(address - PAGE_OFFSET);
	struct slab *slab;
	const s32 *label;

	if (frame < bulkhead_nr_frames) {
		slab = (struct slab *)page_folio(pfn_to_page(frame));
		label = folio_test_slab(slab_folio(slab)) ? label_of(slab, (void *)address, false) : NULL;
		memo.label = label ? READ_ONCE(*label) : 0;
	} else if (bulkhead_is_page_struct(address)) {
		/* They are all alike. */
		memo.address %= sizeof(struct page);
		memo.label = 1;
	} else {
		memo.label = address >= __START_KERNEL_map;
	}
	return memo;
}

static __always_inline struct bulkhead_memo *bulkhead_place_of(const struct bulkhead_memo *memo)
{
	return raw_cpu_ptr(bulkhead_memos) + hash_64(memo->address + memo->question, BULKHEAD_MEMO_BITS);
}

static __always_inline bool bulkhead_recalls(const struct bulkhead_memo *memo)
{
	const struct bulkhead_memo *known = bulkhead_place_of(memo);

	return known->address == memo->address && known->question == memo->question &&
	       known->label == memo->label && known->edition == memo->edition;
}

static __always_inline void bulkhead_keep_memo(const struct bulkhead_memo *memo)
{
	if (memo->label)
		*bulkhead_place_of(memo) = *memo;
}

#endif /* _BULKHEAD_OBJECTS_MEMOS_H */
