/* SPDX-License-Identifier: GPL-2.0 */
/* Which compartment has which key, and so which rights. */

#ifndef _BULKHEAD_MEMORY_DOMAINS_H
#define _BULKHEAD_MEMORY_DOMAINS_H

#include "state/root.h"

u32 bulkhead_rights_with(u32 compartment, u32 key);

/* For the monitor, with the tables' lock held. */
long bulkhead_open_domain(u32 compartment);

#endif /* _BULKHEAD_MEMORY_DOMAINS_H */
