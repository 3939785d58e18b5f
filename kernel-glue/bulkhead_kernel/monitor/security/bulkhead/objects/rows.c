// SPDX-License-Identifier: GPL-2.0
/* Applies the policy's rows to one object in memory: its own, and those of the structs in it. */

#include "objects/creds.h"
#include "objects/grants.h"
#include "objects/rows.h"
#include "state/lookup.h"

/* Structs in the kernel nest about ten deep. */
#define MAX_DEPTH	16
/* A struct such as net_device has a part at one offset for each driver. */
#define MAX_VISITS	16384

struct query {
	u32 source;
	enum bulkhead_right right;
	/* The size of the instance. */
	u64 room;
	unsigned int visits;
	/* The store, and which of its bytes is asked about. */
	const struct bulkhead_event *event;
	u64 done;
};

/* A position in an object, and the way there through the objects around it. */
struct step {
	const struct bulkhead_object *object;
	u64 offset;
	const struct step *outer;
};

/* Structs that are taken for each other are each other's parts. */
static bool is_dead_end(const struct step *step)
{
	const struct step *earlier;
	unsigned int depth = 0;

	for (earlier = step->outer; earlier; earlier = earlier->outer, depth++)
		if (earlier->object == step->object && earlier->offset == step->offset)
			return true;
	return depth > MAX_DEPTH;
}

/* Whoever may write a field may also have it written. */
static bool gives(const struct bulkhead_write *write, const struct query *query)
{
	return write->compartment == query->source &&
	       (write->right == query->right ||
		(write->right == BULKHEAD_RIGHT_STORE && query->right == BULKHEAD_RIGHT_HAND));
}

/* Returns how many bytes from @offset on a row allows. */
static u64 row_allows(const struct bulkhead_write *write, u64 offset)
{
	u64 start = write->offset, end = start + write->size;

	if (write->size == BULKHEAD_UNBOUNDED)
		end = BULKHEAD_UNBOUNDED;
	return offset >= start && offset < end ? end - offset : 0;
}

/* The compiler stores a bit field with its neighbours, up to a word at a time. */
static bool shares_word(const struct bulkhead_write *write, u64 offset)
{
	return offset >= round_down(write->offset, sizeof(long)) &&
	       offset < round_up(write->offset + write->size, sizeof(long));
}

static u8 bits_in_byte(const struct bulkhead_write *write, u64 offset)
{
	s64 low = 8 * (write->offset - offset) + write->first_bit, high = low + write->bit_width;

	return low < 8 && high > 0 ? GENMASK(min(high, 8LL) - 1, max(low, 0LL)) : 0;
}

static u8 changed_bits(const struct query *query)
{
	const struct bulkhead_event *event = query->event;

	return event->after ? READ_ONCE(event->before[query->done]) ^ event->after[query->done] : U8_MAX;
}

static int compare_writer(const void *source, const void *row)
{
	return *(const u32 *)source > ((const struct bulkhead_write *)row)->compartment;
}

/* Returns an object's rows from the first one of a compartment on. */
static struct bulkhead_slice rows_from(const struct bulkhead_object *object, u32 source)
{
	u32 before = bulkhead_bisect(&source, bulkhead_root.policy.writes + object->writes.first,
				     object->writes.length, sizeof(struct bulkhead_write),
				     compare_writer);

	return (struct bulkhead_slice){ object->writes.first + before, object->writes.length - before };
}

/* Returns how many bytes from @offset on the object's rows, or those of its parts, allow. */
static u64 object_allows(const struct bulkhead_object *object, u64 offset, struct query *query,
			 const struct step *outer)
{
	const struct step step = { object, offset, outer };
	const struct bulkhead_write *write;
	const struct bulkhead_part *part;
	struct bulkhead_slice rows;
	bool is_near_bits = false;
	u64 most = 0;
	u8 bits = 0;

	if (is_dead_end(&step) || query->visits++ > MAX_VISITS)
		return 0;
	/* This instance is outside its class's pool, where a member could write all of it. */
	if (object->mode == BULKHEAD_MODE_SHARE && query->right != BULKHEAD_RIGHT_FREE &&
	    bulkhead_is_among(object->members, query->source))
		return BULKHEAD_UNBOUNDED;
	rows = rows_from(object, query->source);
	bulkhead_for_each(write, writes, rows) {
		/* They are sorted, and a bit field's row reaches back to the start of its word. */
		if (write->compartment != query->source ||
		    round_down(write->offset, sizeof(long)) > offset)
			break;
		if (gives(write, query) && !write->bit_width) {
			most = max(most, row_allows(write, offset));
		} else if (gives(write, query) && shares_word(write, offset)) {
			is_near_bits = true;
			bits |= bits_in_byte(write, offset);
		}
	}
	if (most || (is_near_bits && !(changed_bits(query) & ~bits)))
		return most ?: 1;
	bulkhead_for_each(part, parts, object->parts) {
		const struct bulkhead_object *inner = &bulkhead_root.policy.objects[part->object];
		u64 size = inner->size ?: 1, within = offset - part->offset;

		/* A larger struct that starts with this one counts only where it fits. */
		if (offset < part->offset || (size > object->size && size > query->room &&
					      offset < object->size))
			continue;
		/* The last one may run on in a flexible array. */
		if (within / size < part->count)
			most = min(object_allows(inner, within % size, query, &step),
				   size - within % size);
		else if (object->size == BULKHEAD_UNBOUNDED || part->offset + size >= object->size)
			most = object_allows(inner, within, query, &step);
		if (most)
			return most;
	}
	return 0;
}

/* The same for memory that may also be an array of the object. */
static u64 elements_allow(const struct bulkhead_object *object, u64 offset, struct query *query)
{
	u64 most = object_allows(object, offset, query, NULL), size = object->size ?: 1;

	if (most || offset < size)
		return most;
	return min(object_allows(object, offset % size, query, NULL), size - offset % size);
}

struct candidates {
	const struct bulkhead_object *objects[8];
	unsigned int count;
	bool is_protected, is_struct;
};

static void add_candidate(struct candidates *all, const struct bulkhead_object *object)
{
	all->is_struct |= object->kind == BULKHEAD_KIND_TYPE;
	all->is_protected |= object->is_protected;
	if (all->count < ARRAY_SIZE(all->objects))
		all->objects[all->count++] = object;
}

/* A rule names an allocation that the analysis did not see by its function alone. */
static struct bulkhead_slice find_by_name(const struct bulkhead_instance *instance)
{
	struct bulkhead_event unlisted = { .is_site = true };
	char name[BULKHEAD_NAME_SIZE];

	if (!instance->site)
		return bulkhead_find_objects(instance->name);
	unlisted.object = instance->site->function;
	bulkhead_name_object(name, &unlisted);
	return bulkhead_find_objects(name);
}

/* An instance is an object of the policy by its name or its site, and another by its struct. */
static void find_candidates(const struct bulkhead_instance *instance, struct candidates *all)
{
	const struct bulkhead_object *object;
	const struct bulkhead_site *site;
	struct bulkhead_slice run;

	if (instance->site) {
		bulkhead_for_each(site, sites, instance->info->sites)
			if (site->compartment == instance->owner)
				add_candidate(all, &bulkhead_root.policy.objects[site->object]);
		if (all->count)
			return;
	}
	run = find_by_name(instance);
	bulkhead_for_each(object, objects, run)
		if (object->owner == instance->owner || object->kind == BULKHEAD_KIND_TYPE)
			add_candidate(all, object);
	if (!instance->type)
		return;
	run = bulkhead_find_objects(instance->type);
	bulkhead_for_each(object, objects, run)
		if (object->size <= instance->size)
			add_candidate(all, object);
}

bool bulkhead_is_protected(const struct bulkhead_instance *instance)
{
	struct candidates all = {};

	find_candidates(instance, &all);
	return all.is_protected;
}

/* For the log: the first field there that the policy has a name for. */
static const char *field_at(const struct candidates *all, u64 offset)
{
	const struct bulkhead_write *write;
	unsigned int i;

	for (i = 0; i < all->count; i++) {
		u64 within = offset % (all->objects[i]->size ?: 1);

		bulkhead_for_each(write, writes, all->objects[i]->writes)
			if (write->field != BULKHEAD_NONE &&
			    (row_allows(write, offset) || row_allows(write, within)))
				return bulkhead_string(write->field);
	}
	return NULL;
}

static void name_object(const struct bulkhead_instance *instance, const struct candidates *all, u64 offset,
			struct bulkhead_event *event)
{
	event->object = instance->name;
	event->type = instance->type;
	event->owner = bulkhead_compartment_name(instance->owner);
	event->party = bulkhead_party_of(instance->owner);
	event->is_site = instance->site && !all->count;
	if (instance->site)
		event->object = all->count ? bulkhead_string(all->objects[0]->name) : instance->site->function;
	event->offset = offset;
}

/* Names the object and the field in @event, for a refusal that does not come from the rows. */
void bulkhead_describe(const struct bulkhead_instance *instance, unsigned long address, struct bulkhead_event *event)
{
	struct candidates all = {};

	find_candidates(instance, &all);
	name_object(instance, &all, address - instance->start, event);
	event->field = field_at(&all, event->offset);
}

static const char *broken_rule(enum bulkhead_right right, bool is_protected)
{
	if (right == BULKHEAD_RIGHT_FREE)
		return "the object is not the compartment's to free";
	return is_protected ? "the object is protected" : "no row allows the write";
}

/* Says whether the compartment has @right to every byte, and describes the object in @event. */
bool bulkhead_rows_allow(const struct bulkhead_instance *instance, unsigned long address,
			 enum bulkhead_right right, struct bulkhead_event *event)
{
	struct query query = { event->compartment, right, instance->size, .event = event };
	u64 offset = address - instance->start, end = offset + event->size, most = 1;
	struct candidates all = {};
	unsigned int i;
	bool is_cores;

	find_candidates(instance, &all);
	name_object(instance, &all, offset, event);
	event->rule = BULKHEAD_OVERRUN;
	if (offset > instance->size || event->size > instance->size - offset)
		return false;
	/* A module's own memory that cannot have its key, such as a copy that the core made. */
	if (instance->owner == event->compartment && !all.is_protected)
		return true;
	/* The core writes any cache's objects, also those that a module's heap has stood in for. */
	if (event->compartment == BULKHEAD_CORE && instance->site &&
	    instance->site->memory == BULKHEAD_CACHED)
		return true;
	for (; offset < end && most; offset += min(most, end - offset))
		for (i = 0, most = 0; i < all.count && !most; i++) {
			query.visits = 0;
			query.done = offset - event->offset;
			most = elements_allow(all.objects[i], offset, &query);
		}
	if (offset == end)
		return !all.is_protected || bulkhead_spares_creds(instance, event);
	event->is_passing = true;
	/* The core passes its structs everywhere, so for those only the rows count. */
	is_cores = instance->owner == BULKHEAD_CORE &&
		   (all.is_struct || (instance->type && *instance->type));
	if (!is_cores && right != BULKHEAD_RIGHT_FREE && !all.is_protected &&
	    bulkhead_is_granted(instance, address, event->compartment))
		return true;
	event->field = field_at(&all, event->offset) ?: field_at(&all, offset);
	event->rule = broken_rule(right, all.is_protected);
	return false;
}
