// SPDX-License-Identifier: GPL-2.0
/*
 * The modules' free stacks. Each call into a module takes one, and gives it back. A CPU keeps the few
 * that it has needed, and a depot the rest. When both are empty the call makes one, whatever its
 * context, since a call that failed could be a timer or a release that nobody makes again.
 *
 * If memory is short, that takes from Linux's emergency pool, and last from the depot's reserve. Only
 * a task that sleeps in a module keeps a stack. So each one on its way to user mode then waits for
 * memory, until there are stacks again.
 *
 * A module starts with four stacks, and each CPU keeps up to seven. What a burst has left is freed
 * after five seconds.
 */

#include <linux/bulkhead_tasks.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <asm/tsc.h>

#include "gates/arena.h"
#include "gates/supply.h"

/* A depot hands these out last. */
#define RESERVE		4
/* What it is filled to after a shortage, and trimmed to. */
#define PLENTY		8
/* With more than this, the worker comes to trim it. */
#define EXCESS		64
#define PATIENCE_MS	10000

#define GFP_ORDINARY	(__GFP_NOWARN | __GFP_NOMEMALLOC)
#define GFP_EMERGENCY	(__GFP_NOWARN | __GFP_HIGH | __GFP_MEMALLOC)

struct depot {
	u32 count;
	u16 first;
	/* A call has had to go beyond ordinary memory. */
	bool is_short;
};

struct bulkhead_supply __percpu **bulkhead_supplies;
bool bulkhead_lacks_stacks __read_mostly;

/* By party, and the chains through their slots. */
static struct depot *depots;
static u16 next_slots[STACK_SLOTS];
static DEFINE_RAW_SPINLOCK(depots_lock);

/* Returns 0 if the depot has no more than @kept. */
static u32 withdraw(u32 party, u32 kept)
{
	struct depot *depot = &depots[party];
	unsigned long flags;
	u32 stack = 0;

	raw_spin_lock_irqsave(&depots_lock, flags);
	if (depot->count > kept) {
		stack = party << 16 | depot->first;
		depot->first = next_slots[depot->first];
		depot->count--;
	}
	raw_spin_unlock_irqrestore(&depots_lock, flags);
	return stack;
}

static void deposit(u32 stack)
{
	struct depot *depot = &depots[stack >> 16];
	unsigned long flags;

	raw_spin_lock_irqsave(&depots_lock, flags);
	next_slots[(u16)stack] = depot->first;
	depot->first = stack;
	if (++depot->count == EXCESS)
		irq_work_queue(&bulkhead_alarm);
	raw_spin_unlock_irqrestore(&depots_lock, flags);
}

static noinline u32 take_in_shortage(u32 party)
{
	u64 deadline = rdtsc() + (u64)PATIENCE_MS * tsc_khz;
	u32 stack;

	WRITE_ONCE(depots[party].is_short, true);
	/* Pairs with the exchange in the worker. */
	smp_store_release(&bulkhead_lacks_stacks, true);
	irq_work_queue(&bulkhead_alarm);
	do {
		stack = bulkhead_make_stack(party, GFP_EMERGENCY) ?: withdraw(party, 0);
		if (stack)
			return stack;
		cpu_relax();
	} while (rdtsc() < deadline);
	panic("bulkhead: no memory for a stack, not even in the emergency pool");
}

u32 bulkhead_take_stack(u32 party)
{
	struct bulkhead_supply *supply = this_cpu_ptr(bulkhead_supplies[party]);

	if (supply->count)
		return supply->stacks[--supply->count];
	return withdraw(party, RESERVE) ?: bulkhead_make_stack(party, GFP_ORDINARY) ?:
	       take_in_shortage(party);
}

asmlinkage void bulkhead_give_stack(u32 stack)
{
	struct bulkhead_supply *supply = this_cpu_ptr(bulkhead_supplies[stack >> 16]);

	if (supply->count < SUPPLY_SIZE)
		supply->stacks[supply->count++] = stack;
	else
		deposit(stack);
}

int bulkhead_begin_supplies(void)
{
	u32 parties = bulkhead_root.policy.nr_compartments + 1;

	bulkhead_supplies = kvcalloc(parties, sizeof(*bulkhead_supplies), GFP_KERNEL);
	depots = kvcalloc(parties, sizeof(*depots), GFP_KERNEL);
	if (!bulkhead_supplies || !depots)
		return -ENOMEM;
	bulkhead_supplies[0] = alloc_percpu(struct bulkhead_supply);
	return bulkhead_supplies[0] ? bulkhead_prepare_arena() : -ENOMEM;
}

/* For a policy that has failed to load. */
void bulkhead_end_supplies(void)
{
	if (bulkhead_supplies)
		free_percpu(bulkhead_supplies[0]);
	kvfree(xchg(&bulkhead_supplies, NULL));
	kvfree(xchg(&depots, NULL));
}

int bulkhead_provide_stacks(u32 party)
{
	struct depot *depot = &depots[party];
	u32 stack, wanted = xchg(&depot->is_short, false) ? PLENTY : RESERVE;

	if (!bulkhead_supplies[party])
		bulkhead_supplies[party] = alloc_percpu(struct bulkhead_supply);
	while (bulkhead_supplies[party] && READ_ONCE(depot->count) < wanted) {
		stack = bulkhead_make_stack(party, GFP_KERNEL);
		if (!stack)
			return -ENOMEM;
		deposit(stack);
	}
	return bulkhead_supplies[party] ? 0 : -ENOMEM;
}

static void give_back(void *party)
{
	struct bulkhead_supply *supply = this_cpu_ptr(bulkhead_supplies[(long)party]);

	while (supply->count)
		deposit(supply->stacks[--supply->count]);
}
BULKHEAD_CALLBACK(give_back);

/* Frees what a burst has left, and all of a compartment that has no module. */
void bulkhead_trim_stacks(u32 party)
{
	bool is_loaded = bulkhead_root.domains[bulkhead_from_party(party)].nr_modules;
	u32 stack;

	if (!is_loaded && bulkhead_supplies[party])
		on_each_cpu(give_back, (void *)(long)party, true);
	while ((stack = withdraw(party, is_loaded ? PLENTY : 0))) {
		bulkhead_free_stack(stack);
		cond_resched();
	}
}
