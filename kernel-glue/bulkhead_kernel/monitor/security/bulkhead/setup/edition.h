/* SPDX-License-Identifier: GPL-2.0 */
/* Checks a blob, and derives what the monitor looks up in it. */

#ifndef _BULKHEAD_SETUP_EDITION_H
#define _BULKHEAD_SETUP_EDITION_H

#include "state/edition.h"

#define BULKHEAD_MESSAGE_SIZE	256

/* These put the reason into @message, and return the error. */
__printf(3, 4) int bulkhead_explain(char *message, int error, const char *format, ...);
struct bulkhead_edition *bulkhead_make_edition(const void *blob, size_t size, char *message);

void bulkhead_add_records(const struct bulkhead_policy *policy, const struct bulkhead_module *module,
			  struct bulkhead_entries *entries);

#endif /* _BULKHEAD_SETUP_EDITION_H */
