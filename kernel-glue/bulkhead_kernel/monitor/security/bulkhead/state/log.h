/* SPDX-License-Identifier: GPL-2.0 */
/* The log of what the policy does not allow. */

#ifndef _BULKHEAD_STATE_LOG_H
#define _BULKHEAD_STATE_LOG_H

#include "state/root.h"

#define BULKHEAD_LOG_RECORDS	1024
#define BULKHEAD_NAME_SIZE	96

#define BULKHEAD_OVERRUN	"the store runs past the object"

/* Absent strings are NULL. */
struct bulkhead_event {
	/* A constant. docs/monitor.md lists them. */
	const char *kind;
	u32 compartment;
	/* The instruction that did it. */
	unsigned long ip;
	/* What was written or called, and which part or value of it. */
	const char *object, *field;
	/* The policy has no object for it, so @object is the function that allocated it. */
	bool is_site;
	/* The struct of a variable or a local; the function that was given it, or pointed to. */
	const char *type, *function;
	/* The name of the compartment that declared or allocated it, or that was called. */
	const char *owner;
	u64 offset, size;
	/* The bytes of a store before and after it, where they are known. */
	const u8 *before, *after;
	/* A constant that says which rule was broken. */
	const char *rule;
	/* It cannot go ahead, even in `audit`. */
	bool is_final;
	/* It is against the monitor itself, and so goes ahead only if all is in `audit`. */
	bool is_grave;
	/* It is allowed now, and may not be later at the same address and label. */
	bool is_passing;
	/* But it is while this word, on the same stack, stays as it is. */
	const unsigned long *witness;
	/* The party whose memory or function it is, where that is known. */
	u32 party;
};

struct bulkhead_record {
	struct bulkhead_event event;
	char symbol[BULKHEAD_NAME_SIZE], object[BULKHEAD_NAME_SIZE], field[BULKHEAD_NAME_SIZE];
	char type[BULKHEAD_NAME_SIZE], function[BULKHEAD_NAME_SIZE];
	bool denied;
	/* Rises each time that it gets wider. */
	u32 revision;
	u64 count;
};

/* Records are only ever added, so readers need no lock. */
struct bulkhead_log {
	u32 length;
	u64 lost;
	struct bulkhead_record records[BULKHEAD_LOG_RECORDS];
};

void bulkhead_name_function(char *name, unsigned long address);
void bulkhead_name_object(char *name, const struct bulkhead_event *event);

bool bulkhead_deny(const struct bulkhead_event *event);
unsigned long bulkhead_asking_ip(void);
bool __must_check bulkhead_refuse(const char *kind, const char *object, const char *rule);
void bulkhead_refuse_always(const char *kind, const char *object, const char *rule);

#endif /* _BULKHEAD_STATE_LOG_H */
