// SPDX-License-Identifier: GPL-2.0
/*
 * Puts one policy in the place of another. No key, class or address space changes by that.
 *
 * With all CPUs stopped, the monitor adopts the new edition, drops the routes and what pointer
 * checks have remembered, and binds each module's tables again.
 */

#include "entry/editions.h"
#include "entry/routes.h"
#include "memory/tags.h"
#include "objects/contents.h"
#include "policy/layout.h"

static bool is_fit(struct bulkhead_edition *new)
{
	unsigned long start = (unsigned long)new, offset;
	const struct bulkhead_module *module;
	u32 i = 0;

	if (!bulkhead_has_tag(start, PAGE_SIZE, BULKHEAD_KEY_MONITOR) ||
	    atomic_read(&bulkhead_page(bulkhead_frame_at(start))->links) || new->size < sizeof(*new) ||
	    !bulkhead_has_tag(start, new->size, BULKHEAD_KEY_MONITOR))
		return false;
	/* The core has read it too, but could have changed it since. */
	offset = (unsigned long)new->blob - start;
	if (offset < sizeof(*new) || offset > new->size || new->blob_size > new->size - offset ||
	    bulkhead_parse_blob(new->blob, new->blob_size, &new->policy) ||
	    bulkhead_compare_layouts(&bulkhead_root.policy, &new->policy))
		return false;
	bulkhead_for_each_module(module)
		if (i == new->nr_modules || !bulkhead_entries_fit(&new->modules[i++], &new->policy))
			return false;
	return bulkhead_entries_fit(&new->entries, &new->policy);
}

static void label_anew(const struct bulkhead_labels *labels, u32 compartment)
{
	bulkhead_look_up_sites(labels, compartment);
	bulkhead_mark_labels(labels, compartment);
}

long bulkhead_adopt_edition(struct bulkhead_edition *new)
{
	const struct bulkhead_edition *old = bulkhead_root.edition;
	struct bulkhead_labels core = bulkhead_core_labels();
	struct bulkhead_module *module;
	u32 i = 0;

	if (bulkhead_root.edition_number + 1 == BULKHEAD_EDITIONS || !is_fit(new))
		return -EINVAL;
	bulkhead_fix_tags((unsigned long)new, new->size, 1);
	bulkhead_fix_tags((unsigned long)old, old->size, -1);
	bulkhead_open_edition(new);
	bulkhead_root.edition_number++;
	bulkhead_retire_all_routes();
	label_anew(&core, BULKHEAD_CORE);
	bulkhead_for_each_module(module) {
		module->entries = new->modules[i++];
		label_anew(&module->labels, module->compartment);
	}
	bulkhead_mark_allocations();
	return 0;
}
