/* SPDX-License-Identifier: GPL-2.0 */
/* Loads a policy. */

#ifndef _BULKHEAD_SETUP_LOAD_H
#define _BULKHEAD_SETUP_LOAD_H

#include "setup/edition.h"

int bulkhead_enforce_all(void);
int bulkhead_load(const void *blob, size_t size, bool enforce, char *message);

#endif /* _BULKHEAD_SETUP_LOAD_H */
