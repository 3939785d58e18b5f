/* SPDX-License-Identifier: GPL-2.0 */
/* Interrupts and exceptions in a module, which are calls to the core that it did not ask for. */

#ifndef _BULKHEAD_INTERRUPTS_H
#define _BULKHEAD_INTERRUPTS_H

#include "monitor.h"

void bulkhead_handle_interrupt(struct bulkhead_cpu *cpu);
void bulkhead_accept_fixup(const struct bulkhead_call *call);

#endif /* _BULKHEAD_INTERRUPTS_H */
