// SPDX-License-Identifier: GPL-2.0
/* Looks things up in the loaded policy. The parser has checked that its tables are sorted. */

#include <linux/string.h>

#include "state/lookup.h"

#define ORDER(a, b) ({ u64 _a = (a), _b = (b); (_a > _b) - (_a < _b); })

struct wanted {
	const struct bulkhead_policy *policy;
	const char *name;
	u32 number;
};

/* Returns the index of the first item that is not below @key. */
size_t bulkhead_bisect(const void *key, const void *table, size_t count, size_t size,
		       int (*compare)(const void *key, const void *item))
{
	size_t low = 0, high = count, middle;

	while (low < high) {
		middle = low + (high - low) / 2;
		if (compare(key, table + middle * size) > 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Orders records that start with an address. */
int bulkhead_compare_addresses(const void *first, const void *second)
{
	return ORDER(*(const unsigned long *)first, *(const unsigned long *)second);
}
BULKHEAD_CALLBACK(bulkhead_compare_addresses);

static struct bulkhead_slice find_run(const struct wanted *key, const void *table, u32 count,
				      size_t size, int (*compare)(const void *, const void *))
{
	struct bulkhead_slice run = { bulkhead_bisect(key, table, count, size, compare) };

	while (run.first + run.length < count &&
	       !compare(key, table + (run.first + run.length) * size))
		run.length++;
	return run;
}

#define FIND_RUN(policy, table, compare, ...)					\
	find_run(&(struct wanted){ policy, __VA_ARGS__ }, (policy)->table,	\
		 (policy)->nr_##table, sizeof(*(policy)->table), compare)

/* Returns the compartment that holds a module, or BULKHEAD_NONE if not exactly one does. */
u32 bulkhead_compartment_of(const char *module)
{
	u32 i, found = BULKHEAD_NONE, count = 0;
	const u32 *name;

	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		bulkhead_for_each(name, names, bulkhead_root.policy.compartments[i].modules)
			if (!strcmp(bulkhead_string(*name), module)) {
				found = i;
				count++;
			}
	return count == 1 ? found : BULKHEAD_NONE;
}

static int compare_function(const void *wanted, const void *item)
{
	const struct bulkhead_function *function = item;
	const struct wanted *key = wanted;

	return ORDER(key->number, function->compartment) ?:
	       strcmp(key->name, key->policy->strings + function->name);
}

struct bulkhead_slice bulkhead_find_functions(const struct bulkhead_policy *policy, u32 compartment,
					      const char *name)
{
	return FIND_RUN(policy, functions, compare_function, name, compartment);
}

/* Says whether a rule checks the values of a function, which may be BULKHEAD_NONE. */
bool bulkhead_is_ruled(const struct bulkhead_policy *policy, u32 function)
{
	struct bulkhead_slice checks;

	if (function == BULKHEAD_NONE)
		return false;
	for (checks = policy->functions[function].checks; checks.length; checks.length--)
		if (policy->checks[checks.first++].origin == BULKHEAD_ORIGIN_RULE)
			return true;
	return false;
}

static u64 name_key(const char *name)
{
	u64 key = 0;

	while (*name)
		key = 31 * key + *name++;
	return key;
}

/* Only the first object of each name is entered. */
struct bulkhead_index bulkhead_index_objects(const struct bulkhead_policy *policy, u32 *slots)
{
	struct bulkhead_index index = bulkhead_new_index(slots, policy->nr_objects);
	const struct bulkhead_object *objects = policy->objects;
	u32 i;

	for (i = 0; i < policy->nr_objects; i++)
		if (!i || objects[i].name != objects[i - 1].name)
			bulkhead_index_add(&index, name_key(policy->strings + objects[i].name), i);
	return index;
}

struct bulkhead_slice bulkhead_find_objects(const char *name)
{
	const struct bulkhead_object *objects = bulkhead_root.policy.objects;
	u32 first, end, probes = 0;
	u64 key = name_key(name);

	do {
		first = bulkhead_index_next(&bulkhead_root.object_index, key, &probes);
		if (first == U32_MAX)
			return (struct bulkhead_slice){};
	} while (strcmp(name, bulkhead_string(objects[first].name)));
	end = first + 1;
	while (end < bulkhead_root.policy.nr_objects && objects[end].name == objects[first].name)
		end++;
	return (struct bulkhead_slice){ first, end - first };
}

static int compare_site(const void *wanted, const void *item)
{
	const struct bulkhead_site *site = item;
	const struct wanted *key = wanted;

	return strcmp(key->name, bulkhead_string(site->function)) ?: ORDER(key->number, site->line);
}

struct bulkhead_slice bulkhead_find_sites(const char *function, u32 line)
{
	return FIND_RUN(&bulkhead_root.policy, sites, compare_site, function, line);
}

static int compare_pointer(const void *wanted, const void *item)
{
	const struct bulkhead_pointer *pointer = item;
	const struct wanted *key = wanted;

	return strcmp(key->name, bulkhead_string(pointer->object));
}

struct bulkhead_slice bulkhead_find_pointers(const char *object)
{
	return FIND_RUN(&bulkhead_root.policy, pointers, compare_pointer, object);
}

/* Says whether a run of members or targets has a number. */
bool bulkhead_run_has(const u32 *table, struct bulkhead_slice run, u32 number)
{
	u32 low = run.first, high = run.first + run.length, middle;

	while (low < high) {
		middle = low + (high - low) / 2;
		if (table[middle] == number)
			return true;
		if (table[middle] < number)
			low = middle + 1;
		else
			high = middle;
	}
	return false;
}

/* Returns the key of a shared object's class, or 0 if it has none that is in use. */
u32 bulkhead_key_of_object(const struct bulkhead_object *object)
{
	u32 key;

	if (object->mode != BULKHEAD_MODE_SHARE)
		return 0;
	key = bulkhead_root.policy.classes[object->sharing_class].key;
	return bulkhead_root.idle_keys & BIT(key) ? 0 : key;
}

struct bulkhead_index bulkhead_index_gates(const struct bulkhead_policy *policy, u32 *slots)
{
	struct bulkhead_index index = bulkhead_new_index(slots, policy->nr_gates);
	const struct bulkhead_gate *gates = policy->gates;
	u32 i;

	for (i = 0; i < policy->nr_gates; i++)
		bulkhead_index_add(&index, bulkhead_gate_key(gates[i].source, gates[i].function), i);
	return index;
}
