/* SPDX-License-Identifier: GPL-2.0 */
/* Loads a policy. */

#ifndef _BULKHEAD_LOAD_H
#define _BULKHEAD_LOAD_H

#include <linux/types.h>

#define BULKHEAD_MESSAGE_SIZE	160

int bulkhead_load(const char __user *blob, size_t size, bool enforce, char *message);

#endif /* _BULKHEAD_LOAD_H */
