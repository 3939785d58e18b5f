// SPDX-License-Identifier: GPL-2.0
/* Private stacks. A call may be atomic, so each key has some in reserve, which a worker tops up. */

#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/vmalloc.h>
#include <linux/workqueue.h>

#include "keys.h"
#include "stacks.h"

/* Enough for every CPU to enter one module again from a softirq and from an interrupt. */
static u32 reserve(void)
{
	return 8 + 4 * num_possible_cpus();
}

/* Fills a key's reserve. The caller holds bulkhead_mutex. */
int bulkhead_provide_stacks(u32 key)
{
	while (READ_ONCE(bulkhead_root.stacks->nr_free[key]) < reserve() + reserve() / 2) {
		void *memory = vzalloc(BULKHEAD_STACK_SIZE);
		struct bulkhead_stack stack = { (unsigned long)memory, key };

		if (!memory)
			return -ENOMEM;
		bulkhead_retag(memory, BULKHEAD_STACK_SIZE, key);
		if (bulkhead_service(BULKHEAD_ADD_STACK, &stack)) {
			vfree(memory);
			return -ENOMEM;
		}
	}
	return 0;
}

/* Frees the stacks of a key that no module has any more. The caller holds bulkhead_mutex. */
void bulkhead_withdraw_stacks(u32 key)
{
	long base;

	while ((base = bulkhead_service(BULKHEAD_REMOVE_STACK, (void *)(unsigned long)key)))
		vfree((void *)base);
}

static void top_up(struct work_struct *work)
{
	u32 i;

	mutex_lock(&bulkhead_mutex);
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		if (bulkhead_root.domains[i].key && bulkhead_root.domains[i].nr_modules)
			bulkhead_provide_stacks(bulkhead_root.domains[i].key);
	mutex_unlock(&bulkhead_mutex);
}
BULKHEAD_CALLBACK(top_up);

static DECLARE_WORK(top_up_work, top_up);

static void wake_worker(struct irq_work *work)
{
	queue_work(system_highpri_wq, &top_up_work);
}
BULKHEAD_CALLBACK(wake_worker);

static DEFINE_IRQ_WORK(running_low, wake_worker);

struct bulkhead_stack *bulkhead_take_stack(u32 key)
{
	struct bulkhead_stacks *stacks = bulkhead_root.stacks;
	struct bulkhead_stack *stack = stacks->free[key];

	if (stack) {
		stacks->free[key] = stack->next_free;
		stacks->nr_free[key]--;
	}
	if (stacks->nr_free[key] < reserve())
		irq_work_queue(&running_low);
	return stack;
}

void bulkhead_give_stack(struct bulkhead_stack *stack)
{
	struct bulkhead_stacks *stacks = bulkhead_root.stacks;

	stack->next_free = stacks->free[stack->key];
	stacks->free[stack->key] = stack;
	stacks->nr_free[stack->key]++;
}

long bulkhead_add_stack(const struct bulkhead_stack *new)
{
	struct bulkhead_stacks *stacks = bulkhead_root.stacks;
	struct bulkhead_stack copy = *new, *record = stacks->unused;
	unsigned long offset;

	if ((!record && stacks->count == BULKHEAD_MAX_STACKS) || copy.key < BULKHEAD_FIRST_KEY ||
	    !PAGE_ALIGNED(copy.base))
		return -EINVAL;
	/* The monitor writes a stack's top, which must not be anyone else's memory. */
	for (offset = 0; offset < BULKHEAD_STACK_SIZE; offset += PAGE_SIZE)
		if (bulkhead_key_at(copy.base + offset) != (long)copy.key)
			return -EINVAL;
	if (record)
		stacks->unused = record->next_free;
	else
		record = &stacks->all[stacks->count++];
	*record = copy;
	bulkhead_give_stack(record);
	return 0;
}

/* Returns the base of a free stack that is the monitor's no more, or 0 if there is none. */
long bulkhead_remove_stack(u32 key)
{
	struct bulkhead_stacks *stacks = bulkhead_root.stacks;
	struct bulkhead_stack *stack = key < BULKHEAD_KEYS ? stacks->free[key] : NULL;

	if (!stack)
		return 0;
	stacks->free[key] = stack->next_free;
	stacks->nr_free[key]--;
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
