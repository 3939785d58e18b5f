/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Each CPU remembers which addresses have passed which checks, since naming an object takes hundreds
 * of instructions. A memo holds while the object has the same label, and no policy or module is loaded.
 * One for a local holds while the address that returns to its frame is in the same place.
 */

#ifndef _BULKHEAD_OBJECTS_MEMOS_H
#define _BULKHEAD_OBJECTS_MEMOS_H

#include <linux/hash.h>

#include "objects/shadow.h"
#include "state/log.h"

#define BULKHEAD_MEMO_BITS	8

struct bulkhead_memo {
	/* @question is the asker's own name for the check. */
	unsigned long address, question;
	s32 label;
	u32 edition;
	/* For a local, where @label has to be. */
	const unsigned long *witness;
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
		label = folio_test_slab(slab_folio(slab)) ? bulkhead_label_of(slab, (void *)address) : NULL;
		/* A reserved page has variables, per-CPU ones too. */
		memo.label = label ? READ_ONCE(*label) : folio_test_reserved(slab_folio(slab));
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

/* Another stack may be gone by now. */
static __always_inline bool bulkhead_is_witness(const unsigned long *word)
{
	return (unsigned long)word > current_stack_pointer &&
	       ((unsigned long)word ^ current_stack_pointer) < THREAD_SIZE;
}

static __always_inline bool bulkhead_recalls(const struct bulkhead_memo *memo)
{
	const struct bulkhead_memo *known = bulkhead_place_of(memo);

	if (known->address != memo->address || known->question != memo->question ||
	    known->edition != memo->edition)
		return false;
	if (!known->witness)
		return known->label == memo->label;
	return bulkhead_is_witness(known->witness) && *known->witness == (long)known->label;
}

/* @event is of the check that has passed. */
static __always_inline void bulkhead_keep_memo(struct bulkhead_memo *memo, const struct bulkhead_event *event)
{
	if (bulkhead_is_witness(event->witness)) {
		memo->witness = event->witness;
		memo->label = *event->witness;
	} else if (event->is_passing) {
		return;
	}
	if (memo->label)
		*bulkhead_place_of(memo) = *memo;
}

#endif /* _BULKHEAD_OBJECTS_MEMOS_H */
