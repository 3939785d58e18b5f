// SPDX-License-Identifier: GPL-2.0
/*
 * Bulkhead - The policy blob's parser
 *
 * It works in stages, and each relies on those before it: the layout, the
 * strings, every reference, the order of the records, and what they mean.
 *
 * The work is linear in the blob's size. Strings are compared once, each with
 * its neighbour, and after that by their offsets. The slices into a table may
 * together be no longer than the table.
 *
 * This file also builds in user space, where the tests fuzz it. The blob is
 * little-endian, as is every CPU that has PKS.
 */

#include <linux/build_bug.h>
#include <linux/crc32.h>
#include <linux/err.h>
#include <linux/kernel.h>
#include <linux/stddef.h>
#include <linux/string.h>
#include <linux/types.h>

#include "policy/blob.h"

#define BLOB_MAGIC	"BULKHEAD"
#define BLOB_VERSION	2
#define BLOB_ALIGN	8

/* The keys of modules and classes. Those below are the core's and the monitor's. */
#define FIRST_KEY	5
#define LAST_KEY	15

enum table_id {
	COMPARTMENTS,
	SPACES,
	CLASSES,
	FUNCTIONS,
	GATES,
	CHECKS,
	OBJECTS,
	WRITES,
	PAIRS,
	PARTS,
	SITES,
	POINTERS,
	TARGETS,
	RANGES,
	MEMBERS,
	NAMES,
	/* Version 1 has none from here to the strings. */
	FAILURES,
	POINTEES,
	STRINGS,
	NR_TABLES
};

struct extent {
	u32 count;
	u32 record_size;
};

struct header {
	char magic[8];
	u32 version;
	u32 checksum;
	u8 fingerprint[BULKHEAD_FINGERPRINT_SIZE];
	struct extent tables[];
};

static_assert(sizeof(struct header) == 48);
static_assert(sizeof(struct bulkhead_compartment) == 36);
static_assert(sizeof(struct bulkhead_residence) == 8);
static_assert(sizeof(struct bulkhead_class) == 16);
static_assert(sizeof(struct bulkhead_function) == 32);
static_assert(sizeof(struct bulkhead_gate) == 20);
static_assert(sizeof(struct bulkhead_check) == 44);
static_assert(sizeof(struct bulkhead_object) == 72);
static_assert(sizeof(struct bulkhead_write) == 56);
static_assert(sizeof(struct bulkhead_pair) == 16);
static_assert(sizeof(struct bulkhead_part) == 24);
static_assert(sizeof(struct bulkhead_site) == 20);
static_assert(sizeof(struct bulkhead_pointer) == 48);
static_assert(sizeof(struct bulkhead_range) == 16);
static_assert(sizeof(struct bulkhead_failure) == 12);
static_assert(sizeof(struct bulkhead_pointee) == 24);

struct parser {
	const struct header *header;
	struct bulkhead_policy policy;
	u32 counts[NR_TABLES];
	/* Where the tables placed so far end. */
	u64 end;
	size_t size;
	/* For each table, the total length of the slices into it so far. */
	u64 claimed[NR_TABLES];
	/* The first thing found wrong. */
	const char *error;
};

static bool require(struct parser *p, bool holds, const char *error)
{
	if (!holds && !p->error)
		p->error = error;
	return holds;
}

/* The layout */

static size_t nr_tables(const struct header *header)
{
	return header->version == 1 ? FAILURES + 1 : NR_TABLES;
}

static size_t header_size(const struct header *header)
{
	return sizeof(*header) + nr_tables(header) * sizeof(*header->tables);
}

static const char *check_header(const void *data, size_t size)
{
	const size_t summed = offsetof(struct header, fingerprint);
	const struct header *header = data;

	if ((unsigned long)data % BLOB_ALIGN)
		return "the blob is not aligned to 8 bytes";
	if (size < sizeof(*header) || size < header_size(header))
		return "the blob is shorter than its header";
	if (size > BULKHEAD_MAX_BLOB)
		return "the blob is larger than 64 MiB";
	if (memcmp(header->magic, BLOB_MAGIC, sizeof(header->magic)))
		return "this is not a policy blob";
	if (!header->version || header->version > BLOB_VERSION)
		return "the blob has another version of the format";
	if (header->checksum != ~crc32_le(~0U, (const u8 *)data + summed, size - summed))
		return "the blob's checksum is wrong";
	return NULL;
}

static const void *place(struct parser *p, enum table_id table, u32 record_size, u32 *count)
{
	size_t last = nr_tables(p->header) - 1;
	u64 start = p->end;
	struct extent extent = { 0, record_size };

	if (table == STRINGS || table < last)
		extent = p->header->tables[table == STRINGS ? last : table];
	require(p, extent.record_size == record_size, "a table has the wrong record size");
	*count = extent.count;
	p->counts[table] = extent.count;
	p->end += ALIGN((u64)*count * record_size, BLOB_ALIGN);
	if (!require(p, p->end <= p->size, "a table ends beyond the blob"))
		return NULL;
	return (const u8 *)p->header + start;
}

static void place_tables(struct parser *p)
{
	struct bulkhead_policy *t = &p->policy;

	p->end = header_size(p->header);
	t->fingerprint = p->header->fingerprint;
	t->compartments = place(p, COMPARTMENTS, sizeof(*t->compartments), &t->nr_compartments);
	t->spaces = place(p, SPACES, sizeof(*t->spaces), &t->nr_spaces);
	t->classes = place(p, CLASSES, sizeof(*t->classes), &t->nr_classes);
	t->functions = place(p, FUNCTIONS, sizeof(*t->functions), &t->nr_functions);
	t->gates = place(p, GATES, sizeof(*t->gates), &t->nr_gates);
	t->checks = place(p, CHECKS, sizeof(*t->checks), &t->nr_checks);
	t->objects = place(p, OBJECTS, sizeof(*t->objects), &t->nr_objects);
	t->writes = place(p, WRITES, sizeof(*t->writes), &t->nr_writes);
	t->pairs = place(p, PAIRS, sizeof(*t->pairs), &t->nr_pairs);
	t->parts = place(p, PARTS, sizeof(*t->parts), &t->nr_parts);
	t->sites = place(p, SITES, sizeof(*t->sites), &t->nr_sites);
	t->pointers = place(p, POINTERS, sizeof(*t->pointers), &t->nr_pointers);
	t->targets = place(p, TARGETS, sizeof(*t->targets), &t->nr_targets);
	t->ranges = place(p, RANGES, sizeof(*t->ranges), &t->nr_ranges);
	t->members = place(p, MEMBERS, sizeof(*t->members), &t->nr_members);
	t->names = place(p, NAMES, sizeof(*t->names), &t->nr_names);
	t->failures = place(p, FAILURES, sizeof(*t->failures), &t->nr_failures);
	t->pointees = place(p, POINTEES, sizeof(*t->pointees), &t->nr_pointees);
	t->strings = place(p, STRINGS, sizeof(*t->strings), &t->nr_strings);
	require(p, p->end == p->size, "the blob goes on after its last table");
}

static void check_strings(struct parser *p)
{
	const char *text = p->policy.strings, *end = text + p->policy.nr_strings;
	const char *previous = NULL;

	if (!require(p, text < end && !end[-1], "the strings do not end with a NUL"))
		return;
	for (; text < end; previous = text, text += strlen(text) + 1)
		require(p, !previous || strcmp(previous, text) < 0, "the strings are out of order");
}

/* References, none of which is followed yet */

static void check_index(struct parser *p, u32 index, enum table_id table)
{
	require(p, index < p->counts[table], "an index is outside its table");
}

static void check_optional_index(struct parser *p, u32 index, enum table_id table)
{
	if (index != BULKHEAD_NONE)
		check_index(p, index, table);
}

static void check_string(struct parser *p, u32 offset)
{
	if (require(p, offset < p->policy.nr_strings, "a string is outside the strings"))
		require(p, !offset || !p->policy.strings[offset - 1],
			"a string starts inside another");
}

static void check_optional_string(struct parser *p, u32 offset)
{
	if (offset != BULKHEAD_NONE)
		check_string(p, offset);
}

static void check_slice(struct parser *p, struct bulkhead_slice slice, enum table_id table)
{
	u32 count = p->counts[table];

	require(p, (u64)slice.first + slice.length <= count, "a slice is outside its table");
	require(p, slice.length || !slice.first, "an empty slice does not start at 0");
	p->claimed[table] += slice.length;
	require(p, p->claimed[table] <= count, "the slices into a table are longer than the table");
}

static void check_flag(struct parser *p, u32 flag)
{
	require(p, flag <= 1, "a flag is neither 0 nor 1");
}

static void check_enum(struct parser *p, u32 value, u32 last)
{
	require(p, value <= last, "a kind, mode or origin is unknown");
}

static void check_reserved(struct parser *p, u32 value)
{
	require(p, !value, "a reserved column is not 0");
}

static void check_compartment_columns(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	u32 i;

	for (i = 0; i < t->nr_compartments; i++) {
		const struct bulkhead_compartment *compartment = &t->compartments[i];

		check_string(p, compartment->name);
		check_flag(p, compartment->binary);
		check_flag(p, compartment->confine_calls);
		check_flag(p, compartment->confine_writes);
		check_flag(p, compartment->confine_values);
		check_slice(p, compartment->modules, NAMES);
	}
	for (i = 0; i < t->nr_spaces; i++)
		check_index(p, t->spaces[i].compartment, COMPARTMENTS);
	for (i = 0; i < t->nr_classes; i++) {
		check_string(p, t->classes[i].name);
		check_slice(p, t->classes[i].members, MEMBERS);
	}
	for (i = 0; i < t->nr_members; i++)
		check_index(p, t->members[i], COMPARTMENTS);
	for (i = 0; i < t->nr_names; i++)
		check_string(p, t->names[i]);
}

static void check_call_columns(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	u32 i, uses;

	for (i = 0; i < t->nr_functions; i++) {
		const struct bulkhead_function *function = &t->functions[i];

		check_index(p, function->compartment, COMPARTMENTS);
		check_string(p, function->name);
		check_optional_string(p, function->file);
		check_slice(p, function->aliases, NAMES);
		check_slice(p, function->checks, CHECKS);
		for (uses = function->uses; uses; uses >>= BULKHEAD_USE_BITS)
			check_enum(p, uses % BULKHEAD_USE_COUNTED, BULKHEAD_USE_FREES);
	}
	for (i = 0; i < t->nr_gates; i++) {
		const struct bulkhead_gate *gate = &t->gates[i];

		check_index(p, gate->source, COMPARTMENTS);
		check_index(p, gate->target, COMPARTMENTS);
		check_index(p, gate->function, FUNCTIONS);
		check_enum(p, gate->kind, BULKHEAD_GATE_INTERRUPT);
	}
	for (i = 0; i < t->nr_checks; i++) {
		const struct bulkhead_check *check = &t->checks[i];

		check_string(p, check->value);
		check_optional_index(p, check->source, COMPARTMENTS);
		check_flag(p, check->is_signed);
		check_flag(p, check->big_endian);
		check_enum(p, check->origin, BULKHEAD_ORIGIN_RULE);
		check_slice(p, check->ranges, RANGES);
	}
	for (i = 0; i < t->nr_pointers; i++) {
		const struct bulkhead_pointer *pointer = &t->pointers[i];

		check_string(p, pointer->object);
		check_optional_string(p, pointer->file);
		check_optional_string(p, pointer->field);
		check_slice(p, pointer->writers, MEMBERS);
		check_slice(p, pointer->callers, MEMBERS);
		check_slice(p, pointer->targets, TARGETS);
		check_flag(p, pointer->is_cores);
	}
	for (i = 0; i < t->nr_targets; i++)
		check_index(p, t->targets[i], FUNCTIONS);
	for (i = 0; i < t->nr_failures; i++) {
		check_index(p, t->failures[i].function, FUNCTIONS);
		check_enum(p, t->failures[i].answer, BULKHEAD_ANSWER_POLL);
		check_flag(p, t->failures[i].fenced);
	}
	for (i = 0; i < t->nr_pointees; i++) {
		check_index(p, t->pointees[i].function, FUNCTIONS);
		check_flag(p, t->pointees[i].is_limit);
		check_slice(p, t->pointees[i].structs, NAMES);
	}
}

static void check_object_columns(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	u32 i;

	for (i = 0; i < t->nr_objects; i++) {
		const struct bulkhead_object *object = &t->objects[i];

		check_string(p, object->name);
		check_optional_string(p, object->file);
		check_enum(p, object->kind, BULKHEAD_KIND_UNKNOWN);
		check_enum(p, object->mode, BULKHEAD_MODE_MEDIATE);
		check_index(p, object->owner, COMPARTMENTS);
		check_optional_index(p, object->sharing_class, CLASSES);
		check_flag(p, object->is_protected);
		check_slice(p, object->members, MEMBERS);
		check_slice(p, object->writes, WRITES);
		check_slice(p, object->pairs, PAIRS);
		check_slice(p, object->parts, PARTS);
		check_reserved(p, object->reserved);
	}
	for (i = 0; i < t->nr_writes; i++) {
		check_index(p, t->writes[i].compartment, COMPARTMENTS);
		check_optional_string(p, t->writes[i].field);
		check_optional_string(p, t->writes[i].via);
		check_flag(p, t->writes[i].percpu);
		check_enum(p, t->writes[i].right, BULKHEAD_RIGHT_FREE);
		check_reserved(p, t->writes[i].reserved);
	}
	for (i = 0; i < t->nr_pairs; i++) {
		check_index(p, t->pairs[i].source, COMPARTMENTS);
		check_index(p, t->pairs[i].target, COMPARTMENTS);
		check_slice(p, t->pairs[i].ranges, RANGES);
	}
	for (i = 0; i < t->nr_parts; i++) {
		check_index(p, t->parts[i].object, OBJECTS);
		check_reserved(p, t->parts[i].reserved);
	}
	for (i = 0; i < t->nr_sites; i++) {
		check_string(p, t->sites[i].function);
		check_index(p, t->sites[i].compartment, COMPARTMENTS);
		check_index(p, t->sites[i].object, OBJECTS);
		check_enum(p, t->sites[i].mode, BULKHEAD_MODE_MEDIATE);
	}
}

/* Order */

struct sort_key {
	u64 columns[4];
};

#define SORT_KEY(...) ((struct sort_key){ { __VA_ARGS__ } })

/* A walk along one run of records. */
struct order {
	const char *error;
	bool allow_ties;
	bool started;
	struct sort_key previous;
};

static struct order rising(const char *error)
{
	return (struct order){ .error = error };
}

static struct order never_falling(const char *error)
{
	return (struct order){ .error = error, .allow_ties = true };
}

static bool is_before(const struct sort_key *a, const struct sort_key *b, bool on_tie)
{
	size_t i;

	for (i = 0; i < ARRAY_SIZE(a->columns); i++) {
		if (a->columns[i] != b->columns[i])
			return a->columns[i] < b->columns[i];
	}
	return on_tie;
}

static void check_next(struct parser *p, struct order *order, struct sort_key key)
{
	if (order->started)
		require(p, is_before(&order->previous, &key, order->allow_ties), order->error);
	order->started = true;
	order->previous = key;
}

/* An absent string sorts first. */
static u32 rank(u32 string)
{
	return string == BULKHEAD_NONE ? 0 : string + 1;
}

static void check_table_order(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	struct order order;
	u32 i;

	order = rising("the compartments are out of order");
	for (i = 0; i < t->nr_compartments; i++)
		check_next(p, &order, SORT_KEY(t->compartments[i].name));

	order = rising("the spaces are out of order");
	for (i = 0; i < t->nr_spaces; i++)
		check_next(p, &order, SORT_KEY(t->spaces[i].space, t->spaces[i].compartment));

	order = rising("the classes are out of order");
	for (i = 0; i < t->nr_classes; i++)
		check_next(p, &order, SORT_KEY(t->classes[i].key));

	order = rising("the functions are out of order");
	for (i = 0; i < t->nr_functions; i++) {
		const struct bulkhead_function *f = &t->functions[i];

		check_next(p, &order, SORT_KEY(f->compartment, f->name, rank(f->file)));
	}

	order = rising("the gates are out of order");
	for (i = 0; i < t->nr_gates; i++) {
		const struct bulkhead_gate *gate = &t->gates[i];

		check_next(p, &order, SORT_KEY(gate->source, gate->function, gate->kind));
	}

	order = rising("the failures are out of order");
	for (i = 0; i < t->nr_failures; i++)
		check_next(p, &order, SORT_KEY(t->failures[i].function));

	order = rising("the pointees are out of order");
	for (i = 0; i < t->nr_pointees; i++)
		check_next(p, &order, SORT_KEY(t->pointees[i].function, t->pointees[i].argument));

	order = rising("the objects are out of order");
	for (i = 0; i < t->nr_objects; i++)
		check_next(p, &order, SORT_KEY(t->objects[i].name, rank(t->objects[i].file)));

	order = never_falling("the sites are out of order");
	for (i = 0; i < t->nr_sites; i++) {
		const struct bulkhead_site *s = &t->sites[i];

		check_next(p, &order, SORT_KEY(s->function, s->line, s->compartment, s->object));
	}

	order = never_falling("the pointers are out of order");
	for (i = 0; i < t->nr_pointers; i++) {
		const struct bulkhead_pointer *ptr = &t->pointers[i];

		check_next(p, &order, SORT_KEY(ptr->object, rank(ptr->file), ptr->offset));
	}
}

#define for_each_in_slice(i, slice) \
	for ((i) = (slice).first; (i) < (slice).first + (slice).length; (i)++)

static void check_set_order(struct parser *p, const u32 *table, struct bulkhead_slice slice)
{
	struct order order = rising("a run of members, targets or names is out of order");
	u32 i;

	for_each_in_slice(i, slice)
		check_next(p, &order, SORT_KEY(table[i]));
}

static void check_object_order(struct parser *p, const struct bulkhead_object *object)
{
	const struct bulkhead_policy *t = &p->policy;
	struct order order;
	u32 i;

	check_set_order(p, t->members, object->members);

	order = never_falling("an object's writes are out of order");
	for_each_in_slice(i, object->writes)
		check_next(p, &order, SORT_KEY(t->writes[i].compartment, t->writes[i].offset));

	order = never_falling("an object's pairs are out of order");
	for_each_in_slice(i, object->pairs)
		check_next(p, &order, SORT_KEY(t->pairs[i].source, t->pairs[i].target));

	order = never_falling("an object's parts are out of order");
	for_each_in_slice(i, object->parts)
		check_next(p, &order, SORT_KEY(t->parts[i].offset));
}

static void check_slice_order(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	u32 i;

	for (i = 0; i < t->nr_compartments; i++)
		check_set_order(p, t->names, t->compartments[i].modules);
	for (i = 0; i < t->nr_classes; i++)
		check_set_order(p, t->members, t->classes[i].members);
	for (i = 0; i < t->nr_functions; i++)
		check_set_order(p, t->names, t->functions[i].aliases);
	for (i = 0; i < t->nr_pointees; i++)
		check_set_order(p, t->names, t->pointees[i].structs);
	for (i = 0; i < t->nr_objects; i++)
		check_object_order(p, &t->objects[i]);
	for (i = 0; i < t->nr_pointers; i++) {
		check_set_order(p, t->members, t->pointers[i].writers);
		check_set_order(p, t->members, t->pointers[i].callers);
		check_set_order(p, t->targets, t->pointers[i].targets);
	}
}

/* Meaning */

static void find_core(struct parser *p)
{
	struct bulkhead_policy *t = &p->policy;

	/* Names rise, so no second compartment has this one. */
	for (t->core = 0; t->core < t->nr_compartments; t->core++) {
		if (!strcmp(t->strings + t->compartments[t->core].name, "core"))
			break;
	}
	require(p, t->core < t->nr_compartments, "no compartment is named core");
}

static bool is_assignable(u32 key)
{
	return key >= FIRST_KEY && key <= LAST_KEY;
}

static void check_keys(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	u32 i, class_keys = 0;

	for (i = 0; i < t->nr_classes; i++) {
		if (require(p, is_assignable(t->classes[i].key), "a class's key is not 5 to 15"))
			class_keys |= 1U << t->classes[i].key;
	}
	for (i = 0; i < t->nr_compartments; i++) {
		u32 key = t->compartments[i].key;

		require(p, (t->compartments[i].home == BULKHEAD_NONE) == (i == t->core),
			"the core has a home space, or another compartment has none");
		if (i == t->core)
			require(p, !key, "the core's key is not 0");
		else if (require(p, is_assignable(key), "a compartment's key is not 5 to 15"))
			require(p, !(class_keys & (1U << key)), "a compartment has a class's key");
	}
}

static void check_calls(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	u32 i;

	for (i = 0; i < t->nr_gates; i++) {
		const struct bulkhead_gate *gate = &t->gates[i];

		require(p, gate->target == t->functions[gate->function].compartment,
			"a gate's target is not its function's compartment");
		require(p, gate->target != gate->source, "a gate does not leave its compartment");
		if (gate->id == BULKHEAD_NONE) {
			require(p, gate->source != t->core, "a gate from the core has no id");
		} else {
			require(p, gate->id % 2 == 0, "a gate's id is odd");
			require(p, gate->id + 1 != BULKHEAD_NONE, "a gate's id is too large");
		}
	}
	for (i = 0; i < t->nr_checks; i++) {
		u32 width = t->checks[i].width;

		require(p, width == 8 || width == 16 || width == 32 || width == 64,
			"a check's width is not 8, 16, 32 or 64");
		require(p, t->checks[i].error <= MAX_ERRNO, "a check's error is not an errno");
	}
}

static void check_objects(struct parser *p)
{
	const struct bulkhead_policy *t = &p->policy;
	u32 i;

	for (i = 0; i < t->nr_objects; i++) {
		const struct bulkhead_object *object = &t->objects[i];
		bool shared = object->mode == BULKHEAD_MODE_SHARE;

		require(p, shared == (object->sharing_class != BULKHEAD_NONE),
			"an object must have a class exactly if it is shared");
		if (object->is_protected)
			require(p, !shared && object->mode != BULKHEAD_MODE_TRANSFER,
				"a protected object is shared or transferred");
	}
	for (i = 0; i < t->nr_writes; i++) {
		const struct bulkhead_write *write = &t->writes[i];

		if (write->size != BULKHEAD_UNBOUNDED)
			require(p, write->size <= U64_MAX - write->offset, "a write's end wraps");
	}
}

/**
 * bulkhead_parse_blob - Check a policy blob, and find its tables
 * @data: The blob, aligned to 8 bytes and out of its sender's reach.
 * @size: Its length in bytes.
 * @policy: Receives pointers into @data. It is left alone on failure.
 *
 * Return: NULL, or a static message that says what is wrong.
 */
const char *bulkhead_parse_blob(const void *data, size_t size, struct bulkhead_policy *policy)
{
	static void (*const stages[])(struct parser *) = {
		place_tables,
		check_strings,
		check_compartment_columns,
		check_call_columns,
		check_object_columns,
		check_table_order,
		check_slice_order,
		find_core,
		check_keys,
		check_calls,
		check_objects,
	};
	struct parser parser = {
		.header = data,
		.size = size,
		.error = check_header(data, size),
	};
	size_t i;

	for (i = 0; i < ARRAY_SIZE(stages) && !parser.error; i++)
		stages[i](&parser);
	if (!parser.error)
		*policy = parser.policy;
	return parser.error;
}
