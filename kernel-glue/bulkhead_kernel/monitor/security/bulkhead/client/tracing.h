/* SPDX-License-Identifier: GPL-2.0 */
/* The calls that ftrace patches in the core. */

#ifndef _BULKHEAD_CLIENT_TRACING_H
#define _BULKHEAD_CLIENT_TRACING_H

#include <linux/types.h>

/* Sorted. Linux frees its own list after booting. */
extern const unsigned long *bulkhead_traced;
extern size_t bulkhead_nr_traced;

/* From the linker script. */
extern unsigned long __start_mcount_loc[], __stop_mcount_loc[];

#endif /* _BULKHEAD_CLIENT_TRACING_H */
