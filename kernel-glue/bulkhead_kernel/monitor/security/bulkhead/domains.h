/* SPDX-License-Identifier: GPL-2.0 */
/* Which compartment has which key, and so which rights. */

#ifndef _BULKHEAD_DOMAINS_H
#define _BULKHEAD_DOMAINS_H

#include "monitor.h"

u32 bulkhead_rights_with(u32 compartment, u32 key);

/* For the core, with bulkhead_mutex held. */
int bulkhead_prepare_domain(u32 compartment);
void bulkhead_empty_domain(u32 compartment);

/* For the monitor, with the tables' lock held. */
long bulkhead_open_domain(u32 compartment);

#endif /* _BULKHEAD_DOMAINS_H */
