// SPDX-License-Identifier: GPL-2.0
/*
 * A compartment gets a key when its first module loads. It keeps the key after its last module has
 * gone, for as long as any page has it: an object may have leaked, or be waiting to be freed.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/rcupdate.h>

#include "domains.h"
#include "frames.h"
#include "heap.h"
#include "keys.h"
#include "policy.h"
#include "stacks.h"

u32 bulkhead_rights_with(u32 compartment, u32 key)
{
	u32 i, rights = RIGHTS_OF(key);

	for (i = 0; i < bulkhead_root.policy.nr_classes; i++) {
		const struct bulkhead_class *class = &bulkhead_root.policy.classes[i];

		/* The core keeps the allocators' free lists, which lie inside the objects. */
		if (compartment == BULKHEAD_CORE || bulkhead_is_among(class->members, compartment))
			rights &= ~WRITE_DISABLE(class->key);
	}
	return rights;
}

static u32 holders_of(u32 key)
{
	u32 i, count = 0;

	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		count += bulkhead_root.domains[i].key == key;
	return count;
}

static bool is_for_modules(u32 key)
{
	return key >= BULKHEAD_FIRST_KEY && key < BULKHEAD_KEYS &&
	       !((bulkhead_root.class_keys | bulkhead_root.idle_keys) & BIT(key));
}

long bulkhead_enter_domain(u32 compartment, u32 key)
{
	struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];

	if (compartment != BULKHEAD_CORE && !domain->key) {
		if (!is_for_modules(key))
			return -EINVAL;
		domain->key = key;
		domain->rights = bulkhead_rights_with(compartment, key);
	}
	domain->nr_modules++;
	return 0;
}

long bulkhead_release_key(u32 compartment)
{
	struct bulkhead_domain *domain;

	if (compartment >= bulkhead_root.policy.nr_compartments)
		return -EINVAL;
	domain = &bulkhead_root.domains[compartment];
	if (domain->nr_modules ||
	    (holders_of(domain->key) == 1 && bulkhead_mappings_with(domain->key)))
		return -EBUSY;
	domain->key = 0;
	return 0;
}

/* Takes back the key of a compartment that has no module left, if all its pages can be freed. */
void bulkhead_retire_key(u32 compartment)
{
	const struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];

	if (!domain->key || domain->nr_modules)
		return;
	if (holders_of(domain->key) == 1) {
		bulkhead_withdraw_stacks(domain->key);
		bulkhead_shrink_heap(domain->key);
		bulkhead_recall_pages(domain->key);
	}
	bulkhead_service(BULKHEAD_RELEASE_KEY, (void *)(unsigned long)compartment);
}

/* A key that only unloaded compartments have is on pages that no newcomer may get to write. */
static u32 crowding(u32 key)
{
	u32 i, loaded = 0;

	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		loaded += bulkhead_root.domains[i].key == key && bulkhead_root.domains[i].nr_modules;
	return !is_for_modules(key) || (!loaded && holders_of(key)) ? U32_MAX : loaded;
}

/* Of several, it is the policy's own choice. */
static u32 least_crowded(u32 compartment)
{
	u32 key, best = bulkhead_root.policy.compartments[compartment].key;

	for (key = BULKHEAD_FIRST_KEY; key < BULKHEAD_KEYS; key++)
		if (crowding(key) < crowding(best))
			best = key;
	return best;
}

/* Returns -ENOSPC if every key is a class's, or is held by what unloaded modules left behind. */
int bulkhead_choose_key(u32 compartment)
{
	u32 i, key;

	if (bulkhead_root.domains[compartment].key || compartment == BULKHEAD_CORE)
		return bulkhead_root.domains[compartment].key;
	if (crowding(least_crowded(compartment)))
		for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
			bulkhead_retire_key(i);
	key = least_crowded(compartment);
	if (crowding(key) == U32_MAX)
		return -ENOSPC;
	if (crowding(key))
		pr_notice("no key is free, so %s shares one; see `bulkheadctl status`\n",
			  bulkhead_compartment_name(compartment));
	return key;
}
