// SPDX-License-Identifier: GPL-2.0
/* The monitor's list of loaded modules, and its map from an address to one. */

#include "memory/patches.h"
#include "memory/registry.h"
#include "memory/tags.h"

/* A newer module may lie where an older one's init code was, and then keeps those pages. */
static void map_span(struct bulkhead_span span, u16 number, bool claim)
{
	unsigned long page = (span.start - MODULES_VADDR) >> PAGE_SHIFT, i;
	u16 *map = bulkhead_root.module_map;

	for (i = 0; i < PFN_UP(span.size) && page + i < BULKHEAD_MODULE_PAGES; i++)
		if (claim || map[page + i] == number)
			WRITE_ONCE(map[page + i], claim ? number : 0);
}

static void map_module(const struct bulkhead_module *module, bool claim)
{
	int i;

	for (i = 0; i < BULKHEAD_MODULE_PARTS; i++) {
		map_span(module->resident[i], module->number, claim);
		map_span(module->init[i], module->number, claim);
	}
	map_span(module->stubs, module->number, claim);
}

long bulkhead_link_module(struct bulkhead_module *module)
{
	u32 number = 1;

	/* A page of the monitor's own has a fixed tag, as one that is linked already has. */
	if (!bulkhead_has_tag((unsigned long)module, PAGE_SIZE, BULKHEAD_KEY_MONITOR) ||
	    atomic_read(&bulkhead_page(bulkhead_frame_at((unsigned long)module))->links) ||
	    !module->size ||
	    !bulkhead_has_tag((unsigned long)module, module->size, BULKHEAD_KEY_MONITOR) ||
	    module->compartment >= bulkhead_root.policy.nr_compartments ||
	    !bulkhead_rights(module->compartment) ||
	    !bulkhead_entries_fit(&module->entries, &bulkhead_root.policy))
		return -EINVAL;
	while (number < BULKHEAD_MAX_MODULES && bulkhead_root.numbered[number])
		number++;
	if (number == BULKHEAD_MAX_MODULES)
		return -ENOSPC;
	bulkhead_fix_tags((unsigned long)module, module->size, 1);
	bulkhead_root.domains[module->compartment].nr_modules++;
	module->number = number;
	WRITE_ONCE(bulkhead_root.nr_links, bulkhead_root.nr_links + 1);
	module->next = bulkhead_root.modules;
	/* Pairs with the loads in bulkhead_for_each_module() and bulkhead_module_at(). */
	smp_store_release(&bulkhead_root.modules, module);
	WRITE_ONCE(bulkhead_root.numbered[number], module);
	map_module(module, true);
	return 0;
}

long bulkhead_unlink_module(struct bulkhead_module *module)
{
	struct bulkhead_module **link = &bulkhead_root.modules;

	while (*link && *link != module)
		link = &(*link)->next;
	if (!*link)
		return -ENOENT;
	WRITE_ONCE(*link, module->next);
	map_module(module, false);
	bulkhead_forget_probes(module);
	WRITE_ONCE(bulkhead_root.numbered[module->number], NULL);
	bulkhead_root.domains[module->compartment].nr_modules--;
	bulkhead_fix_tags((unsigned long)module, module->size, -1);
	return 0;
}

/* Returns an error unless the module has failed, and so has to stay. */
long bulkhead_bury_module(const struct bulkhead_module *asked)
{
	struct bulkhead_module *module;

	bulkhead_for_each_module(module)
		if (module == asked && module->has_failed) {
			WRITE_ONCE(module->fence, BULKHEAD_BURIED);
			bulkhead_forget_probes(module);
			return 0;
		}
	return -ENOENT;
}
