/* SPDX-License-Identifier: GPL-2.0 */
/* Replaces the policy that is in force. */

#ifndef _BULKHEAD_SETUP_REPLACE_H
#define _BULKHEAD_SETUP_REPLACE_H

#include <linux/types.h>

/* The caller holds bulkhead_mutex. */
int bulkhead_replace(const void *blob, size_t size, char *message);

#endif /* _BULKHEAD_SETUP_REPLACE_H */
