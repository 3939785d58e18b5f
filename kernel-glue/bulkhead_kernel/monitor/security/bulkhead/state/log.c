// SPDX-License-Identifier: GPL-2.0
/* The log of what the policy does not allow. A repeat only counts, so a flood hides nothing. */

#include <linux/kallsyms.h>
#include <linux/uaccess.h>

#include "state/calls.h"
#include "state/log.h"
#include "state/modules.h"
#include "state/places.h"
#include "state/stats.h"

/* @name has room for KSYM_SYMBOL_LEN bytes. */
void bulkhead_name_function(char *name, unsigned long address)
{
	sprint_symbol_no_offset(name, address);
	name[strcspn(name, " ")] = '\0';
	/* The compiler has renamed a module's function, and put a stub in its place. */
	if (strstr(name, BULKHEAD_BODY_SUFFIX))
		*strstr(name, BULKHEAD_BODY_SUFFIX) = '\0';
}

/* @name has room for BULKHEAD_NAME_SIZE bytes. */
void bulkhead_name_object(char *name, const struct bulkhead_event *event)
{
	strscpy(name, event->is_site ? "allocation in " : "", BULKHEAD_NAME_SIZE);
	strlcat(name, event->object ?: "", BULKHEAD_NAME_SIZE);
}

static bool is_denied(const struct bulkhead_event *event)
{
	/* What the core does to a module is that module's matter too. */
	u32 concerned = event->compartment == BULKHEAD_CORE ? bulkhead_from_party(event->party) :
							      event->compartment;

	return event->is_final || (bulkhead_root.enforcing && event->is_grave) ||
	       bulkhead_is_enforced(concerned);
}

static bool repeats(const struct bulkhead_record *record, const struct bulkhead_event *event,
		    const char *object)
{
	return record->event.ip == event->ip && record->event.rule == event->rule &&
	       record->event.compartment == event->compartment &&
	       record->denied == is_denied(event) && !strcmp(record->object, object) &&
	       !strncmp(record->function, event->function ?: "", BULKHEAD_NAME_SIZE - 1) &&
	       !strncmp(record->field, event->field ?: "", BULKHEAD_NAME_SIZE - 1) &&
	       event->offset <= size_add(record->event.offset, record->event.size) &&
	       record->event.offset <= size_add(event->offset, event->size);
}

/* One instruction may write many bytes, as a loop does. Those that touch are one record. */
static bool widen(struct bulkhead_record *record, const struct bulkhead_event *event)
{
	struct bulkhead_event *known = &record->event;
	u64 end = max(size_add(known->offset, known->size), size_add(event->offset, event->size));
	u64 start = min(known->offset, event->offset);
	bool is_wider = end - start != known->size;

	known->offset = start;
	known->size = end - start;
	record->count++;
	record->revision += is_wider;
	return is_wider;
}

static void append(struct bulkhead_log *log, const struct bulkhead_event *event)
{
	struct bulkhead_record *record = &log->records[log->length];
	char symbol[KSYM_SYMBOL_LEN] = "";

	/* A module's names go away with it, so all are copied. */
	if (event->ip)
		sprint_symbol(symbol, event->ip);
	strscpy(record->symbol, symbol, sizeof(record->symbol));
	bulkhead_name_object(record->object, event);
	strscpy(record->field, event->field ?: "", sizeof(record->field));
	strscpy(record->type, event->type ?: "", sizeof(record->type));
	strscpy(record->function, event->function ?: "", sizeof(record->function));
	record->event = *event;
	record->denied = is_denied(event);
	record->count = 1;
	/* Pairs with the load in bulkhead_show_log(). */
	smp_store_release(&log->length, log->length + 1);
}

/* Logs an event, and returns whether it must be refused. Only the monitor may call it. */
bool bulkhead_deny(const struct bulkhead_event *event)
{
	struct bulkhead_log *log = bulkhead_root.log;
	char object[BULKHEAD_NAME_SIZE];
	bool is_news = true;
	u32 i = 0;

	bulkhead_name_object(object, event);
	bulkhead_count(event->compartment, BULKHEAD_DENIED);
	arch_spin_lock(&bulkhead_root.lock);
	while (i < log->length && !repeats(&log->records[i], event, object))
		i++;
	if (i < log->length)
		is_news = widen(&log->records[i], event);
	else if (i < BULKHEAD_LOG_RECORDS)
		append(log, event);
	else
		is_news = is_power_of_2(++log->lost);
	arch_spin_unlock(&bulkhead_root.lock);
	if (is_news)
		irq_work_queue(&bulkhead_herald);
	return is_denied(event);
}

/* Returns the caller of the hook that asked the monitor for a service, or 0. */
unsigned long bulkhead_asking_ip(void)
{
	const struct bulkhead_cpu *cpu = bulkhead_cpu(smp_processor_id());
	struct bulkhead_place place = { 0, cpu->sp + UNWIND_PUSHED, cpu->bp };

	return bulkhead_take_return(&place) && bulkhead_step_up(&place) ? place.ip : 0;
}

static bool deny_asker(const char *kind, const char *object, const char *rule, bool is_final)
{
	struct bulkhead_event event = {
		.kind = kind,
		.compartment = bulkhead_asker(),
		.ip = bulkhead_asking_ip(),
		.object = object,
		.rule = rule,
		.is_final = is_final,
		.is_grave = true,
	};

	return bulkhead_deny(&event);
}

/* As bulkhead_deny(), for whoever asked for a service. */
bool bulkhead_refuse(const char *kind, const char *object, const char *rule)
{
	return deny_asker(kind, object, rule, false);
}

/* The same, for what `audit` cannot let through. */
void bulkhead_refuse_always(const char *kind, const char *object, const char *rule)
{
	deny_asker(kind, object, rule, true);
}
