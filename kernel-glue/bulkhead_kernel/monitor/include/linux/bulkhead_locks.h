/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Lets the functions that release a lock have quick twins in a preemptible kernel. Linux ties this
 * call to the stack pointer, which the compiler pass takes for a write. Only frame pointers need
 * that, and the monitor's kernel has none.
 */

#ifndef _LINUX_BULKHEAD_LOCKS_H
#define _LINUX_BULKHEAD_LOCKS_H

#include <linux/preempt.h>

#undef __preempt_schedule
#ifdef CONFIG_PREEMPT_DYNAMIC
#define __preempt_schedule()	({ asm volatile("call " STATIC_CALL_TRAMP_STR(preempt_schedule)); })
#else
#define __preempt_schedule()	({ asm volatile("call preempt_schedule_thunk"); })
#endif

#endif /* _LINUX_BULKHEAD_LOCKS_H */
