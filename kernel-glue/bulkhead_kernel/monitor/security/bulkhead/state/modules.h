/* SPDX-License-Identifier: GPL-2.0 */
/* Loaded modules, and the gates that they register. */

#ifndef _BULKHEAD_STATE_MODULES_H
#define _BULKHEAD_STATE_MODULES_H

#include <linux/jump_label.h>
#include <linux/pgtable.h>
#include <linux/static_call_types.h>

#include "linux/port.h"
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

/* A function that can be called from outside, under one of its names. */
struct bulkhead_entry_record {
	unsigned long stub, body;
	const char *name;
};

/* A static function whose address is used. @file is the end of its path. */
struct bulkhead_file_record {
	unsigned long function;
	const char *file;
};

/* The code that Linux patches while it runs. */
struct bulkhead_patchable {
	const struct jump_entry *labels;
	const struct static_call_site *calls;
	/* The sorted addresses of the calls that ftrace patches. */
	const unsigned long *traced;
	size_t nr_labels, nr_calls, nr_traced;
	struct bulkhead_span trampolines;
};

enum bulkhead_fence {
	BULKHEAD_UNFENCED,
	/* It has failed, and is refused the calls that can fail. */
	BULKHEAD_FENCED,
	/* It has been unloaded since. Its memory stays, and it is refused all calls. */
	BULKHEAD_BURIED,
};

/* Made by the core, and then put under the monitor's key. */
struct bulkhead_module {
	struct bulkhead_module *next;
	struct module *module;
	/* The core, for a module that runs unconfined. */
	u32 compartment;
	/* Its place in &bulkhead_root.numbered. */
	u16 number;
	u8 fence;
	/* Set by any change of @fence, since the first is a failure. It is never cleared. */
	bool has_failed;
	/* @data are the parts of @resident that have the module's key. */
	struct bulkhead_span resident[BULKHEAD_MODULE_PARTS], init[BULKHEAD_MODULE_PARTS];
	struct bulkhead_span percpu, data[BULKHEAD_DATA_SPANS];
	const struct exception_table_entry *fixups;
	u32 nr_fixups;
	/* These are empty unless it was compiled without gates. @detours are sorted. */
	struct bulkhead_span stubs;
	const struct bulkhead_detour *detours;
	u32 nr_detours;
	struct bulkhead_patchable patchable;
	struct bulkhead_labels labels;
	const struct bulkhead_entry_record *records;
	const struct bulkhead_file_record *files;
	size_t nr_records, nr_files;
	struct bulkhead_entries entries;
	/* With the tables that follow it. */
	size_t size;
};

extern struct bulkhead_file_record __start_bulkhead_files[], __stop_bulkhead_files[];

#define bulkhead_for_each_module(item) \
	for (item = READ_ONCE(bulkhead_root.modules); item; item = READ_ONCE(item->next))

static inline bool bulkhead_spans(struct bulkhead_span span, unsigned long address)
{
	return address - span.start < span.size;
}

static inline bool bulkhead_holds(struct bulkhead_span span, unsigned long address, u64 size)
{
	return bulkhead_spans(span, address) && size <= span.start + span.size - address;
}

/* @parts is a module's @resident or its @init. */
static inline bool bulkhead_parts_span(const struct bulkhead_span *parts, unsigned long address)
{
	int i;

	for (i = 0; i < BULKHEAD_MODULE_PARTS; i++)
		if (bulkhead_spans(parts[i], address))
			return true;
	return false;
}

static inline bool bulkhead_stays_in(const struct bulkhead_module *module, unsigned long address)
{
	return bulkhead_parts_span(module->resident, address) || bulkhead_spans(module->stubs, address);
}

static inline const struct bulkhead_module *bulkhead_module_at(unsigned long address)
{
	unsigned long page = (address - MODULES_VADDR) >> PAGE_SHIFT;

	if (page >= BULKHEAD_MODULE_PAGES)
		return NULL;
	return READ_ONCE(bulkhead_root.numbered[READ_ONCE(bulkhead_root.module_map[page])]);
}

/* Init code and generated code go away with no word to the monitor, so neither is remembered. */
static inline bool bulkhead_is_lasting(unsigned long address)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);

	return module ? !bulkhead_parts_span(module->init, address) : address < MODULES_VADDR;
}

/* NULL stands for the core. */
static inline const struct bulkhead_entries *
bulkhead_entries_of(const struct bulkhead_module *module)
{
	return module ? &module->entries : &bulkhead_root.entries;
}

#endif /* _BULKHEAD_STATE_MODULES_H */
