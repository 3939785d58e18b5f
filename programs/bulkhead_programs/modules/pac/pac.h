/* SPDX-License-Identifier: GPL-2.0 */

#ifndef _BULKHEAD_PAC_H
#define _BULKHEAD_PAC_H

#include <linux/siphash.h>

#include "interface.h"

struct keys {
	siphash_key_t a, b;
};

struct keys own_keys(void);
bool perform(const struct keys *keys, unsigned int operation, u64 *pointer, u64 modifier);

int start_service(void);

#endif
