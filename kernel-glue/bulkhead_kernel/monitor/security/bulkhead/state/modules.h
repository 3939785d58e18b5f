/* SPDX-License-Identifier: GPL-2.0 */
/* Loaded modules, and the gates that they register. */

#ifndef _BULKHEAD_STATE_MODULES_H
#define _BULKHEAD_STATE_MODULES_H

#include <linux/jump_label.h>
#include <linux/pgtable.h>
#include <linux/static_call_types.h>

#include "state/labels.h"
#include "state/lookup.h"

/* The compiler gives a function this suffix, and its name to a stub that calls the gate. */
#define BULKHEAD_BODY_SUFFIX	".gated"

#define BULKHEAD_MAX_MODULES	4096
#define BULKHEAD_DATA_SPANS	4
#define BULKHEAD_MODULE_PAGES	((MODULES_END - MODULES_VADDR) >> PAGE_SHIFT)

struct bulkhead_span {
	unsigned long start;
	size_t size;
};

/* A breakpoint in a binary module that stands for a branch through a pointer. */
struct bulkhead_detour {
	unsigned long address, stub;
};

/* The code that Linux patches while it runs. */
struct bulkhead_patchable {
	const struct jump_entry *labels;
	const struct static_call_site *calls;
	size_t nr_labels, nr_calls;
	struct bulkhead_span trampolines;
};

/* Made by the core, and then put under the monitor's key. */
struct bulkhead_module {
	struct bulkhead_module *next;
	struct module *module;
	/* The core, for a module that runs unconfined. */
	u32 compartment;
	/* Its place in &bulkhead_root.numbered. */
	u16 number;
	/* @data are the parts of @resident that have the module's key. */
	struct bulkhead_span resident, init, percpu, data[BULKHEAD_DATA_SPANS];
	const struct exception_table_entry *fixups;
	u32 nr_fixups;
	/* These are empty unless it was compiled without gates. @detours are sorted. */
	struct bulkhead_span stubs;
	const struct bulkhead_detour *detours;
	u32 nr_detours;
	struct bulkhead_patchable patchable;
	struct bulkhead_labels labels;
	struct bulkhead_entries entries;
	/* With the tables that follow it. */
	size_t size;
};

#define bulkhead_for_each_module(item) \
	for (item = READ_ONCE(bulkhead_root.modules); item; item = READ_ONCE(item->next))

static inline bool bulkhead_spans(struct bulkhead_span span, unsigned long address)
{
	return address - span.start < span.size;
}

static inline const struct bulkhead_module *bulkhead_module_at(unsigned long address)
{
	unsigned long page = (address - MODULES_VADDR) >> PAGE_SHIFT;

	if (page >= BULKHEAD_MODULE_PAGES)
		return NULL;
	return READ_ONCE(bulkhead_root.numbered[READ_ONCE(bulkhead_root.module_map[page])]);
}

/* A module's init code goes away with no word to the monitor, so nothing is remembered of it. */
static inline bool bulkhead_is_lasting(unsigned long address)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);

	return !module || !bulkhead_spans(module->init, address);
}

/* NULL stands for the core. */
static inline const struct bulkhead_entries *
bulkhead_entries_of(const struct bulkhead_module *module)
{
	return module ? &module->entries : &bulkhead_root.entries;
}

#endif /* _BULKHEAD_STATE_MODULES_H */
