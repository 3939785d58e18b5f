/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Bulkhead - The policy blob's records, and its parser
 *
 * Bulkhead's docs/monitor-tables.md gives the format and explains each column.
 * A string is an offset into &bulkhead_policy.strings. An index or a slice
 * refers to the table that its comment names, and "?" marks what may be absent.
 */

#ifndef _SECURITY_BULKHEAD_BLOB_H
#define _SECURITY_BULKHEAD_BLOB_H

#include <linux/types.h>

/* An absent number, index or string. */
#define BULKHEAD_NONE			0xffffffffU
/* The size or count of something that has no fixed end. */
#define BULKHEAD_UNBOUNDED		0xffffffffffffffffULL

#define BULKHEAD_MAX_BLOB		(64U << 20)
#define BULKHEAD_FINGERPRINT_SIZE	32

enum bulkhead_gate_kind {
	BULKHEAD_GATE_CALL,
	BULKHEAD_GATE_CALLBACK,
	BULKHEAD_GATE_INTERRUPT,
};

enum bulkhead_object_mode {
	BULKHEAD_MODE_PRIVATE,
	BULKHEAD_MODE_SHARE,
	BULKHEAD_MODE_TRANSFER,
	BULKHEAD_MODE_MEDIATE,
};

enum bulkhead_object_kind {
	BULKHEAD_KIND_TYPE,
	BULKHEAD_KIND_GLOBAL,
	BULKHEAD_KIND_LOCAL,
	BULKHEAD_KIND_ALLOCATION,
	BULKHEAD_KIND_BUFFER,
	BULKHEAD_KIND_UNKNOWN,
};

enum bulkhead_check_origin {
	BULKHEAD_ORIGIN_GUARD,
	BULKHEAD_ORIGIN_BOUND,
	BULKHEAD_ORIGIN_CALLER,
	BULKHEAD_ORIGIN_RULE,
};

/* What a function does with a pointer that it is given. */
enum bulkhead_use {
	BULKHEAD_USE_NONE,
	BULKHEAD_USE_CHANGES,
	BULKHEAD_USE_WRITES,
	BULKHEAD_USE_RELEASES,
	BULKHEAD_USE_FREES,
};

#define BULKHEAD_USE_BITS		4
/* It is added to a use of bytes that the next argument counts. */
#define BULKHEAD_USE_COUNTED		8
/* For the first of some uses: a key to the memory is not enough, as it is freed or has a length. */
#define BULKHEAD_NEEDS_MORE(uses)	((uses) % (1 << BULKHEAD_USE_BITS) >= BULKHEAD_USE_RELEASES)

enum bulkhead_right {
	BULKHEAD_RIGHT_STORE,
	BULKHEAD_RIGHT_HAND,
	BULKHEAD_RIGHT_FREE,
};

/* What the caller of a function gets if its module fails. */
enum bulkhead_answer_kind {
	BULKHEAD_ANSWER_ZERO,
	BULKHEAD_ANSWER_ERROR,
	BULKHEAD_ANSWER_INTERRUPT,
	BULKHEAD_ANSWER_SIGBUS,
	BULKHEAD_ANSWER_REQUEST,
	BULKHEAD_ANSWER_BIO,
	BULKHEAD_ANSWER_PACKET,
	BULKHEAD_ANSWER_POLL,
};

/* A run of records in another table. */
struct bulkhead_slice {
	u32 first, length;
};

struct bulkhead_compartment {
	u32 name;			/* string */
	u32 key;
	u32 home;			/* absent for the core */
	u32 binary;
	u32 confine_calls;
	u32 confine_writes;
	u32 confine_values;
	struct bulkhead_slice modules;	/* names */
};

struct bulkhead_residence {
	u32 space;
	u32 compartment;		/* compartments */
};

struct bulkhead_class {
	u32 name;			/* string */
	u32 key;
	struct bulkhead_slice members;	/* members */
};

struct bulkhead_function {
	u32 compartment;		/* compartments */
	u32 name;			/* string */
	u32 file;			/* string? */
	struct bulkhead_slice aliases;	/* names */
	struct bulkhead_slice checks;	/* checks */
	u32 uses;			/* an enum bulkhead_use for each argument */
};

struct bulkhead_gate {
	u32 id;				/* absent if the callee keeps the caller's rights */
	u32 source;			/* compartments */
	u32 target;			/* compartments */
	u32 function;			/* functions */
	u32 kind;			/* enum bulkhead_gate_kind */
};

struct bulkhead_check {
	u32 value;			/* string */
	u32 source;			/* compartments? */
	u32 argument;			/* absent for the return value */
	u32 offset;			/* absent unless the value is in memory */
	u32 width;
	u32 is_signed;
	u32 big_endian;
	u32 origin;			/* enum bulkhead_check_origin */
	u32 error;
	struct bulkhead_slice ranges;	/* ranges */
};

struct bulkhead_object {
	u64 size;			/* may be unbounded */
	u32 name;			/* string */
	u32 file;			/* string? */
	u32 kind;			/* enum bulkhead_object_kind */
	u32 mode;			/* enum bulkhead_object_mode */
	u32 owner;			/* compartments */
	u32 sharing_class;		/* classes? */
	u32 is_protected;
	struct bulkhead_slice members;	/* members */
	struct bulkhead_slice writes;	/* writes */
	struct bulkhead_slice pairs;	/* pairs */
	struct bulkhead_slice parts;	/* parts */
	u32 reserved;
};

struct bulkhead_write {
	u64 offset;
	u64 size;			/* may be unbounded */
	u64 first_bit;
	u64 bit_width;
	u32 compartment;		/* compartments */
	u32 field;			/* string? */
	u32 via;			/* string? */
	u32 percpu;
	u32 right;			/* enum bulkhead_right */
	u32 reserved;
};

struct bulkhead_pair {
	u32 source;			/* compartments */
	u32 target;			/* compartments */
	struct bulkhead_slice ranges;	/* ranges */
};

/* Parts may form cycles: whoever follows them must limit the depth. */
struct bulkhead_part {
	u64 offset;
	u64 count;			/* may be unbounded */
	u32 object;			/* objects */
	u32 reserved;
};

struct bulkhead_site {
	u32 function;			/* string */
	u32 line;
	u32 compartment;		/* compartments */
	u32 object;			/* objects */
	u32 mode;			/* enum bulkhead_object_mode */
};

struct bulkhead_pointer {
	u64 offset;
	u32 object;			/* string */
	u32 file;			/* string? */
	u32 field;			/* string? */
	struct bulkhead_slice writers;	/* members */
	struct bulkhead_slice callers;	/* members */
	struct bulkhead_slice targets;	/* targets */
	u32 is_cores;			/* it holds only where a module's key reaches the pointer */
};

struct bulkhead_range {
	u64 low;
	u64 high;
};

struct bulkhead_failure {
	u32 function;			/* functions */
	u32 answer;			/* enum bulkhead_answer_kind */
	u32 fenced;
};

struct bulkhead_pointee {
	u32 function;			/* functions */
	u32 argument;
	u32 length_bytes;
	u32 is_limit;
	struct bulkhead_slice structs;	/* names */
};

/*
 * A blob that has passed every check. All pointers lead into the blob, which
 * the caller owns, and must keep unchanged for as long as it uses them.
 */
struct bulkhead_policy {
	const u8 *fingerprint;
	const struct bulkhead_compartment *compartments;
	const struct bulkhead_residence *spaces;
	const struct bulkhead_class *classes;
	const struct bulkhead_function *functions;
	const struct bulkhead_gate *gates;
	const struct bulkhead_check *checks;
	const struct bulkhead_object *objects;
	const struct bulkhead_write *writes;
	const struct bulkhead_pair *pairs;
	const struct bulkhead_part *parts;
	const struct bulkhead_site *sites;
	const struct bulkhead_pointer *pointers;
	const u32 *targets;		/* functions */
	const struct bulkhead_range *ranges;
	const u32 *members;		/* compartments */
	const u32 *names;		/* string */
	const struct bulkhead_failure *failures;
	const struct bulkhead_pointee *pointees;
	/* Sorted, with no repeats: two offsets compare as their strings do. */
	const char *strings;
	u32 nr_compartments;
	u32 nr_spaces;
	u32 nr_classes;
	u32 nr_functions;
	u32 nr_gates;
	u32 nr_checks;
	u32 nr_objects;
	u32 nr_writes;
	u32 nr_pairs;
	u32 nr_parts;
	u32 nr_sites;
	u32 nr_pointers;
	u32 nr_targets;
	u32 nr_ranges;
	u32 nr_members;
	u32 nr_names;
	u32 nr_failures;
	u32 nr_pointees;
	u32 nr_strings;			/* in bytes */
	u32 core;			/* the core's index in compartments */
};

const char *bulkhead_parse_blob(const void *data, size_t size, struct bulkhead_policy *policy);

#endif /* _SECURITY_BULKHEAD_BLOB_H */
