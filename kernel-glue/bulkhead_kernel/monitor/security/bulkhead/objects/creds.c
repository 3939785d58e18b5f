// SPDX-License-Identifier: GPL-2.0
/*
 * A module may change only credentials that it has prepared in a call that is still open, and may
 * act with others only until that call ends. So no process keeps what a module has made up.
 */

#include <linux/sched.h>

#include "objects/creds.h"

static bool is_within(const struct bulkhead_event *event, size_t start, size_t end)
{
	return event->offset >= start && event->offset + event->size <= end;
}

static bool is_cred(const char *name)
{
	return name && !strcmp(name, "struct cred");
}

/* For an access that the rows allow, and that @event describes. */
bool bulkhead_spares_creds(const struct bulkhead_instance *instance, struct bulkhead_event *event)
{
	const struct cred *cred = (void *)instance->start;
	const struct bulkhead_call *call;

	/* Whoever holds them writes these two. */
	if (event->compartment == BULKHEAD_CORE || !(is_cred(event->object) || is_cred(event->type)) ||
	    is_within(event, offsetof(struct cred, usage), offsetofend(struct cred, usage)) ||
	    is_within(event, offsetof(struct cred, non_rcu), offsetofend(struct cred, non_rcu)))
		return true;
	event->is_passing = true;
	bulkhead_for_each_call(call)
		if (call->has_creds && call->prepared == cred && cred != current_real_cred())
			return true;
	event->rule = "a module changes only credentials that it has prepared";
	return false;
}

void bulkhead_watch_creds(struct bulkhead_call *call)
{
	if (call->has_creds)
		return;
	call->overridden = current_cred() == current_real_cred() ? NULL : get_current_cred();
	call->prepared = NULL;
	call->has_creds = true;
}

/* The reference keeps their memory from becoming another's. */
void bulkhead_note_prepared(struct bulkhead_call *call, const struct cred *prepared)
{
	put_cred(xchg(&call->prepared, get_cred(prepared)));
}

static const struct cred *due(const struct bulkhead_call *call)
{
	return call->overridden ?: current_real_cred();
}

/* A kernel thread is root anyway, and those of nfsd keep a client's credentials between requests. */
bool bulkhead_has_other_creds(const struct bulkhead_call *call)
{
	return call->has_creds && current_cred() != due(call) && !(current->flags & PF_KTHREAD);
}

/* Which references the module has left is not known, so none of those is dropped. */
void bulkhead_settle_creds(struct bulkhead_call *call, bool restores)
{
	if (!call->has_creds)
		return;
	if (restores && bulkhead_has_other_creds(call))
		rcu_assign_pointer(current->cred, get_cred(due(call)));
	call->has_creds = false;
	put_cred(call->overridden);
	put_cred(call->prepared);
}
