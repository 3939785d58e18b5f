/* SPDX-License-Identifier: GPL-2.0 */
/* The core's side of changing code. */

#ifndef _BULKHEAD_CLIENT_PATCHING_H
#define _BULKHEAD_CLIENT_PATCHING_H

#include <linux/types.h>

bool bulkhead_branch_is_clean(const u8 *opcode, const void *target);

#endif /* _BULKHEAD_CLIENT_PATCHING_H */
