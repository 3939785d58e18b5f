/* SPDX-License-Identifier: GPL-2.0 */
/* What `bulkhead=` on the command line asks for. */

#ifndef _BULKHEAD_SETUP_BOOT_H
#define _BULKHEAD_SETUP_BOOT_H

#include <linux/types.h>

bool bulkhead_awaits_policy(void);

#endif /* _BULKHEAD_SETUP_BOOT_H */
