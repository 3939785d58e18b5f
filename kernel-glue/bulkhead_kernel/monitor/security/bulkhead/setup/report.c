// SPDX-License-Identifier: GPL-2.0
/* Prints the log, and the counters as the profile that `analyze --crossings` reads. */

#include <linux/kallsyms.h>
#include <linux/seq_file.h>
#include <linux/slab.h>

#include "gates/counts.h"
#include "gates/supply.h"
#include "setup/report.h"
#include "state/lookup.h"
#include "state/stats.h"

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

void bulkhead_show_record(struct seq_file *file, const struct bulkhead_record *record)
{
	seq_putc(file, '{');
	show_string(file, "kind", record->event.kind);
	show_string(file, "compartment", bulkhead_compartment_name(record->event.compartment));
	show_string(file, "symbol", record->symbol);
	show_string(file, "object", record->object);
	show_string(file, "field", record->field);
	show_string(file, "owner", record->event.owner ?: "");
	show_string(file, "type", record->type);
	show_string(file, "function", record->function);
	show_string(file, "rule", record->event.rule);
	seq_printf(file, "\"offset\": %llu, \"size\": %llu, ", record->event.offset, record->event.size);
	seq_printf(file, "\"denied\": %s, \"count\": %llu}\n", record->denied ? "true" : "false",
		   READ_ONCE(record->count));
}

int bulkhead_show_log(struct seq_file *file, void *unused)
{
	const struct bulkhead_log *log;
	u32 i, length;

	mutex_lock(&bulkhead_mutex);
	log = bulkhead_root.log;
	/* Pairs with the store in append(). */
	length = bulkhead_root.active ? smp_load_acquire(&log->length) : 0;
	for (i = 0; i < length; i++)
		bulkhead_show_record(file, &log->records[i]);
	if (length && READ_ONCE(log->lost))
		seq_printf(file, "{\"kind\": \"lost\", \"count\": %llu}\n", READ_ONCE(log->lost));
	mutex_unlock(&bulkhead_mutex);
	return 0;
}
BULKHEAD_CALLBACK(bulkhead_show_log);

static void begin_line(struct seq_file *file, const char *kind, const char *key, u32 compartment)
{
	seq_putc(file, '{');
	show_string(file, "kind", kind);
	show_string(file, key, bulkhead_compartment_name(compartment));
}

static void show_compartment(struct seq_file *file, u32 compartment, u64 calls)
{
	const struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];
	u64 interrupts = 0, checked = 0;
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		const struct bulkhead_supply *supply =
			per_cpu_ptr(bulkhead_supplies[bulkhead_party_of(compartment)], cpu);

		calls += supply->calls;
		interrupts += supply->interrupts;
		checked += supply->checked;
	}
	begin_line(file, "compartment", "compartment", compartment);
	seq_printf(file, "\"key\": %u, \"calls\": %llu, \"interrupts\": %llu, ", domain->key, calls,
		   interrupts);
	seq_printf(file, "\"faults\": %lld, \"mediated\": %lld, \"transferred\": %lld, ",
		   atomic64_read(&domain->counters[BULKHEAD_FAULTS]),
		   atomic64_read(&domain->counters[BULKHEAD_MEDIATED]),
		   atomic64_read(&domain->counters[BULKHEAD_TRANSFERRED]));
	seq_printf(file, "\"checked\": %llu, \"denied\": %lld, \"switches\": %lld}\n", checked,
		   atomic64_read(&domain->counters[BULKHEAD_DENIED]),
		   atomic64_read(&domain->counters[BULKHEAD_SWITCHES]));
}

/* Gates are sorted by source. */
static void show_compartments(struct seq_file *file, const u64 *counts)
{
	const struct bulkhead_policy *policy = &bulkhead_root.policy;
	u32 i, gate = 0;
	u64 calls;

	for (i = 0; i < policy->nr_compartments; i++) {
		for (calls = 0; gate < policy->nr_gates && policy->gates[gate].source == i; gate++)
			calls += counts[gate];
		if (bulkhead_root.domains[i].rights && bulkhead_supplies[bulkhead_party_of(i)])
			show_compartment(file, i, calls);
	}
}

static void show_count(struct seq_file *file, const char *kind, const struct bulkhead_gate *gate,
		       const char *function, u64 count)
{
	if (!count)
		return;
	begin_line(file, kind, "source", gate->source);
	show_string(file, "target", bulkhead_compartment_name(gate->target));
	if (function)
		show_string(file, "function", function);
	seq_printf(file, "\"count\": %llu}\n", count);
}

/* Gates are sorted by source, and then by function, and so by target. */
static void show_gates(struct seq_file *file, const u64 *counts)
{
	const struct bulkhead_policy *policy = &bulkhead_root.policy;
	u64 crossings = 0;
	u32 i;

	for (i = 0; i < policy->nr_gates; i++) {
		const struct bulkhead_gate *gate = &policy->gates[i];
		u64 count = counts[i];

		show_count(file, "call", gate,
			   bulkhead_string(policy->functions[gate->function].name), count);
		crossings += count;
		if (i + 1 < policy->nr_gates && gate[1].source == gate->source &&
		    gate[1].target == gate->target)
			continue;
		show_count(file, "crossing", gate, NULL, crossings);
		crossings = 0;
	}
}

static void show_faults(struct seq_file *file, const struct bulkhead_faults *record)
{
	char symbol[KSYM_SYMBOL_LEN];

	/* Pairs with the store in bulkhead_count_fault(). */
	if (!smp_load_acquire(&record->hash) || !record->object[0])
		return;
	sprint_symbol(symbol, READ_ONCE(record->ip));
	begin_line(file, "fault", "compartment", record->compartment);
	show_string(file, "object", record->object);
	show_string(file, "symbol", symbol);
	seq_printf(file, "\"count\": %lld}\n", atomic64_read(&record->count));
}

int bulkhead_show_stats(struct seq_file *file, void *unused)
{
	u64 *counts;
	u32 i;

	if (!READ_ONCE(bulkhead_root.active))
		return 0;
	mutex_lock(&bulkhead_mutex);
	counts = bulkhead_count_gates();
	if (counts) {
		show_compartments(file, counts);
		show_gates(file, counts);
		for (i = 0; i < BULKHEAD_FAULT_RECORDS; i++)
			show_faults(file, &bulkhead_root.faults[i]);
	}
	mutex_unlock(&bulkhead_mutex);
	kvfree(counts);
	return counts ? 0 : -ENOMEM;
}
BULKHEAD_CALLBACK(bulkhead_show_stats);
