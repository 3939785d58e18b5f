// SPDX-License-Identifier: GPL-2.0
/*
 * Checks a function pointer against the targets of the member that it was loaded from. That covers
 * pointers to tables of operations too: a forged table can hold only what a true one may.
 *
 * Each call remembers the first four targets that passed, and compares with the first in line.
 */

#include <linux/kallsyms.h>
#include <linux/uaccess.h>

#include "entry/pointers.h"
#include "memory/code.h"
#include "objects/labels.h"
#include "state/calls.h"
#include "state/keys.h"
#include "state/log.h"
#include "state/modules.h"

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

static bool is_target(const struct bulkhead_pointer_label *label, const struct bulkhead_module *module,
		      unsigned long target)
{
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

bool bulkhead_is_target(const struct bulkhead_pointer_label *label, unsigned long target)
{
	const struct bulkhead_module *module = bulkhead_module_at(target);

	return is_target(label, module, bulkhead_known_as(module, target));
}

static bool is_held_anywhere(u32 function)
{
	const struct bulkhead_pointer *row;

	bulkhead_for_each(row, pointers, ((struct bulkhead_slice){ 0, bulkhead_root.policy.nr_pointers }))
		if (!row->is_cores && bulkhead_run_has(bulkhead_root.policy.targets, row->targets, function))
			return true;
	return false;
}

static bool is_taken_static(unsigned long target)
{
	const struct bulkhead_file_record *record;

	for (record = __start_bulkhead_files; record < __stop_bulkhead_files; record++)
		if (record->function == target)
			return true;
	return false;
}

/* A module's entry, what some other pointer that crosses may hold, or a callback of the core's. */
static bool is_any_target(const struct bulkhead_module *module, unsigned long target)
{
	const struct bulkhead_entry *entry;
	u32 probes = 0;

	if (module && module->compartment == BULKHEAD_CORE)
		return true;
	while ((entry = bulkhead_next_entry(bulkhead_entries_of(module), target, &probes))) {
		if (module)
			return entry->body != target;
		if (is_held_anywhere(entry->function))
			return true;
	}
	return is_callback(target) || is_taken_static(target);
}

/* A module without IR may store, in the memory that has its @tag, what it imports from the core. */
static bool is_imported(u32 tag, unsigned long target)
{
	u32 probes = 0, owner = tag - BULKHEAD_KEYS;
	const struct bulkhead_entry *entry;

	if (tag < BULKHEAD_KEYS || !bulkhead_root.policy.compartments[owner].binary)
		return false;
	while ((entry = bulkhead_next_entry(bulkhead_entries_of(NULL), target, &probes)))
		if (bulkhead_find_gate(owner, entry->function))
			return true;
	return false;
}

/*
 * For a pointer that only the core should write, in memory that modules can write and that has @tag.
 * Where the code names no member, there is no row.
 */
bool bulkhead_may_provide(const struct bulkhead_pointer_label *label, u32 tag, unsigned long target)
{
	const struct bulkhead_module *module = bulkhead_module_at(target);

	target = bulkhead_known_as(module, target);
	return (label->rows.first != BULKHEAD_NONE ? is_target(label, module, target) : is_any_target(module, target)) ||
	       is_imported(tag, target);
}

long bulkhead_refuse_pointer(u32 source, const void *argument)
{
	char name[KSYM_SYMBOL_LEN];
	const struct bulkhead_module *module;
	const struct bulkhead_pointer *row;
	struct bulkhead_event event = {
		.kind = "pointer",
		.compartment = source,
		.function = name,
		.size = sizeof(void *),
		.rule = "a module can write the pointer, and it has no row",
	};
	struct bulkhead_refusal refusal;

	if (copy_from_kernel_nofault(&refusal, argument, sizeof(refusal)))
		return -EINVAL;
	bulkhead_name_function(name, refusal.target);
	module = bulkhead_module_at(refusal.target);
	event.party = module ? bulkhead_party_of(module->compartment) : 0;
	event.ip = refusal.ip;
	if (refusal.row < bulkhead_root.policy.nr_pointers) {
		row = &bulkhead_root.policy.pointers[refusal.row];
		event.object = bulkhead_string(row->object);
		event.field = bulkhead_string(row->field);
		event.offset = row->offset;
		event.rule = "the pointer holds none of its targets";
	}
	return bulkhead_deny(&event) ? -EPERM : 0;
}

static bool is_label(const struct bulkhead_pointer_label *label)
{
	const struct bulkhead_module *module = bulkhead_module_at((unsigned long)label);
	struct bulkhead_labels labels = module ? module->labels : bulkhead_core_labels();
	size_t offset = (unsigned long)label - (unsigned long)labels.pointers;

	return offset < labels.nr_pointers * sizeof(*label) && !(offset % sizeof(*label));
}

/* The lock orders this before the unlinking of the target's module, or after. */
void bulkhead_remember_pointer(struct bulkhead_pointer_label *label, unsigned long target)
{
	unsigned int i = 0;

	arch_spin_lock(&bulkhead_root.lock);
	if (is_label(label) && bulkhead_is_lasting(target) && bulkhead_is_target(label, target)) {
		bulkhead_require_core_memory((unsigned long)label, sizeof(*label));
		while (i < ARRAY_SIZE(label->known) && label->known[i] && label->known[i] != target)
			i++;
		if (i < ARRAY_SIZE(label->known))
			WRITE_ONCE(label->known[i], target);
	}
	arch_spin_unlock(&bulkhead_root.lock);
}
