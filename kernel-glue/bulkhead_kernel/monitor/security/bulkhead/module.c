// SPDX-License-Identifier: GPL-2.0
/* Loaded modules: checks what each registers against the policy, and gives it its key. */

#define pr_fmt(format) "bulkhead: " format

#include <linux/elf.h>
#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/vmalloc.h>

#include "heap.h"
#include "keys.h"
#include "log.h"
#include "module.h"
#include "stacks.h"

/* The gate pass's record of a function that can be called from outside, under one of its names. */
struct entry_record {
	unsigned long stub, body;
	const char *name;
};

/* A module's ELF file, while it loads. */
struct image {
	struct module *module;
	const Elf64_Ehdr *header;
	const Elf64_Shdr *sections;
};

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

const struct bulkhead_module *bulkhead_module_at(unsigned long address)
{
	const struct bulkhead_module *module, *in_init = NULL;

	/* A newer module may lie where an older one's init code was. */
	bulkhead_for_each_module(module) {
		if (bulkhead_spans(module->resident, address))
			return module;
		if (!in_init && bulkhead_spans(module->init, address))
			in_init = module;
	}
	return in_init;
}

long bulkhead_link_module(struct bulkhead_module *module)
{
	struct bulkhead_domain *domain;
	u32 i;

	if (bulkhead_key_at((unsigned long)module) != BULKHEAD_KEY_MONITOR ||
	    module->compartment >= bulkhead_root.policy.nr_compartments)
		return -EINVAL;
	for (i = 0; i < module->nr_entries; i++)
		if (module->entries[i].function != BULKHEAD_NONE &&
		    module->entries[i].function >= bulkhead_root.policy.nr_functions)
			return -EINVAL;
	domain = &bulkhead_root.domains[module->compartment];
	if (module->compartment != BULKHEAD_CORE && !domain->key) {
		if (module->key < BULKHEAD_FIRST_KEY || module->key >= BULKHEAD_KEYS)
			return -EINVAL;
		domain->key = module->key;
	}
	module->next = bulkhead_root.modules;
	/* Pairs with the loads in bulkhead_for_each_module(). */
	smp_store_release(&bulkhead_root.modules, module);
	return 0;
}

long bulkhead_unlink_module(struct bulkhead_module *module)
{
	struct bulkhead_module **link = &bulkhead_root.modules;

	while (*link && *link != module)
		link = &(*link)->next;
	if (!*link)
		return -ENOENT;
	WRITE_ONCE(*link, module->next);
	return 0;
}

static struct bulkhead_span find_section(const struct image *image, const char *name)
{
	const Elf64_Shdr *sections = image->sections;
	const char *names = (void *)image->header + sections[image->header->e_shstrndx].sh_offset;
	unsigned int i;

	for (i = 1; i < image->header->e_shnum; i++)
		if (sections[i].sh_flags & SHF_ALLOC && !strcmp(names + sections[i].sh_name, name))
			return (struct bulkhead_span){ sections[i].sh_addr, sections[i].sh_size };
	return (struct bulkhead_span){};
}

static const void *find_table(const struct image *image, const char *name, size_t size,
			      size_t *count)
{
	struct bulkhead_span section = find_section(image, name);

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
	const struct bulkhead_entry *entries = bulkhead_root.entries;
	u32 i = bulkhead_bisect(&address, entries, bulkhead_root.nr_entries, sizeof(*entries),
				bulkhead_compare_addresses);

	for (; i < bulkhead_root.nr_entries && entries[i].address == address; i++)
		if (bulkhead_find_gate(source, entries[i].function))
			return true;
	return false;
}

static int check_import(const struct bulkhead_module *new, unsigned long address)
{
	char name[KSYM_SYMBOL_LEN];

	/* An allocator's inline wrapper may be the module's own function. */
	if (has_gate(new->compartment, address) || bulkhead_spans(new->resident, address))
		return 0;
	sprint_symbol_no_offset(name, address);
	return object_to(new->module, new->compartment, name, "it registers a forbidden gate");
}

static int check_imports(const struct image *image, const struct bulkhead_module *new)
{
	size_t i, count;
	const unsigned long *imports = find_table(image, ".bulkhead.imports", sizeof(long), &count);
	int error = 0;

	for (i = 0; i < count && !error; i++)
		error = check_import(new, imports[i]);
	for (i = 0; i < new->labels.nr_sites && !error; i++) {
		const struct bulkhead_site_label *site = &new->labels.sites[i];

		if (site->size > 3 || site->flags > 3 || (site->keyed && site->flags < 0))
			return -ENOEXEC;
		error = check_import(new, (unsigned long)site->allocator);
	}
	return error;
}

/* Returns the number of entries, and fills them in if there is room. */
static u32 list_entries(const struct image *image, u32 compartment, struct bulkhead_entry *entries)
{
	size_t i, count;
	const struct entry_record *records =
		find_table(image, ".bulkhead.entries", sizeof(*records), &count);
	u32 j, total = 0;

	for (i = 0; i < count; i++) {
		struct bulkhead_slice run = bulkhead_find_functions(compartment, records[i].name);

		/* A function that the policy does not name is an entry without any gate. */
		for (j = 0; j < max(run.length, 1U); j++, total += 2) {
			struct bulkhead_entry entry = {
				records[i].stub, records[i].body,
				run.length ? run.first + j : BULKHEAD_NONE
			};

			if (!entries)
				continue;
			/* Another module's gate is given the stub, and the stub's the body. */
			entries[total] = entry;
			entry.address = entry.body;
			entries[total + 1] = entry;
		}
	}
	return total;
}

/* Until there are address spaces, a compartment gets a free key, or else shares the policy's. */
static u32 choose_key(u32 compartment)
{
	unsigned long used = 0;
	u32 i;

	if (bulkhead_root.domains[compartment].key || compartment == BULKHEAD_CORE)
		return bulkhead_root.domains[compartment].key;
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		used |= BIT(bulkhead_root.domains[i].key);
	i = find_next_zero_bit(&used, BULKHEAD_KEYS, BULKHEAD_FIRST_KEY);
	if (i < BULKHEAD_KEYS)
		return i;
	pr_warn("no key is free, so %s shares one; see `bulkheadctl status`\n",
		bulkhead_compartment_name(compartment));
	return bulkhead_root.policy.compartments[compartment].key;
}

static struct bulkhead_module *describe(const struct image *image, u32 compartment)
{
	u32 count = list_entries(image, compartment, NULL);
	struct module *module = image->module;
	struct bulkhead_module *new;
	size_t size = PAGE_ALIGN(struct_size(new, entries, count));
	struct bulkhead_labels *labels;

	new = vzalloc(size);
	if (!new)
		return NULL;
	*new = (struct bulkhead_module){
		.module = module,
		.compartment = compartment,
		.key = choose_key(compartment),
		.resident = { (unsigned long)module->core_layout.base, module->core_layout.size },
		.init = { (unsigned long)module->init_layout.base, module->init_layout.size },
		.percpu = { (unsigned long)module->percpu, module->percpu_size },
		.data = find_section(image, ".bulkhead.data"),
		.size = size,
		.nr_entries = count,
	};
	labels = &new->labels;
	labels->variables = find_table(image, ".bulkhead.variables", sizeof(*labels->variables),
				       &labels->nr_variables);
	labels->locals = find_table(image, ".bulkhead.locals", sizeof(*labels->locals),
				    &labels->nr_locals);
	labels->sites = find_table(image, ".bulkhead.sites", sizeof(*labels->sites),
				   &labels->nr_sites);
	list_entries(image, compartment, new->entries);
	sort(new->entries, count, sizeof(*new->entries), bulkhead_compare_addresses, NULL);
	return new;
}

static void set_keys(const struct bulkhead_module *module, u32 own, u32 data)
{
	bulkhead_set_key((void *)module->data.start, module->data.size, data);
	bulkhead_set_key(module, module->size, own);
	bulkhead_flush_keys();
}

static int confine(const struct image *image)
{
	u32 compartment = bulkhead_compartment_of(image->module->name);
	struct bulkhead_span data = find_section(image, ".bulkhead.data");
	struct bulkhead_module *new;
	const char *rule = NULL;
	int error = 0;

	if (compartment == BULKHEAD_NONE)
		rule = "the policy has no one compartment for it";
	else if (!data.start || !PAGE_ALIGNED(data.start | data.size))
		rule = "it was built without gates";
	if (rule) {
		compartment = BULKHEAD_CORE;
		error = object_to(image->module, compartment, NULL, rule);
	}
	new = error ? NULL : describe(image, compartment);
	if (!new)
		return error ?: -ENOMEM;
	if (new->key)
		error = check_imports(image, new) ?: bulkhead_create_heap(new->key) ?:
			bulkhead_provide_stacks(new->key);
	else
		new->data.size = 0;
	if (!error) {
		set_keys(new, BULKHEAD_KEY_MONITOR, new->key);
		error = bulkhead_service(BULKHEAD_LINK_MODULE, new);
	}
	if (error) {
		set_keys(new, BULKHEAD_KEY_CORE, BULKHEAD_KEY_CORE);
		vfree(new);
	}
	return error;
}

int bulkhead_add_module(struct module *mod, const Elf64_Ehdr *header, const Elf64_Shdr *sections)
{
	const struct image image = { mod, header, sections };
	struct earlier_module *earlier;
	int error = -ENOMEM;

	mutex_lock(&bulkhead_mutex);
	if (bulkhead_root.active) {
		error = confine(&image);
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
	if (known && !bulkhead_service(BULKHEAD_UNLINK_MODULE, known)) {
		synchronize_rcu();
		set_keys(known, BULKHEAD_KEY_CORE, BULKHEAD_KEY_CORE);
		vfree(known);
	}
	mutex_unlock(&bulkhead_mutex);
}
