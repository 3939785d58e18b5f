/* SPDX-License-Identifier: GPL-2.0 */
/* What the compiler records, by which the monitor names the object at an address. */

#ifndef _BULKHEAD_STATE_LABELS_H
#define _BULKHEAD_STATE_LABELS_H

#include "state/root.h"

/* What lies in a type. Its names are empty where it has none. */
struct bulkhead_shape {
	/* A struct of a few words, such as the head of a list, is a link to what it points to. */
	const char *name, *links_to;
	u32 size, count;
	/* The structs, the arrays of those, and with no shape the arrays of numbers. */
	struct bulkhead_member {
		u32 offset, size;
		const struct bulkhead_shape *shape;
	} members[];
};

struct bulkhead_variable_label {
	/* For a per-CPU variable, without any CPU's offset. */
	unsigned long address;
	/* @type is empty unless it is a struct, or an array of one. */
	const char *name, *type;
	size_t size;
	const struct bulkhead_shape *shape;
};

struct bulkhead_local_label {
	unsigned long function;
	const char *name, *type;
	size_t size;
	/* Only the core's have one. */
	const struct bulkhead_shape *shape;
	/* An instruction that would load its address. */
	u8 lea[8];
};

/* A local that may leave the stack. The monitor fills in its class's key. */
struct bulkhead_movable_label {
	const char *name;
	u32 key;
};

/* A call through a pointer. The monitor fills in the policy's rows, or that there is none. */
struct bulkhead_pointer_label {
	/* The first targets that passed, or 0. The code itself compares with the first of them. */
	unsigned long known[4];
	const char *object;
	u32 offset;
	/* It has no row but the core's own, so only a pointer in a module's reach is checked. */
	u32 is_cores;
	struct bulkhead_slice rows;
};

/* What a pointer from a class has to lead to. The names are as for bulkhead_has_struct(). */
struct bulkhead_pointee_label {
	/* Empty for what is no struct. */
	const char *type;
	/* The innermost struct that it starts with, and empty for bytes. NULL if the type is vague. */
	const char *base;
};

/* An exported function of the core that a module may not need a gate for. */
struct bulkhead_twin_label {
	unsigned long function;
	/* What does its common cases with the caller's rights, or 0. */
	unsigned long quick;
	/* Any module may call it. */
	unsigned long is_open;
};

/* For one that the compiler does not list. */
#define BULKHEAD_TWIN(name, ...)								\
	static const struct bulkhead_twin_label twin_##name __used __section(".bulkhead.twins")	\
		__aligned(8) = { (unsigned long)name, __VA_ARGS__ }

/* What an allocator returns. The policy's model has the same list, as `Memory`. */
enum bulkhead_memory {
	/* What kmalloc() does, which can come from another heap instead. */
	BULKHEAD_PLAIN,
	/* Memory that the core writes before it returns. */
	BULKHEAD_OTHER,
	BULKHEAD_PERCPU,
	/* An object of a cache that the caller names. */
	BULKHEAD_CACHED,
	/* The address of whole pages, for a size in bytes or for an order. */
	BULKHEAD_RANGE,
	BULKHEAD_ORDER,
	/* A struct page, for an order. */
	BULKHEAD_PAGES,
	/* The address of a device's registers. */
	BULKHEAD_DEVICE,
	/* A table of such addresses, one for each BAR of a PCI device. */
	BULKHEAD_DEVICES,
};

#define BULKHEAD_ALLOCATOR_ARGUMENTS	5

/* One call of an allocator. */
struct bulkhead_site_label {
	void *(*allocator)(long a0, long a1, long a2, long a3, long a4);
	const char *function;
	u32 line;
	u8 memory;
	/* Which arguments these are, or -1. */
	s8 size, flags;
	/* For the core, which allocates before any policy is loaded: its class's key when built. */
	u8 key;
	/* Of the struct that the code takes the memory for, which may be only its start. */
	const struct bulkhead_shape *shape;
};

/* What the loaded policy says of a site. */
struct bulkhead_site_info {
	struct bulkhead_slice sites;
	/* 0 unless all of them are in one class. */
	u32 class_key;
	/* What its objects' pages are marked with. */
	u8 contents;
};

/* The tables of vmlinux or of one module. Locals are sorted by function, and vmlinux's variables by address. */
struct bulkhead_labels {
	const struct bulkhead_variable_label *variables;
	struct bulkhead_local_label *locals;
	const struct bulkhead_site_label *sites;
	struct bulkhead_movable_label *movables;
	struct bulkhead_pointer_label *pointers;
	size_t nr_variables, nr_locals, nr_sites, nr_movables, nr_pointers;
	struct bulkhead_site_info *site_info;
};

/* One object in memory. */
struct bulkhead_instance {
	unsigned long start;
	size_t size;
	/* The compartment that declared or allocated it. */
	u32 owner;
	/* A variable or a local has the first two, and an allocation the last two. */
	const char *name, *type;
	const struct bulkhead_site_label *site;
	const struct bulkhead_site_info *info;
	/* Its allocator keeps something of its own before @start. */
	bool has_header;
	/* NULL if it is not known. */
	const struct bulkhead_shape *shape;
	/* For a local, the place of the address that returns to its frame, or NULL. */
	const unsigned long *witness;
};

/* From the linker script. */
extern struct bulkhead_variable_label __start_bulkhead_variables[], __stop_bulkhead_variables[];
extern struct bulkhead_local_label __start_bulkhead_locals[], __stop_bulkhead_locals[];
extern struct bulkhead_site_label __start_bulkhead_sites[], __stop_bulkhead_sites[];
extern struct bulkhead_movable_label __start_bulkhead_movables[], __stop_bulkhead_movables[];
extern struct bulkhead_pointer_label __start_bulkhead_pointers[], __stop_bulkhead_pointers[];
extern const struct bulkhead_twin_label __start_bulkhead_twins[], __stop_bulkhead_twins[];
extern const unsigned long __start_bulkhead_callbacks[], __stop_bulkhead_callbacks[];

#endif /* _BULKHEAD_STATE_LABELS_H */
