/* SPDX-License-Identifier: GPL-2.0 */
/* Privileged instructions that have been replaced by breakpoints. */

#ifndef _BULKHEAD_CLIENT_TRAPS_H
#define _BULKHEAD_CLIENT_TRAPS_H

#include <linux/types.h>

struct module;

int bulkhead_plan_trap(const u8 *instruction, const struct module *owner);
void bulkhead_set_traps(const struct module *owner);
void bulkhead_forget_traps(const struct module *owner);

#endif /* _BULKHEAD_CLIENT_TRAPS_H */
