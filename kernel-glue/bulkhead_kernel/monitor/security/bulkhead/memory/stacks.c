// SPDX-License-Identifier: GPL-2.0
/* Which stack is whose. The core maps them, keeps the free ones, and chooses one for each call. */

#include "memory/stacks.h"
#include "memory/tags.h"
#include "state/calls.h"

static long tag_stack(u16 slot, u32 tag)
{
	return bulkhead_serve_tagging(&(struct bulkhead_tagging){
		bulkhead_base_of(slot), THREAD_SIZE, tag, tag
	});
}

/* After -ENOMEM, it can go on with more spare pages. */
long bulkhead_add_stack(u16 slot, u32 compartment)
{
	u32 tag = BULKHEAD_TAG_OF(compartment);
	long error;

	if (!slot || bulkhead_switchboard.owners[slot] ||
	    compartment >= bulkhead_root.policy.nr_compartments || compartment == BULKHEAD_CORE)
		return -EINVAL;
	error = tag_stack(slot, tag);
	if (error || !bulkhead_has_tag(bulkhead_base_of(slot), THREAD_SIZE, tag))
		return error ?: -EINVAL;
	bulkhead_fix_tags(bulkhead_base_of(slot), THREAD_SIZE, 1);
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
	if (!bulkhead_switchboard.owners[slot])
		return -EINVAL;
	*bulkhead_head_of(slot) = (struct bulkhead_head){ STACK_FREE };
	return 0;
}

long bulkhead_remove_stack(u16 slot)
{
	if (!bulkhead_switchboard.owners[slot])
		return -EINVAL;
	WRITE_ONCE(bulkhead_switchboard.owners[slot], 0);
	WRITE_ONCE(bulkhead_switchboard.rights[slot], RIGHTS_NONE);
	bulkhead_fix_tags(bulkhead_base_of(slot), THREAD_SIZE, -1);
	return tag_stack(slot, BULKHEAD_KEY_CORE);
}
