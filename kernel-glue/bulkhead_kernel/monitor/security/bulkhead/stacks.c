// SPDX-License-Identifier: GPL-2.0
/* Private stacks. A call may be atomic, so each compartment has some in reserve. */

#include <linux/mm.h>
#include <linux/vmalloc.h>

#include "frames.h"
#include "keys.h"
#include "stacks.h"
#include "tags.h"
#include "worker.h"

/* Enough for a deep chain of calls on one CPU, while every other enters as well. */
static u32 reserve(void)
{
	return 14 + nr_cpu_ids;
}

/* Fills a compartment's reserve. The caller holds bulkhead_mutex. */
int bulkhead_provide_stacks(u32 compartment)
{
	const struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];

	while (READ_ONCE(domain->nr_free_stacks) < reserve() + reserve() / 2) {
		void *memory = vzalloc(BULKHEAD_STACK_SIZE);
		struct bulkhead_stack stack = { (unsigned long)memory, compartment };

		if (!memory ||
		    bulkhead_retag_surely(memory, BULKHEAD_STACK_SIZE, BULKHEAD_TAG_OF(compartment)) ||
		    bulkhead_service(BULKHEAD_ADD_STACK, &stack)) {
			vfree(memory);
			return -ENOMEM;
		}
		bulkhead_note_mapping(memory, BULKHEAD_STACK_SIZE);
	}
	return 0;
}

/* Frees the stacks of a compartment that has no module left. The caller holds bulkhead_mutex. */
void bulkhead_withdraw_stacks(u32 compartment)
{
	long base;

	while ((base = bulkhead_service(BULKHEAD_REMOVE_STACK, (void *)(unsigned long)compartment)))
		vfree((void *)base);
}

static struct bulkhead_stack *pop(struct bulkhead_domain *domain)
{
	struct bulkhead_stack *stack = domain->free_stacks;

	if (stack) {
		domain->free_stacks = stack->next_free;
		domain->nr_free_stacks--;
	}
	return stack;
}

struct bulkhead_stack *bulkhead_take_stack(u32 compartment)
{
	struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];

	if (domain->nr_free_stacks <= reserve())
		bulkhead_wake_worker();
	return pop(domain);
}

void bulkhead_give_stack(struct bulkhead_stack *stack)
{
	struct bulkhead_domain *domain = &bulkhead_root.domains[stack->compartment];

	stack->next_free = domain->free_stacks;
	domain->free_stacks = stack;
	domain->nr_free_stacks++;
}

long bulkhead_add_stack(const struct bulkhead_stack *new)
{
	struct bulkhead_stacks *stacks = bulkhead_root.stacks;
	struct bulkhead_stack copy = *new, *record = stacks->unused;

	barrier_data(&copy);
	/* The monitor writes a stack's top, which must not be anyone else's memory. */
	if ((!record && stacks->count == BULKHEAD_MAX_STACKS) ||
	    copy.compartment >= bulkhead_root.policy.nr_compartments ||
	    !bulkhead_has_tag(copy.base, BULKHEAD_STACK_SIZE, BULKHEAD_TAG_OF(copy.compartment)))
		return -EINVAL;
	bulkhead_fix_tags(copy.base, BULKHEAD_STACK_SIZE, 1);
	if (record)
		stacks->unused = record->next_free;
	else
		record = &stacks->all[stacks->count++];
	*record = (struct bulkhead_stack){ copy.base, copy.compartment };
	bulkhead_give_stack(record);
	return 0;
}

/* Returns the base of a free stack that is the monitor's no more, or 0 if there is none. */
long bulkhead_remove_stack(u32 compartment)
{
	struct bulkhead_stacks *stacks = bulkhead_root.stacks;
	struct bulkhead_stack *stack = NULL;

	if (compartment < bulkhead_root.policy.nr_compartments)
		stack = pop(&bulkhead_root.domains[compartment]);
	if (!stack)
		return 0;
	bulkhead_fix_tags(stack->base, BULKHEAD_STACK_SIZE, -1);
	stack->next_free = stacks->unused;
	stacks->unused = stack;
	return xchg(&stack->base, 0);
}

const struct bulkhead_stack *bulkhead_stack_at(unsigned long address)
{
	const struct bulkhead_stacks *stacks = bulkhead_root.stacks;
	u32 i, count = READ_ONCE(bulkhead_root.active) ? READ_ONCE(stacks->count) : 0;

	for (i = 0; i < count; i++)
		if (stacks->all[i].base && address - stacks->all[i].base < BULKHEAD_STACK_SIZE)
			return &stacks->all[i];
	return NULL;
}
