/* SPDX-License-Identifier: GPL-2.0 */
/* What the callers of a module that has failed get. */

#ifndef _BULKHEAD_GATES_FENCE_H
#define _BULKHEAD_GATES_FENCE_H

#include "gates/gates.h"
#include "state/modules.h"

const struct bulkhead_failure *bulkhead_failure_of(struct bulkhead_errand errand);
long bulkhead_answer_for(struct bulkhead_errand errand, u32 source, const unsigned long *arguments,
			 bool has_begun);
bool bulkhead_is_failure(struct bulkhead_errand errand, long result);
bool bulkhead_fence_holds(const struct bulkhead_module *module, const struct bulkhead_route *route);
long bulkhead_turn_away(const struct bulkhead_request *request, const struct bulkhead_route *route);

static inline bool bulkhead_is_shut_out(const struct bulkhead_route *route)
{
	const struct bulkhead_module *module = bulkhead_module_at(route->errand.body);

	return module && READ_ONCE(module->fence) && bulkhead_fence_holds(module, route);
}

#endif /* _BULKHEAD_GATES_FENCE_H */
