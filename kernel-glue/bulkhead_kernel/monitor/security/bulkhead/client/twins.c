// SPDX-License-Identifier: GPL-2.0
/*
 * What the quick twins need. It runs with a module's rights, and nothing rests on it.
 *
 * A twin keeps the paths with at most one store and no call, and takes the gate if it lacks the key
 * for that store. A failed cmpxchg is no effect. Holding off preemption or interrupts is taken
 * back, but letting them in is an effect. After its store, a twin may still call the scheduler or
 * __local_bh_enable_ip(), as any module may, with any values that no rule forbids.
 */

#include <linux/spinlock.h>

#include "client/twins.h"
#include "gates/gates.h"
#include "state/keys.h"
#include "state/labels.h"

bool bulkhead_is_writable(unsigned long address)
{
	return bulkhead_may_write(this_cpu_read(bulkhead_running), address);
}

/* @count is what the preemption count's word held. Its flag for a reschedule stays as it is now. */
void bulkhead_restore_count(unsigned long count)
{
	__preempt_count_add((count & ~PREEMPT_NEED_RESCHED) - preempt_count());
}

#if !defined(CONFIG_INLINE_READ_LOCK) && !defined(CONFIG_DEBUG_SPINLOCK)
/* Linux's reader adds itself before it knows of a writer, so the compiler finds no twin for it. */
static void read_lock_quickly(rwlock_t *lock)
{
	int counts = bulkhead_is_writable((unsigned long)lock) ? atomic_read(&lock->raw_lock.cnts) :
								 _QW_LOCKED;

	preempt_disable();
	if (!(counts & _QW_WMASK) &&
	    atomic_try_cmpxchg_acquire(&lock->raw_lock.cnts, &counts, counts + _QR_BIAS))
		return;
	preempt_enable_no_resched();
	bulkhead_call_surely(lock, _raw_read_lock);
}
BULKHEAD_TWIN(_raw_read_lock, .quick = (unsigned long)read_lock_quickly);
#endif
