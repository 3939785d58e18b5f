// SPDX-License-Identifier: GPL-2.0
/* The log of what the policy does not allow. A repeat only counts, so a flood hides nothing. */

#include <linux/kallsyms.h>
#include <linux/seq_file.h>

#include "log.h"
#include "policy.h"

static bool repeats(const struct bulkhead_record *record, const struct bulkhead_event *event)
{
	return record->event.ip == event->ip && record->event.rule == event->rule &&
	       record->event.compartment == event->compartment &&
	       record->denied == bulkhead_root.enforcing &&
	       !strncmp(record->object, event->object ?: "", BULKHEAD_NAME_SIZE - 1);
}

static void append(struct bulkhead_log *log, const struct bulkhead_event *event)
{
	struct bulkhead_record *record = &log->records[log->length];
	char symbol[KSYM_SYMBOL_LEN] = "";

	/* A module's names go away with it, so all are copied. */
	if (event->ip)
		sprint_symbol(symbol, event->ip);
	strscpy(record->symbol, symbol, sizeof(record->symbol));
	strscpy(record->object, event->object ?: "", sizeof(record->object));
	strscpy(record->field, event->field ?: "", sizeof(record->field));
	record->event = *event;
	record->denied = bulkhead_root.enforcing;
	record->count = 1;
	/* Pairs with the load in bulkhead_show_log(). */
	smp_store_release(&log->length, log->length + 1);
}

/* Logs an event, and returns whether it must be refused. Only the monitor may call it. */
bool bulkhead_deny(const struct bulkhead_event *event)
{
	struct bulkhead_log *log = bulkhead_root.log;
	u32 i = 0;

	bulkhead_count(event->compartment, BULKHEAD_DENIED);
	arch_spin_lock(&bulkhead_root.lock);
	while (i < log->length && !repeats(&log->records[i], event))
		i++;
	if (i < log->length)
		log->records[i].count++;
	else if (i < BULKHEAD_LOG_RECORDS)
		append(log, event);
	else
		log->lost++;
	arch_spin_unlock(&bulkhead_root.lock);
	return bulkhead_root.enforcing;
}

static void show_string(struct seq_file *file, const char *key, const unsigned char *text)
{
	seq_printf(file, "\"%s\": %s", key, *text ? "\"" : "null, ");
	if (!*text)
		return;
	for (; *text; text++)
		if (*text < ' ' || *text > '~' || *text == '"' || *text == '\\')
			seq_printf(file, "\\u%04x", *text);
		else
			seq_putc(file, *text);
	seq_puts(file, "\", ");
}

int bulkhead_show_log(struct seq_file *file, void *unused)
{
	const struct bulkhead_log *log = bulkhead_root.log;
	/* Pairs with the store in append(). */
	u32 i, length = READ_ONCE(bulkhead_root.active) ? smp_load_acquire(&log->length) : 0;

	for (i = 0; i < length; i++) {
		const struct bulkhead_record *record = &log->records[i];

		seq_putc(file, '{');
		show_string(file, "kind", record->event.kind);
		show_string(file, "compartment",
			    bulkhead_compartment_name(record->event.compartment));
		show_string(file, "symbol", record->symbol);
		show_string(file, "object", record->object);
		show_string(file, "field", record->field);
		show_string(file, "rule", record->event.rule);
		seq_printf(file, "\"offset\": %llu, \"size\": %llu, ", record->event.offset,
			   record->event.size);
		seq_printf(file, "\"denied\": %s, \"count\": %llu}\n",
			   record->denied ? "true" : "false", READ_ONCE(record->count));
	}
	if (length && READ_ONCE(log->lost))
		seq_printf(file, "{\"kind\": \"lost\", \"count\": %llu}\n", READ_ONCE(log->lost));
	return 0;
}
