/* SPDX-License-Identifier: GPL-2.0 */
/* The cases of the core's locking functions that need no change of rights. */

#ifndef _BULKHEAD_QUICK_H
#define _BULKHEAD_QUICK_H

#include "entries.h"

bulkhead_quick_t *bulkhead_find_quick(const char *name);

#endif /* _BULKHEAD_QUICK_H */
