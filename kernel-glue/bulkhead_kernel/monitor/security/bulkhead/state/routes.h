/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The switchboard: all that a gate trusts once it has changed rights. Only the monitor writes it,
 * and never for a call whose route is known.
 */

#ifndef _BULKHEAD_STATE_ROUTES_H
#define _BULKHEAD_STATE_ROUTES_H

#include <linux/types.h>
#include <asm/segment.h>

#include "state/layout.h"

/* No blob has room for more functions. */
#define BULKHEAD_NO_FUNCTION	0x1fffff
#define BULKHEAD_EDITION_BITS	9

/* What a call is for. An address is its low half, since all code lies in the top 2 GiB. */
struct bulkhead_errand {
	/* Where it goes on, or the site of an allocation. */
	s32 body;
	/* The function is one of that edition of the policy. */
	u32 function : 21, edition : BULKHEAD_EDITION_BITS, allocates : 1, has_checks : 1;
};

/* How one party's calls of one address go. */
struct bulkhead_route {
	s32 address;
	/* A party. NOBODY while the route is unused, and RETIRED for a grace period before. */
	u16 source;
	/* One of the WAY_ values, or @source for a call that leaves straight for the core. */
	u16 way;
	struct bulkhead_errand errand;
	/* What the core calls for @caller. */
	s32 callee;
	s32 quick;
	/* The party that may leave by this route, and the one that it enters, or NOBODY. */
	u16 caller, target;
	/* The policy's, or BULKHEAD_NONE. */
	u32 gate;
};

struct bulkhead_switchboard {
	/* Of each stack's owner, and for a slot without one RIGHTS_NONE and 0. */
	u32 rights[STACK_SLOTS];
	u16 owners[STACK_SLOTS];
	/* A hash table. The first is never used. */
	struct bulkhead_route routes[ROUTES];
	unsigned long gs_bases[VDSO_CPUNODE_MASK + 1];
} __aligned(PAGE_SIZE);

extern struct bulkhead_switchboard bulkhead_switchboard;

/* Returns the places that a route may have, for @probe from 0 on. gates/gate.S does the same. */
static inline struct bulkhead_route *bulkhead_probe(u32 party, unsigned long address, u32 probe)
{
	u32 index = ((u32)address + party) * ROUTE_HASH >> 16;

	return &bulkhead_switchboard.routes[(index / ROUTE_WORDS + probe) % ROUTES];
}

/* While interrupts are off, the route may be retired, but is not used for another. */
static inline const struct bulkhead_route *bulkhead_find_route(u32 party, unsigned long address)
{
	u32 probe;

	for (probe = 0; probe < 1 << ROUTE_PROBE_BITS; probe++) {
		const struct bulkhead_route *route = bulkhead_probe(party, address, probe);

		/* Pairs with the store in remember(). */
		if (smp_load_acquire(&route->source) == party && route->address == (long)address)
			return route;
	}
	return NULL;
}

#endif /* _BULKHEAD_STATE_ROUTES_H */
