// SPDX-License-Identifier: GPL-2.0
/*
 * A driver fills most pages of a file once. Giving it such a page, and taking that back, would cost
 * two faults and two shootdowns. So the core copies for it, where the policy would transfer the page.
 */

#include "client/copy.h"
#include "gates/gates.h"
#include "objects/frames.h"
#include "objects/pages.h"
#include "state/keys.h"

/* Whoever writes less than a sector is likely to write more. passes/Copies.cpp has this too. */
#define LEAST_SIZE	512

/* Runs as the core, for any module, with any arguments. Returns 1 if it has written. */
static long fill_for_module(void *to, const void *from, int byte, size_t size)
{
	const struct bulkhead_call *call = this_cpu_read(bulkhead_top);
	struct folio *folio = bulkhead_is_direct(to) ? virt_to_folio(to) : NULL;
	bool is_allowed;

	if (!folio || !folio_try_get(folio))
		return 0;
	/* The policy is not replaced meanwhile. */
	preempt_disable();
	is_allowed = folio == virt_to_folio(to) &&
		     bulkhead_may_fill(bulkhead_owner_of(call->running), folio, to, size);
	preempt_enable();
	if (is_allowed && from)
		memcpy(to, from, size);
	else if (is_allowed)
		memset(to, byte, size);
	folio_put(folio);
	return is_allowed;
}
BULKHEAD_TWIN(fill_for_module, .is_open = true);

/* Runs with the module's rights. Returns false if the module has to write for itself. */
static noinline bool have_filled(void *to, const void *from, int byte, size_t size)
{
	unsigned long frame = PFN_DOWN((unsigned long)to - PAGE_OFFSET);

	if (frame >= bulkhead_root.nr_pages || bulkhead_tag_of(frame) || !this_cpu_read(bulkhead_running) ||
	    READ_ONCE(bulkhead_frames[frame].site) || folio_test_slab(virt_to_folio(to)))
		return false;
	return bulkhead_call_across((long)to, (long)from, byte, size, 0, fill_for_module).error == 1;
}

void *bulkhead_memcpy(void *to, const void *from, size_t size)
{
	return size >= LEAST_SIZE && from && have_filled(to, from, 0, size) ? to : memcpy(to, from, size);
}
EXPORT_SYMBOL(bulkhead_memcpy);

void *bulkhead_memset(void *to, int byte, size_t size)
{
	return size >= LEAST_SIZE && have_filled(to, NULL, byte, size) ? to : memset(to, byte, size);
}
EXPORT_SYMBOL(bulkhead_memset);
