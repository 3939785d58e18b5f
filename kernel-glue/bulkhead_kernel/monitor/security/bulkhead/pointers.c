// SPDX-License-Identifier: GPL-2.0
/*
 * Checks a function pointer against the targets of the member that it was loaded from. That covers
 * pointers to tables of operations too: a forged table can hold only what a true one may.
 */

#include <linux/kallsyms.h>
#include <linux/uaccess.h>

#include "calls.h"
#include "log.h"
#include "module.h"
#include "pointers.h"

struct refusal {
	u32 row;
	unsigned long target, ip;
};

static bool may_hold(const struct bulkhead_pointer_label *label, u32 function)
{
	const struct bulkhead_pointer *row;

	bulkhead_for_each(row, pointers, label->rows)
		if (row->offset == label->offset &&
		    bulkhead_run_has(bulkhead_root.policy.targets, row->targets, function))
			return true;
	return false;
}

static noinline bool is_callback(unsigned long target)
{
	const unsigned long *known;

	for (known = __start_bulkhead_callbacks; known < __stop_bulkhead_callbacks; known++)
		if (*known == target)
			return true;
	return false;
}

static bool is_target(const struct bulkhead_pointer_label *label, unsigned long target)
{
	const struct bulkhead_module *module = bulkhead_module_at(target);
	const struct bulkhead_entry *entry;
	u32 probes = 0;

	/* It runs as a part of the core, which only `audit` allows. */
	if (module && module->compartment == BULKHEAD_CORE)
		return true;
	while ((entry = bulkhead_next_entry(bulkhead_entries_of(module), target, &probes))) {
		/* Behind its stub, a module's function would run with its caller's rights. */
		if (module && entry->body == target)
			return false;
		/* Which members a module without IR fills in is not known. Its gates still hold. */
		if (module && bulkhead_root.policy.compartments[module->compartment].binary)
			return true;
		if (may_hold(label, entry->function))
			return true;
	}
	return is_callback(target);
}

static long refused(void)
{
	return -EPERM;
}

static noinline void *refuse(const struct bulkhead_pointer_label *label, void *target,
			     unsigned long ip)
{
	struct refusal refusal = { label->rows.first, (unsigned long)target, ip };

	if (!in_nmi() && !bulkhead_is_monitor())
		bulkhead_service(BULKHEAD_REFUSE_POINTER, &refusal);
	return READ_ONCE(bulkhead_root.enforcing) ? (void *)refused : target;
}

/* Runs with its caller's rights. Returns what the caller is to call. */
void *bulkhead_check_pointer(const struct bulkhead_pointer_label *label, void *target)
{
	unsigned long flags;
	bool allowed;

	/* A module that is being unloaded stays until a grace period has passed. */
	raw_local_irq_save(flags);
	allowed = !target || is_target(label, (unsigned long)target);
	raw_local_irq_restore(flags);
	return allowed ? target : refuse(label, target, _RET_IP_);
}
EXPORT_SYMBOL(bulkhead_check_pointer);

long bulkhead_refuse_pointer(u32 source, const void *argument)
{
	char name[KSYM_SYMBOL_LEN];
	const struct bulkhead_pointer *row;
	struct bulkhead_event event = {
		.kind = "pointer",
		.compartment = source,
		.function = name,
		.size = sizeof(void *),
		.rule = "the pointer holds none of its targets",
	};
	struct refusal refusal;

	if (copy_from_kernel_nofault(&refusal, argument, sizeof(refusal)) ||
	    refusal.row >= bulkhead_root.policy.nr_pointers)
		return -EINVAL;
	row = &bulkhead_root.policy.pointers[refusal.row];
	bulkhead_name_function(name, refusal.target);
	event.ip = refusal.ip;
	event.object = bulkhead_string(row->object);
	event.field = bulkhead_string(row->field);
	event.offset = row->offset;
	return bulkhead_deny(&event) ? -EPERM : 0;
}

/* Turns on the checks that the policy has a row for. Structs in several files may share a name. */
void bulkhead_guard_pointers(const struct bulkhead_labels *labels, u32 compartment)
{
	const struct bulkhead_pointer *row;
	size_t i;

	for (i = 0; i < labels->nr_pointers; i++) {
		struct bulkhead_pointer_label *label = &labels->pointers[i];
		struct bulkhead_slice run = bulkhead_find_pointers(label->object);
		u32 first = BULKHEAD_NONE, end = 0;

		bulkhead_for_each(row, pointers, run)
			if (row->offset == label->offset &&
			    bulkhead_is_among(row->callers, compartment)) {
				end = row - bulkhead_root.policy.pointers + 1;
				first = min(first, end - 1);
			}
		if (!end)
			continue;
		label->rows.first = first;
		/* The code that the compiler adds tests this. */
		smp_store_release(&label->rows.length, end - first);
	}
}
