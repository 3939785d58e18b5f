/* SPDX-License-Identifier: GPL-2.0 */
/* What the label pass records, by which the monitor names the object at an address. */

#ifndef _BULKHEAD_LABELS_H
#define _BULKHEAD_LABELS_H

#include "monitor.h"

struct bulkhead_variable_label {
	/* For a per-CPU variable, without any CPU's offset. */
	unsigned long address;
	/* @type is empty unless it is a struct, or an array of one. */
	const char *name, *type;
	size_t size;
};

struct bulkhead_local_label {
	unsigned long function;
	const char *name, *type;
	size_t size;
	/* An instruction that would load its address. */
	u8 lea[8];
};

enum bulkhead_memory { BULKHEAD_PLAIN, BULKHEAD_OTHER, BULKHEAD_PERCPU };

/* One call of an allocator. */
struct bulkhead_site_label {
	void *(*allocator)(long a0, long a1, long a2, long a3);
	const char *function;
	u32 line;
	u8 memory;
	/* Which arguments these are, or -1. */
	s8 size, flags;
	/* Set by the gate pass: the memory is to come from the module's own heap. */
	bool keyed;
};

/* The tables of vmlinux or of one module. The first two are sorted for vmlinux only. */
struct bulkhead_labels {
	const struct bulkhead_variable_label *variables;
	const struct bulkhead_local_label *locals;
	const struct bulkhead_site_label *sites;
	size_t nr_variables, nr_locals, nr_sites;
};

/* One object in memory. */
struct bulkhead_instance {
	unsigned long start;
	size_t size;
	/* The compartment that declared or allocated it. */
	u32 owner;
	/* A variable or a local has the first two, and an allocation the last. */
	const char *name, *type;
	const struct bulkhead_site_label *site;
};

/* From the linker script. */
extern struct bulkhead_variable_label __start_bulkhead_variables[], __stop_bulkhead_variables[];
extern struct bulkhead_local_label __start_bulkhead_locals[], __stop_bulkhead_locals[];
extern struct bulkhead_site_label __start_bulkhead_sites[], __stop_bulkhead_sites[];

void bulkhead_sort_labels(void);
u32 bulkhead_site_owner(const struct bulkhead_site_label *site);
bool bulkhead_find_variable(unsigned long address, bool percpu, struct bulkhead_instance *found);
bool bulkhead_find_local(unsigned long address, unsigned int skip, struct bulkhead_instance *found);

#endif /* _BULKHEAD_LABELS_H */
