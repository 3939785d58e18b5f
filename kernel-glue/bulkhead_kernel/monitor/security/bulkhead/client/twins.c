// SPDX-License-Identifier: GPL-2.0
/* What a quick twin needs. It runs with a module's rights, and nothing rests on it. */

#include "client/twins.h"
#include "state/keys.h"

bool bulkhead_is_writable(unsigned long address)
{
	return bulkhead_may_write(this_cpu_read(bulkhead_running), address);
}

/* @count is what the preemption count's word held. Its flag for a reschedule stays as it is now. */
void bulkhead_restore_count(unsigned long count)
{
	__preempt_count_add((count & ~PREEMPT_NEED_RESCHED) - preempt_count());
}
