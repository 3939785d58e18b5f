/* SPDX-License-Identifier: GPL-2.0 */
/* Drops old keys from every CPU's TLB. */

#ifndef _BULKHEAD_MEMORY_SHOOTDOWN_H
#define _BULKHEAD_MEMORY_SHOOTDOWN_H

#include <linux/types.h>

int bulkhead_prepare_shootdowns(void);
void bulkhead_shoot_down(unsigned long start, size_t size);

#endif /* _BULKHEAD_MEMORY_SHOOTDOWN_H */
