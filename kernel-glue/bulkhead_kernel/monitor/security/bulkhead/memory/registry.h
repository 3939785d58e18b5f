/* SPDX-License-Identifier: GPL-2.0 */
/* The monitor's list of loaded modules. */

#ifndef _BULKHEAD_MEMORY_REGISTRY_H
#define _BULKHEAD_MEMORY_REGISTRY_H

#include "state/modules.h"

/* For the monitor, with both of its locks held. */
long bulkhead_link_module(struct bulkhead_module *module);
long bulkhead_unlink_module(struct bulkhead_module *module);
long bulkhead_bury_module(const struct bulkhead_module *asked);

#endif /* _BULKHEAD_MEMORY_REGISTRY_H */
