// SPDX-License-Identifier: GPL-2.0
/* Loaded modules: checks what each registers against the policy, and gives it its key. */

#define pr_fmt(format) "bulkhead: " format

#include <linux/bulkhead_text.h>
#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/moduleloader.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "client/frames.h"
#include "client/heap.h"
#include "client/locals.h"
#include "client/pointers.h"
#include "client/retag.h"
#include "client/shelves.h"
#include "client/traps.h"
#include "entry/services.h"
#include "gates/counts.h"
#include "gates/supply.h"
#include "gates/worker.h"
#include "objects/contents.h"
#include "setup/binary.h"
#include "setup/boot.h"
#include "setup/edition.h"
#include "setup/module.h"
#include "setup/strays.h"
#include "setup/stubs.h"
#include "state/keys.h"
#include "state/log.h"
#include "state/modules.h"

/* A module that loaded before any policy. Guarded by bulkhead_mutex. */
struct earlier_module {
	struct list_head node;
	const struct module *module;
};

static LIST_HEAD(earlier_modules);

const char *bulkhead_earlier_module(void)
{
	struct earlier_module *first =
		list_first_entry_or_null(&earlier_modules, struct earlier_module, node);

	return first ? first->module->name : NULL;
}

static void *find_table(const struct bulkhead_image *image, const char *name, size_t size,
			size_t *count)
{
	struct bulkhead_span section = bulkhead_find_section(image, name);

	*count = section.size / size;
	return (void *)section.start;
}

/* Logs what is wrong with a module. Returns an error if the mode does not let it load. */
static int object_to(const struct module *module, u32 compartment, const char *function,
		     const char *rule)
{
	struct bulkhead_event event = {
		.kind = "load",
		.compartment = compartment,
		.object = module->name,
		.field = function,
		.rule = rule,
	};

	pr_warn("%s: %s%s%s\n", module->name, rule, function ? ": " : "", function ?: "");
	return bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
}

static bool has_gate(u32 source, unsigned long address)
{
	const struct bulkhead_entry *entry;
	u32 probes = 0;

	while ((entry = bulkhead_next_entry(&bulkhead_root.entries, address, &probes)))
		if (bulkhead_find_gate(source, entry->function))
			return true;
	return false;
}

static int check_import(const struct bulkhead_module *new, unsigned long address)
{
	char name[KSYM_SYMBOL_LEN];

	if (has_gate(new->compartment, address))
		return 0;
	sprint_symbol_no_offset(name, address);
	return object_to(new->module, new->compartment, name, "it registers a forbidden gate");
}

static int check_imports(const struct bulkhead_image *image, const struct bulkhead_module *new)
{
	size_t i, count;
	const unsigned long *imports = find_table(image, ".bulkhead.imports", sizeof(long), &count);
	int error = 0;

	for (i = 0; i < count && !error; i++)
		error = check_import(new, imports[i]);
	for (i = 0; i < new->labels.nr_sites && !error; i++) {
		const struct bulkhead_site_label *site = &new->labels.sites[i];

		if (max(site->size, site->flags) >= BULKHEAD_ALLOCATOR_ARGUMENTS)
			return -ENOEXEC;
		error = check_import(new, (unsigned long)site->allocator);
	}
	return error;
}

#define FIND_TABLE(image, holder, table)						\
	((holder)->table = find_table(image, ".bulkhead." #table, sizeof(*(holder)->table),	\
				      &(holder)->nr_##table))

/* Returns false if the module was compiled without gates. */
static bool find_tables(const struct bulkhead_image *image, struct bulkhead_tables *tables)
{
	struct bulkhead_span data = bulkhead_find_section(image, ".bulkhead.data");

	if (!data.start || !PAGE_ALIGNED(data.start | data.size))
		return false;
	tables->data[0] = data;
	FIND_TABLE(image, tables, entries);
	FIND_TABLE(image, tables, files);
	FIND_TABLE(image, &tables->labels, variables);
	FIND_TABLE(image, &tables->labels, locals);
	FIND_TABLE(image, &tables->labels, sites);
	FIND_TABLE(image, &tables->labels, movables);
	FIND_TABLE(image, &tables->labels, pointers);
	return true;
}

static struct bulkhead_patchable find_patchable(const struct bulkhead_image *image)
{
	return (struct bulkhead_patchable){
#ifdef CONFIG_JUMP_LABEL
		.labels = image->module->jump_entries,
		.nr_labels = image->module->num_jump_entries,
#endif
#ifdef CONFIG_HAVE_STATIC_CALL_INLINE
		.calls = image->module->static_call_sites,
		.nr_calls = image->module->num_static_call_sites,
#endif
#ifdef CONFIG_FTRACE_MCOUNT_RECORD
		/* ftrace sorts them before it patches any. */
		.traced = image->module->ftrace_callsites,
		.nr_traced = image->module->num_ftrace_callsites,
#endif
		.trampolines = bulkhead_find_section(image, ".static_call.text"),
	};
}

static struct bulkhead_span as_span(struct range range)
{
	return (struct bulkhead_span){ range.start, range.end - range.start };
}

static struct bulkhead_module *describe(const struct bulkhead_image *image,
					const struct bulkhead_tables *tables, u32 compartment)
{
	struct module *module = image->module;
	struct bulkhead_module draft = {
		.module = module,
		.compartment = compartment,
		.patchable = find_patchable(image),
		.percpu = { (unsigned long)module->percpu, module->percpu_size },
		.fixups = module->extable,
		.nr_fixups = module->num_exentries,
		.stubs = tables->stubs,
		.detours = tables->detours,
		.nr_detours = tables->nr_detours,
		.labels = tables->labels,
		.records = tables->entries,
		.nr_records = tables->nr_entries,
		.files = tables->files,
		.nr_files = tables->nr_files,
	}, *new;
	size_t entries_size;
	int i;

	for (i = 0; i < BULKHEAD_MODULE_PARTS; i++) {
		draft.resident[i] = as_span(bulkhead_part_of(module, false, i));
		draft.init[i] = as_span(bulkhead_part_of(module, true, i));
	}
	memcpy(draft.data, tables->data, sizeof(draft.data));
	bulkhead_add_records(&bulkhead_root.policy, &draft, &draft.entries);
	entries_size = bulkhead_entries_size(draft.entries.count);
	draft.size = PAGE_ALIGN(sizeof(draft) + entries_size +
				draft.labels.nr_sites * sizeof(*draft.labels.site_info));
	new = vzalloc(draft.size);
	if (!new)
		return NULL;
	*new = draft;
	bulkhead_begin_entries(&new->entries, new + 1);
	bulkhead_add_records(&bulkhead_root.policy, new, &new->entries);
	new->labels.site_info = (void *)(new + 1) + entries_size;
	bulkhead_sort_locals(&new->labels);
	bulkhead_look_up_sites(&new->labels, compartment);
	bulkhead_mark_labels(&new->labels, compartment);
	return new;
}

static int set_tags(const struct bulkhead_module *module, u32 own, u32 data)
{
	const struct bulkhead_span *span;
	int error = 0;

	if (module->compartment != BULKHEAD_CORE) {
		for (span = module->data; span < module->data + BULKHEAD_DATA_SPANS; span++)
			error = bulkhead_retag_surely((void *)span->start, span->size, data) ?: error;
		/* Only the compiler can give per-CPU variables pages to themselves. */
		if (PAGE_ALIGNED(module->percpu.start | module->percpu.size))
			bulkhead_retag_percpu((void __percpu *)module->percpu.start,
					      module->percpu.size, data);
	}
	return bulkhead_retag(module, module->size, own) ?: error;
}

static void discard(struct bulkhead_module *module)
{
	set_tags(module, BULKHEAD_KEY_CORE, BULKHEAD_KEY_CORE);
	bulkhead_free_code((void *)module->stubs.start);
	vfree(module);
}

static void release(struct bulkhead_module *module)
{
	u32 compartment = module->compartment;

	if (bulkhead_service(BULKHEAD_UNLINK_MODULE, module))
		return;
	synchronize_rcu();
	bulkhead_forget_pointers(module);
	bulkhead_keep_retired_counts();
	bulkhead_service(BULKHEAD_RECLAIM_ROUTES, NULL);
	discard(module);
	if (compartment == BULKHEAD_CORE || bulkhead_root.domains[compartment].nr_modules)
		return;
	bulkhead_trim_stacks(bulkhead_party_of(compartment));
	bulkhead_clear_shelves(compartment);
	bulkhead_shrink_heap(BULKHEAD_TAG_OF(compartment));
	bulkhead_recall_pages(compartment);
}

static int prepare_domain(u32 compartment)
{
	int error;

	do {
		if (bulkhead_provide_spares(GFP_KERNEL))
			return -ENOMEM;
		error = bulkhead_service_for(BULKHEAD_OPEN_DOMAIN, compartment);
		/* There may be many, and none that can be a root. */
	} while (error == -ENOMEM && !bulkhead_grow_spares(GFP_KERNEL));
	return error;
}

static int admit(const struct bulkhead_image *image, struct bulkhead_module *new, size_t code_size)
{
	u32 compartment = new->compartment, tag = BULKHEAD_TAG_OF(compartment);
	int error = 0;

	if (compartment != BULKHEAD_CORE) {
		bulkhead_place_locals(&new->labels, compartment);
		bulkhead_guard_pointers(&new->labels, compartment);
		error = check_imports(image, new) ?: prepare_domain(compartment);
		if (!error && new->labels.nr_sites)
			error = bulkhead_create_heap(tag);
	}
	error = error ?: bulkhead_retag((void *)new->stubs.start, code_size, BULKHEAD_KEY_CODE) ?:
		set_tags(new, BULKHEAD_KEY_MONITOR, tag) ?: bulkhead_service(BULKHEAD_LINK_MODULE, new);
	if (error) {
		discard(new);
		return error;
	}
	error = compartment == BULKHEAD_CORE ? 0 : bulkhead_provide_stacks(bulkhead_party_of(compartment));
	if (error)
		release(new);
	return error;
}

static int confine(const struct bulkhead_image *image)
{
	u32 compartment = bulkhead_compartment_of(image->module->name);
	struct bulkhead_tables tables = {};
	bool has_gates = find_tables(image, &tables);
	struct bulkhead_module *new = NULL;
	const char *rule = NULL;
	int error = 0;

	if (compartment == BULKHEAD_NONE)
		rule = "the policy has no one compartment for it";
	else if (!has_gates && !bulkhead_root.policy.compartments[compartment].binary)
		rule = "it was built without gates";
	else if (!has_gates)
		error = bulkhead_gate_binary(image, compartment, &tables);
	else
		bulkhead_skip_own_stubs(image, &tables, compartment);
	if (error == -ENOEXEC)
		rule = "its code cannot be decoded from start to end";
	if (compartment == BULKHEAD_NONE)
		pr_warn("%s: the policy does not know this module. Add it with `bulkhead analyze --base`, and reboot with that policy\n",
			image->module->name);
	if (rule) {
		compartment = BULKHEAD_CORE;
		if (!has_gates)
			tables = (struct bulkhead_tables){};
		error = object_to(image->module, compartment, NULL, rule);
	}
	if (error)
		return error;
	error = bulkhead_survey_module(image, (struct bulkhead_span){
		tables.stubs.start, tables.code_size
	});
	if (!error)
		new = describe(image, &tables, compartment);
	if (new)
		return admit(image, new, tables.code_size);
	bulkhead_free_code((void *)tables.stubs.start);
	return error ?: -ENOMEM;
}

int bulkhead_add_module(struct module *mod, const Elf64_Ehdr *header, const Elf64_Shdr *sections)
{
	const struct bulkhead_image image = { mod, header, sections };
	struct earlier_module *earlier;
	int error = -ENOMEM;

	/* Its `struct module` would be shorter than this kernel's. */
	if (!bulkhead_find_section(&image, ".orc_unwind").size &&
	    bulkhead_find_section(&image, ".text").size &&
	    !bulkhead_find_section(&image, ".bulkhead.data").start) {
		pr_err("%s: was built without CONFIG_UNWINDER_ORC, which the monitor needs\n", mod->name);
		return -ENOEXEC;
	}
	if (!bulkhead_find_section(&image, ".bulkhead.data").start && bulkhead_move_count(&image)) {
		pr_err("%s: its code cannot be decoded from start to end\n", mod->name);
		return -ENOEXEC;
	}
	mutex_lock(&bulkhead_mutex);
	if (bulkhead_root.active) {
		error = confine(&image);
		if (error)
			bulkhead_forget_traps(mod);
	} else if (bulkhead_awaits_policy()) {
		pr_notice("%s cannot load before the policy has\n", mod->name);
		error = -EBUSY;
	} else {
		earlier = kmalloc(sizeof(*earlier), GFP_KERNEL);
		if (earlier) {
			earlier->module = mod;
			list_add(&earlier->node, &earlier_modules);
			error = 0;
		}
	}
	mutex_unlock(&bulkhead_mutex);
	return error;
}

void bulkhead_remove_module(struct module *mod)
{
	struct earlier_module *earlier, *next;
	struct bulkhead_module *known;

	mutex_lock(&bulkhead_mutex);
	list_for_each_entry_safe(earlier, next, &earlier_modules, node)
		if (earlier->module == mod) {
			list_del(&earlier->node);
			kfree(earlier);
		}
	bulkhead_for_each_module(known)
		if (known->module == mod)
			break;
	if (known && bulkhead_service(BULKHEAD_BURY_MODULE, known))
		release(known);
	bulkhead_forget_traps(mod);
	mutex_unlock(&bulkhead_mutex);
}

/* A failed call may have left the module's addresses anywhere, so its memory is never used again. */
bool bulkhead_keeps_module(const struct module *mod)
{
	const struct bulkhead_module *known;

	mutex_lock(&bulkhead_mutex);
	bulkhead_for_each_module(known)
		if (known->module == mod)
			break;
	mutex_unlock(&bulkhead_mutex);
	return known;
}
