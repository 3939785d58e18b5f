/* SPDX-License-Identifier: GPL-2.0 */
/* The compiler calls these from a quick twin. */

#ifndef _BULKHEAD_CLIENT_TWINS_H
#define _BULKHEAD_CLIENT_TWINS_H

#include <linux/types.h>

bool bulkhead_is_writable(unsigned long address);
void bulkhead_restore_count(unsigned long count);

#endif /* _BULKHEAD_CLIENT_TWINS_H */
