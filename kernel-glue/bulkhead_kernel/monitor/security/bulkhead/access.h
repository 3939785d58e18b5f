/* SPDX-License-Identifier: GPL-2.0 */
/* Decides on a store by what lies at its address. */

#ifndef _BULKHEAD_ACCESS_H
#define _BULKHEAD_ACCESS_H

#include "monitor.h"

bool bulkhead_allow_write(u32 source, unsigned long ip, unsigned long address, size_t size);

#endif /* _BULKHEAD_ACCESS_H */
