/* SPDX-License-Identifier: GPL-2.0 */
/* What a module may do with credentials. */

#ifndef _BULKHEAD_OBJECTS_CREDS_H
#define _BULKHEAD_OBJECTS_CREDS_H

#include <linux/cred.h>

#include "state/calls.h"
#include "state/labels.h"
#include "state/log.h"

static inline bool bulkhead_prepares_creds(long function)
{
	return function == (long)prepare_creds || function == (long)prepare_kernel_cred;
}

static inline bool bulkhead_is_about_creds(long function)
{
	return bulkhead_prepares_creds(function) || function == (long)override_creds ||
	       function == (long)revert_creds;
}

bool bulkhead_spares_creds(const struct bulkhead_instance *instance, struct bulkhead_event *event);

/* For the core, before and after a module's call of one of those functions. */
void bulkhead_watch_creds(struct bulkhead_call *call);
void bulkhead_note_prepared(struct bulkhead_call *call, const struct cred *prepared);
/* When the call into the module ends. */
bool bulkhead_has_other_creds(const struct bulkhead_call *call);
void bulkhead_settle_creds(struct bulkhead_call *call, bool restores);

#endif /* _BULKHEAD_OBJECTS_CREDS_H */
