/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for CPUs that come and go, and for what cannot go with a policy. */

#ifndef _LINUX_BULKHEAD_MACHINE_H
#define _LINUX_BULKHEAD_MACHINE_H

#include <linux/bulkhead.h>
#include <linux/bulkhead_text.h>

const char *bulkhead_why_unavailable(void);

/* Both say why if they refuse. The second is for a use that lasts, and so keeps any policy out. */
bool bulkhead_rules_out(const char *use);
bool bulkhead_may_begin(const char *use);

int bulkhead_restart_cpu(unsigned int cpu, void (*start)(void *unused));
void bulkhead_restart_if_asked(void);

#endif /* _LINUX_BULKHEAD_MACHINE_H */
