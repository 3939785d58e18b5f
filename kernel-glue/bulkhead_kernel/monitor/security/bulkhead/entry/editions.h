/* SPDX-License-Identifier: GPL-2.0 */
/* Puts one policy in the place of another. */

#ifndef _BULKHEAD_ENTRY_EDITIONS_H
#define _BULKHEAD_ENTRY_EDITIONS_H

#include "state/edition.h"

/* For the monitor, with both of its locks held. All other CPUs stand still. */
long bulkhead_adopt_edition(struct bulkhead_edition *new);

#endif /* _BULKHEAD_ENTRY_EDITIONS_H */
