/* SPDX-License-Identifier: GPL-2.0 */
/* Loaded modules, and the gates that they register. */

#ifndef _BULKHEAD_MODULE_H
#define _BULKHEAD_MODULE_H

#include "labels.h"
#include "policy.h"

/* The gate pass gives a function this suffix, and its name to a stub that calls the gate. */
#define BULKHEAD_BODY_SUFFIX	".gated"

struct bulkhead_span {
	unsigned long start;
	size_t size;
};

/* Made by the core, and then put under the monitor's key. */
struct bulkhead_module {
	struct bulkhead_module *next;
	struct module *module;
	/* The core, for a module that runs unconfined. */
	u32 compartment;
	u32 key;
	/* @data is the part of @resident that has the module's key. */
	struct bulkhead_span resident, init, percpu, data;
	struct bulkhead_labels labels;
	size_t size;
	u32 nr_entries;
	struct bulkhead_entry entries[];
};

#define bulkhead_for_each_module(item) \
	for (item = READ_ONCE(bulkhead_root.modules); item; item = READ_ONCE(item->next))

static inline bool bulkhead_spans(struct bulkhead_span span, unsigned long address)
{
	return address - span.start < span.size;
}

const struct bulkhead_module *bulkhead_module_at(unsigned long address);
const char *bulkhead_earlier_module(void);

/* For the monitor, with its lock held. */
long bulkhead_link_module(struct bulkhead_module *module);
long bulkhead_unlink_module(struct bulkhead_module *module);

#endif /* _BULKHEAD_MODULE_H */
