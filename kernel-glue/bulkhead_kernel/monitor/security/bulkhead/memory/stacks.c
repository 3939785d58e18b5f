// SPDX-License-Identifier: GPL-2.0
/* Which stack is whose. The core maps them, keeps the free ones, and chooses one for each call. */

#include "memory/stacks.h"
#include "memory/tags.h"
#include "state/calls.h"

static long tag_part(u16 slot, unsigned int part, u32 tag)
{
	return bulkhead_serve_tagging(&(struct bulkhead_tagging){
		bulkhead_slot_part(slot, part), THREAD_SIZE, tag, tag
	});
}

static void fix_parts(u16 slot, int step)
{
	unsigned int part;

	for (part = 0; part < BULKHEAD_SLOT_PARTS; part++)
		bulkhead_fix_tags(bulkhead_slot_part(slot, part), THREAD_SIZE, step);
}

/* After -ENOMEM, it can go on with more spare pages. */
long bulkhead_add_stack(u16 slot, u32 compartment)
{
	const u32 tags[] = { BULKHEAD_TAG_OF(compartment), BULKHEAD_KEY_MONITOR };
	unsigned int part;
	long error;

	if (!slot || bulkhead_switchboard.owners[slot] ||
	    compartment >= bulkhead_root.policy.nr_compartments || compartment == BULKHEAD_CORE)
		return -EINVAL;
	for (part = 0; part < BULKHEAD_SLOT_PARTS; part++) {
		error = tag_part(slot, part, tags[part]);
		if (error || !bulkhead_has_tag(bulkhead_slot_part(slot, part), THREAD_SIZE, tags[part]))
			return error ?: -EINVAL;
	}
	fix_parts(slot, 1);
	*bulkhead_head_of(slot) = (struct bulkhead_head){ STACK_FREE };
	/* The core has written the page, and a gate believes the head once the slot has rights. */
	smp_wmb();
	WRITE_ONCE(bulkhead_switchboard.rights[slot], bulkhead_rights(compartment));
	WRITE_ONCE(bulkhead_switchboard.owners[slot], bulkhead_party_of(compartment));
	return 0;
}

/* The call on it will never return. */
long bulkhead_reset_stack(u16 slot)
{
	unsigned long *word = (void *)bulkhead_base_of(slot);

	if (!bulkhead_switchboard.owners[slot])
		return -EINVAL;
	/* They would stop a later call's copies. The locals stay, since a list may still lead to one. */
	for (; word < (unsigned long *)bulkhead_head_of(slot); word++)
		if (bulkhead_is_tripwire(word))
			*word = 0;
	*bulkhead_head_of(slot) = (struct bulkhead_head){ STACK_FREE };
	return 0;
}

long bulkhead_remove_stack(u16 slot)
{
	unsigned int part;
	long error = 0;

	if (!bulkhead_switchboard.owners[slot])
		return -EINVAL;
	WRITE_ONCE(bulkhead_switchboard.owners[slot], 0);
	WRITE_ONCE(bulkhead_switchboard.rights[slot], RIGHTS_NONE);
	fix_parts(slot, -1);
	for (part = 0; part < BULKHEAD_SLOT_PARTS; part++)
		error = tag_part(slot, part, BULKHEAD_KEY_CORE) ?: error;
	return error;
}
