/* SPDX-License-Identifier: GPL-2.0 */
/* The log of what the policy does not allow. */

#ifndef _BULKHEAD_LOG_H
#define _BULKHEAD_LOG_H

#include "monitor.h"

#define BULKHEAD_LOG_RECORDS	1024
#define BULKHEAD_NAME_SIZE	96

struct seq_file;

/* Absent strings are NULL. */
struct bulkhead_event {
	/* A constant: "write", "call", "return", "value" or "load". */
	const char *kind;
	u32 compartment;
	/* The instruction that did it. */
	unsigned long ip;
	/* What was written or called, and which part or value of it. */
	const char *object, *field;
	u64 offset, size;
	/* A constant that says which rule was broken. */
	const char *rule;
};

struct bulkhead_record {
	struct bulkhead_event event;
	char symbol[BULKHEAD_NAME_SIZE], object[BULKHEAD_NAME_SIZE], field[BULKHEAD_NAME_SIZE];
	bool denied;
	u64 count;
};

/* Records are only ever added, so readers need no lock. */
struct bulkhead_log {
	u32 length;
	u64 lost;
	struct bulkhead_record records[BULKHEAD_LOG_RECORDS];
};

bool bulkhead_deny(const struct bulkhead_event *event);
int bulkhead_show_log(struct seq_file *file, void *unused);

#endif /* _BULKHEAD_LOG_H */
