/* SPDX-License-Identifier: GPL-2.0 */
/* Which function an open call is of. The policy may have been replaced since it began. */

#ifndef _BULKHEAD_OBJECTS_ERRANDS_H
#define _BULKHEAD_OBJECTS_ERRANDS_H

#include "state/root.h"

u32 bulkhead_find_function_anew(struct bulkhead_errand errand);

/* Returns BULKHEAD_NO_FUNCTION if the policy does not name it. Preemption is off. */
static __always_inline u32 bulkhead_function_of(struct bulkhead_errand errand)
{
	return likely(errand.edition == bulkhead_root.edition_number) ?
		       errand.function : bulkhead_find_function_anew(errand);
}

#endif /* _BULKHEAD_OBJECTS_ERRANDS_H */
