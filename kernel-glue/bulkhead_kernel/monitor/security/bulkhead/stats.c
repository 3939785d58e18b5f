// SPDX-License-Identifier: GPL-2.0
/* Counts calls and faults, and prints them as the profile that `analyze --crossings` reads. */

#include <linux/jhash.h>
#include <linux/kallsyms.h>
#include <linux/seq_file.h>

#include "policy.h"
#include "stats.h"

/* How far from its place a record may lie. Faults that find no room count only in the total. */
#define MAX_PROBES	32

void bulkhead_count_fault(const struct bulkhead_event *event)
{
	char name[BULKHEAD_NAME_SIZE];
	u32 hash, i;

	bulkhead_name_object(name, event);
	hash = jhash(name, strlen(name), event->compartment) ?: 1;
	for (i = 0; i < MAX_PROBES; i++) {
		struct bulkhead_faults *record =
			&bulkhead_root.faults[(hash + i) % BULKHEAD_FAULT_RECORDS];

		if (!READ_ONCE(record->hash)) {
			arch_spin_lock(&bulkhead_root.lock);
			if (!record->hash) {
				record->compartment = event->compartment;
				strscpy(record->object, name, sizeof(record->object));
				/* Pairs with the load in show_faults(). */
				smp_store_release(&record->hash, hash);
			}
			arch_spin_unlock(&bulkhead_root.lock);
		}
		if (record->hash == hash) {
			WRITE_ONCE(record->ip, event->ip);
			atomic64_inc(&record->count);
			return;
		}
	}
}

static void begin_line(struct seq_file *file, const char *kind, const char *key, u32 compartment)
{
	seq_putc(file, '{');
	bulkhead_show_string(file, "kind", kind);
	bulkhead_show_string(file, key, bulkhead_compartment_name(compartment));
}

static void show_compartment(struct seq_file *file, u32 compartment)
{
	static const char *const names[BULKHEAD_COUNTERS] = {
		"calls", "interrupts", "faults", "mediated", "transferred", "checked", "denied",
		"switches",
	};
	const struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];
	u32 i;

	begin_line(file, "compartment", "compartment", compartment);
	seq_printf(file, "\"key\": %u", domain->key);
	for (i = 0; i < BULKHEAD_COUNTERS; i++)
		seq_printf(file, ", \"%s\": %lld", names[i], atomic64_read(&domain->counters[i]));
	seq_puts(file, "}\n");
}

static void show_count(struct seq_file *file, const char *kind, const struct bulkhead_gate *gate,
		       const char *function, u64 count)
{
	if (!count)
		return;
	begin_line(file, kind, "source", gate->source);
	bulkhead_show_string(file, "target", bulkhead_compartment_name(gate->target));
	if (function)
		bulkhead_show_string(file, "function", function);
	seq_printf(file, "\"count\": %llu}\n", count);
}

/* Gates are sorted by source, and then by function, and so by target. */
static void show_gates(struct seq_file *file)
{
	const struct bulkhead_policy *policy = &bulkhead_root.policy;
	u64 crossings = 0;
	u32 i;

	for (i = 0; i < policy->nr_gates; i++) {
		const struct bulkhead_gate *gate = &policy->gates[i];
		u64 count = atomic64_read(&bulkhead_root.gate_counts[i]);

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
	bulkhead_show_string(file, "object", record->object);
	bulkhead_show_string(file, "symbol", symbol);
	seq_printf(file, "\"count\": %lld}\n", atomic64_read(&record->count));
}

int bulkhead_show_stats(struct seq_file *file, void *unused)
{
	u32 i;

	if (!READ_ONCE(bulkhead_root.active))
		return 0;
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		if (i == BULKHEAD_CORE || bulkhead_root.domains[i].rights)
			show_compartment(file, i);
	show_gates(file);
	for (i = 0; i < BULKHEAD_FAULT_RECORDS; i++)
		show_faults(file, &bulkhead_root.faults[i]);
	return 0;
}
BULKHEAD_CALLBACK(bulkhead_show_stats);
