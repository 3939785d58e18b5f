// SPDX-License-Identifier: GPL-2.0
/*
 * Decides on a store by what lies at its address. Which instruction made it plays no part, since
 * the usual attack is a legal store through a corrupted pointer.
 */

#include <linux/module.h>
#include <linux/percpu.h>

#include "access.h"
#include "heap.h"
#include "keys.h"
#include "log.h"
#include "module.h"
#include "shadow.h"

/* Structs in the kernel nest about ten deep. A policy's parts may form cycles. */
#define MAX_DEPTH	16
#define MAX_VISITS	512

struct query {
	u32 source;
	unsigned int visits;
	/* For the log: the first field that the policy has a name for. */
	const char *field;
};

static bool is_member(const struct bulkhead_object *object, u32 compartment)
{
	const u32 *member;

	bulkhead_for_each(member, members, object->members)
		if (*member == compartment)
			return true;
	return false;
}

/* Returns how many bytes from @offset on a row allows. */
static u64 row_allows(const struct bulkhead_write *write, u64 offset)
{
	u64 start = write->offset, end = start + write->size;

	if (write->size == BULKHEAD_UNBOUNDED)
		end = BULKHEAD_UNBOUNDED;
	/* The compiler stores a bit field with its neighbours, up to a word at a time. */
	if (write->bit_width) {
		start = round_down(start, sizeof(long));
		end = round_up(end, sizeof(long));
	}
	return offset >= start && offset < end ? end - offset : 0;
}

/* Returns how many bytes from @offset on the object's rows, or those of its parts, allow. */
static u64 object_allows(const struct bulkhead_object *object, u64 offset, struct query *query,
			 unsigned int depth)
{
	const struct bulkhead_write *write;
	const struct bulkhead_part *part;
	u64 most = 0;

	if (depth > MAX_DEPTH || query->visits++ > MAX_VISITS)
		return 0;
	/* Until classes have their keys, sharing is a mediated right to the whole object. */
	if (object->mode == BULKHEAD_MODE_SHARE && is_member(object, query->source))
		return BULKHEAD_UNBOUNDED;
	bulkhead_for_each(write, writes, object->writes) {
		u64 bytes = row_allows(write, offset);

		if (write->compartment == query->source)
			most = max(most, bytes);
		if (bytes && !depth && !query->field && write->field != BULKHEAD_NONE)
			query->field = bulkhead_string(write->field);
	}
	if (most)
		return most;
	bulkhead_for_each(part, parts, object->parts) {
		const struct bulkhead_object *inner = &bulkhead_root.policy.objects[part->object];
		u64 size = inner->size ?: 1, within = offset - part->offset;

		/* A larger struct that starts with this one counts for the bytes that it adds. */
		if (offset < part->offset || (size > object->size && offset < object->size))
			continue;
		/* The last one may run on in a flexible array. */
		if (within / size < part->count)
			most = min(object_allows(inner, within % size, query, depth + 1),
				   size - within % size);
		else if (object->size == BULKHEAD_UNBOUNDED || part->offset + size >= object->size)
			most = object_allows(inner, within, query, depth + 1);
		if (most)
			return most;
	}
	return 0;
}

/* The same for memory that may also be an array of the object. */
static u64 elements_allow(const struct bulkhead_object *object, u64 offset, struct query *query)
{
	u64 most = object_allows(object, offset, query, 0), size = object->size ?: 1;

	if (most || offset < size)
		return most;
	return min(object_allows(object, offset % size, query, 0), size - offset % size);
}

struct candidates {
	const struct bulkhead_object *objects[8];
	unsigned int count;
	bool is_protected;
};

static void add_candidate(struct candidates *all, const struct bulkhead_object *object)
{
	all->is_protected |= object->is_protected;
	if (all->count < ARRAY_SIZE(all->objects))
		all->objects[all->count++] = object;
}

/* An instance is an object of the policy by its name or its site, and another by its struct. */
static void find_candidates(const struct bulkhead_instance *instance, struct candidates *all)
{
	const struct bulkhead_object *object;
	const struct bulkhead_site *site;
	struct bulkhead_slice run;

	if (instance->site) {
		run = bulkhead_find_sites(instance->site->function, instance->site->line);
		bulkhead_for_each(site, sites, run)
			if (site->compartment == instance->owner)
				add_candidate(all, &bulkhead_root.policy.objects[site->object]);
		return;
	}
	run = bulkhead_find_objects(instance->name);
	bulkhead_for_each(object, objects, run)
		if (object->owner == instance->owner)
			add_candidate(all, object);
	run = bulkhead_find_objects(instance->type);
	bulkhead_for_each(object, objects, run)
		if (object->size <= instance->size)
			add_candidate(all, object);
}

/* Says whether every byte is allowed, and else describes the object in @event. */
static bool instance_allows(const struct bulkhead_instance *instance, unsigned long address,
			    struct bulkhead_event *event)
{
	struct query query = { event->compartment };
	u64 offset = address - instance->start, end = offset + event->size, most = 1;
	struct candidates all = {};
	unsigned int i;

	find_candidates(instance, &all);
	event->object = instance->name;
	if (instance->site)
		event->object = all.count ? bulkhead_string(all.objects[0]->name) :
					    instance->site->function;
	event->offset = offset;
	event->rule = "the store runs past the object";
	if (offset > instance->size || event->size > instance->size - offset)
		return false;
	/* A module's own memory that cannot have its key, such as its per-CPU data. */
	if (instance->owner == event->compartment && !all.is_protected)
		return true;
	for (; offset < end && most; offset += min(most, end - offset))
		for (i = 0, most = 0; i < all.count && !most; i++) {
			query.visits = 0;
			most = elements_allow(all.objects[i], offset, &query);
		}
	event->field = query.field;
	event->rule = all.is_protected ? "the object is protected" : "no row allows the write";
	return offset == end;
}

static bool find_static(unsigned long address, struct bulkhead_instance *found)
{
	return bulkhead_find_in_heap(address, found) || bulkhead_find_allocation(address, found) ||
	       bulkhead_find_variable(address, false, found);
}

static bool find_percpu(unsigned long address, struct bulkhead_instance *found)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		unsigned long pointer = address - per_cpu_offset(cpu);

		if (bulkhead_find_variable(pointer, true, found) ||
		    (bulkhead_find_allocation(pointer, found) &&
		     found->site->memory == BULKHEAD_PERCPU)) {
			found->start += per_cpu_offset(cpu);
			return true;
		}
	}
	return false;
}

/* A module's init data has no key and no labels, since it is soon freed. */
static bool is_own_init_data(unsigned long address, const struct bulkhead_event *event)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);

	return module && module->compartment == event->compartment &&
	       module->module->state == MODULE_STATE_COMING &&
	       bulkhead_spans(module->init, address) &&
	       event->size <= module->init.start + module->init.size - address;
}

static bool is_allowed(unsigned long address, struct bulkhead_event *event)
{
	struct bulkhead_instance instance;
	unsigned int skip = 0;

	if (bulkhead_key_at(address) == BULKHEAD_KEY_MONITOR) {
		event->object = "the monitor";
		event->rule = "only the monitor writes its own memory";
		return false;
	}
	if (event->compartment == BULKHEAD_CORE && bulkhead_is_heap_keeping(address, event->size))
		return true;
	if (find_static(address, &instance) || find_percpu(address, &instance))
		return instance_allows(&instance, address, event);
	while (bulkhead_find_local(address, skip++, &instance))
		if (instance_allows(&instance, address, event))
			return true;
	return is_own_init_data(address, event);
}

/* Says whether a store may go ahead, and logs it if the policy does not allow it. */
bool bulkhead_allow_write(u32 source, unsigned long ip, unsigned long address, size_t size)
{
	struct bulkhead_event event = {
		.kind = "write",
		.compartment = source,
		.ip = ip,
		.size = size,
		.rule = "the memory has no label",
	};

	return is_allowed(address, &event) || !bulkhead_deny(&event);
}
