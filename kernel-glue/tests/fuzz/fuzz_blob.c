// SPDX-License-Identifier: GPL-2.0
/*
 * A libFuzzer harness for the blob parser.
 *
 * It uses every blob that the parser accepts as a monitor would. A stray index
 * mostly lands in the next table, where the sanitizer sees nothing wrong, so
 * each reference is also compared with its table's count.
 */

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "policy/blob.h"

#define CHECKSUM_AT	12
#define SUMMED_FROM	16

static struct bulkhead_policy policy;
static const u8 *blob_start, *blob_end;

static const void *record(const void *table, u32 count, size_t size, u64 index)
{
	const u8 *start = table;

	assert(start >= blob_start && start + count * size <= blob_end);
	assert(index < count);
	return start + index * size;
}

#define AT(table, index) \
	((typeof(policy.table))record(policy.table, policy.nr_##table, \
				      sizeof(*policy.table), index))

static u64 end_of(struct bulkhead_slice slice)
{
	return (u64)slice.first + slice.length;
}

static const char *string(u32 offset)
{
	const char *text = AT(strings, offset);

	assert(!*AT(strings, offset + strlen(text)));
	return text;
}

static void walk_optional_string(u32 offset)
{
	if (offset != BULKHEAD_NONE)
		string(offset);
}

/* By their text, where the parser goes by their offsets. */
static bool is_before(u32 first, u32 second)
{
	return strcmp(string(first), string(second)) < 0;
}

static void walk_names(struct bulkhead_slice names)
{
	for (u64 i = names.first; i < end_of(names); i++) {
		string(*AT(names, i));
		assert(i == names.first || is_before(*AT(names, i - 1), *AT(names, i)));
	}
}

static void walk_members(struct bulkhead_slice members)
{
	for (u64 i = members.first; i < end_of(members); i++) {
		AT(compartments, *AT(members, i));
		assert(i == members.first || *AT(members, i - 1) < *AT(members, i));
	}
}

static void walk_ranges(struct bulkhead_slice ranges)
{
	for (u64 i = ranges.first; i < end_of(ranges); i++)
		AT(ranges, i);
}

static void walk_compartments(void)
{
	assert(!strcmp(string(AT(compartments, policy.core)->name), "core"));
	for (u32 i = 0; i < policy.nr_compartments; i++) {
		const struct bulkhead_compartment *compartment = AT(compartments, i);
		u32 key = compartment->key;

		string(compartment->name);
		assert(!i || is_before(AT(compartments, i - 1)->name, compartment->name));
		assert(i == policy.core ? key == 0 : key >= 5 && key <= 15);
		walk_names(compartment->modules);
	}
	for (u32 i = 0; i < policy.nr_spaces; i++)
		AT(compartments, AT(spaces, i)->compartment);
	for (u32 i = 0; i < policy.nr_classes; i++) {
		string(AT(classes, i)->name);
		assert(AT(classes, i)->key >= 5 && AT(classes, i)->key <= 15);
		walk_members(AT(classes, i)->members);
	}
}

static void walk_check(const struct bulkhead_check *check)
{
	string(check->value);
	if (check->source != BULKHEAD_NONE)
		AT(compartments, check->source);
	assert(check->width >= 8 && check->width <= 64 && !(check->width & (check->width - 1)));
	assert(check->error < 4096 && check->origin <= BULKHEAD_ORIGIN_RULE);
	walk_ranges(check->ranges);
}

static void walk_function(const struct bulkhead_function *function)
{
	AT(compartments, function->compartment);
	string(function->name);
	walk_optional_string(function->file);
	walk_names(function->aliases);
	for (u64 i = function->checks.first; i < end_of(function->checks); i++)
		walk_check(AT(checks, i));
}

static int compare_gates(const void *first, const void *second)
{
	const struct bulkhead_gate *a = first, *b = second;

	if (a->source != b->source)
		return a->source < b->source ? -1 : 1;
	if (a->function != b->function)
		return a->function < b->function ? -1 : 1;
	return (int)a->kind - (int)b->kind;
}

static void walk_gate(const struct bulkhead_gate *gate)
{
	assert(AT(compartments, gate->source) != AT(compartments, gate->target));
	assert(AT(functions, gate->function)->compartment == gate->target);
	assert(gate->id == BULKHEAD_NONE ? gate->source != policy.core : gate->id % 2 == 0);
	assert(gate->kind <= BULKHEAD_GATE_INTERRUPT);
	assert(bsearch(gate, policy.gates, policy.nr_gates, sizeof(*gate), compare_gates) == gate);
}

static void walk_write(const struct bulkhead_write *write)
{
	AT(compartments, write->compartment);
	walk_optional_string(write->field);
	walk_optional_string(write->via);
	assert(write->size == BULKHEAD_UNBOUNDED || write->offset + write->size >= write->offset);
}

static void walk_object(const struct bulkhead_object *object)
{
	string(object->name);
	walk_optional_string(object->file);
	assert(object->kind <= BULKHEAD_KIND_UNKNOWN && object->mode <= BULKHEAD_MODE_MEDIATE);
	AT(compartments, object->owner);
	if (object->mode == BULKHEAD_MODE_SHARE || object->sharing_class != BULKHEAD_NONE)
		AT(classes, object->sharing_class);
	walk_members(object->members);
	for (u64 i = object->writes.first; i < end_of(object->writes); i++)
		walk_write(AT(writes, i));
	for (u64 i = object->pairs.first; i < end_of(object->pairs); i++) {
		AT(compartments, AT(pairs, i)->source);
		AT(compartments, AT(pairs, i)->target);
		walk_ranges(AT(pairs, i)->ranges);
	}
	for (u64 i = object->parts.first; i < end_of(object->parts); i++)
		AT(objects, AT(parts, i)->object);
}

static void walk_site(const struct bulkhead_site *site)
{
	string(site->function);
	assert(site == policy.sites || !is_before(site->function, site[-1].function));
	AT(compartments, site->compartment);
	AT(objects, site->object);
	assert(site->mode <= BULKHEAD_MODE_MEDIATE);
}

static void walk_pointer(const struct bulkhead_pointer *pointer)
{
	string(pointer->object);
	walk_optional_string(pointer->file);
	walk_optional_string(pointer->field);
	walk_members(pointer->writers);
	walk_members(pointer->callers);
	for (u64 i = pointer->targets.first; i < end_of(pointer->targets); i++)
		AT(functions, *AT(targets, i));
}

static void walk_policy(void)
{
	record(policy.fingerprint, BULKHEAD_FINGERPRINT_SIZE, 1, 0);
	walk_compartments();
	for (u32 i = 0; i < policy.nr_functions; i++)
		walk_function(AT(functions, i));
	for (u32 i = 0; i < policy.nr_gates; i++)
		walk_gate(AT(gates, i));
	for (u32 i = 0; i < policy.nr_objects; i++)
		walk_object(AT(objects, i));
	for (u32 i = 0; i < policy.nr_sites; i++)
		walk_site(AT(sites, i));
	for (u32 i = 0; i < policy.nr_pointers; i++)
		walk_pointer(AT(pointers, i));
	for (u32 i = 0; i < policy.nr_failures; i++) {
		AT(functions, AT(failures, i)->function);
		assert(!i || AT(failures, i - 1)->function < AT(failures, i)->function);
	}
	for (u32 i = 0; i < policy.nr_pointees; i++) {
		AT(functions, AT(pointees, i)->function);
		walk_names(AT(pointees, i)->structs);
	}
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	static const struct bulkhead_policy untouched;
	u8 *blob = malloc(size);

	assert(blob);
	memcpy(blob, data, size);
	/* Otherwise nearly every mutation would end at the checksum. */
	if (size >= SUMMED_FROM) {
		u32 checksum = crc32_z(0, blob + SUMMED_FROM, size - SUMMED_FROM);

		memcpy(blob + CHECKSUM_AT, &checksum, sizeof(checksum));
	}
	blob_start = blob;
	blob_end = blob + size;
	policy = untouched;
	if (bulkhead_parse_blob(blob, size, &policy))
		assert(!memcmp(&policy, &untouched, sizeof(policy)));
	else
		walk_policy();
	free(blob);
	return 0;
}
