// SPDX-License-Identifier: GPL-2.0
/* How often each gate has changed rights. Each CPU counts by route, in the core's memory. */

#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "gates/counts.h"
#include "gates/supply.h"

DEFINE_PER_CPU(u64 *, bulkhead_counts);
/* For each gate, the calls that no route counts. */
static atomic64_t *unrouted;

int bulkhead_begin_counts(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		per_cpu(bulkhead_counts, cpu) = vzalloc_node(ROUTES * sizeof(u64), cpu_to_node(cpu));
		if (!per_cpu(bulkhead_counts, cpu))
			return -ENOMEM;
	}
	unrouted = kvcalloc(bulkhead_root.policy.nr_gates, sizeof(*unrouted), GFP_KERNEL);
	return unrouted ? 0 : -ENOMEM;
}

/* For a policy that has failed to load. */
void bulkhead_end_counts(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		vfree(xchg(&per_cpu(bulkhead_counts, cpu), NULL));
	kvfree(xchg(&unrouted, NULL));
}

/* Counts for another policy from now on, with one zero for each gate. Returns the earlier ones. */
atomic64_t *bulkhead_swap_counts(atomic64_t *zeros)
{
	return xchg(&unrouted, zeros);
}

/* @index is negative for the CPU's own route. Interrupts are off. */
void bulkhead_count_call(const struct bulkhead_route *route, int index)
{
	if (route->gate == BULKHEAD_NONE)
		this_cpu_inc(bulkhead_supplies[route->source]->calls);
	else if (index < 0)
		atomic64_inc(&unrouted[route->gate]);
	else
		this_cpu_read(bulkhead_counts)[index / ROUTE_WORDS]++;
}

static u64 sum(u32 number)
{
	unsigned int cpu;
	u64 total = 0;

	for_each_possible_cpu(cpu)
		total += READ_ONCE(per_cpu(bulkhead_counts, cpu)[number]);
	return total;
}

/* Before such routes are used again. The caller holds bulkhead_mutex. */
void bulkhead_keep_retired_counts(void)
{
	const struct bulkhead_route *routes = bulkhead_switchboard.routes;
	unsigned int cpu, i;

	for (i = 0; i < ROUTES; i++) {
		if (routes[i].source != RETIRED)
			continue;
		if (routes[i].gate != BULKHEAD_NONE)
			atomic64_add(sum(i), &unrouted[routes[i].gate]);
		for_each_possible_cpu(cpu)
			per_cpu(bulkhead_counts, cpu)[i] = 0;
	}
}

/* Returns a count for each of the policy's gates, to be freed with kvfree(), or NULL. The same lock. */
u64 *bulkhead_count_gates(void)
{
	const struct bulkhead_route *routes = bulkhead_switchboard.routes;
	u64 *counts = kvmalloc_array(bulkhead_root.policy.nr_gates, sizeof(*counts), GFP_KERNEL);
	u32 i;

	if (!counts)
		return NULL;
	for (i = 0; i < bulkhead_root.policy.nr_gates; i++)
		counts[i] = atomic64_read(&unrouted[i]);
	for (i = 0; i < ROUTES; i++)
		/* Pairs with the store in remember(). */
		if (smp_load_acquire(&routes[i].source) != NOBODY && routes[i].gate != BULKHEAD_NONE)
			counts[routes[i].gate] += sum(i);
	return counts;
}
