/* SPDX-License-Identifier: GPL-2.0 */
/* Decides on calls and returns between compartments. */

#ifndef _BULKHEAD_GATES_H
#define _BULKHEAD_GATES_H

#include "monitor.h"

bool bulkhead_needs_no_gate(u32 source, unsigned long address);
void bulkhead_handle_call(struct bulkhead_cpu *cpu);
void bulkhead_handle_return(struct bulkhead_cpu *cpu);

#endif /* _BULKHEAD_GATES_H */
