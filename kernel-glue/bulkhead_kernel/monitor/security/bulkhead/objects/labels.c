// SPDX-License-Identifier: GPL-2.0
/* Finds variables and sites in the compiler's tables. */

#include <linux/mm.h>
#include <linux/sort.h>
#include <asm/sections.h>

#include "objects/labels.h"
#include "state/lookup.h"
#include "state/modules.h"

/* The modules' per-CPU variables follow the core's. */
#define PCPU_STATIC_END \
	(PAGE_ALIGN((unsigned long)__per_cpu_end) + PERCPU_MODULE_RESERVE + BULKHEAD_PERCPU_RESERVE)

struct bulkhead_labels bulkhead_core_labels(void)
{
	return (struct bulkhead_labels){
		__start_bulkhead_variables, __start_bulkhead_locals, __start_bulkhead_sites,
		__start_bulkhead_movables, __start_bulkhead_pointers,
		__stop_bulkhead_variables - __start_bulkhead_variables,
		__stop_bulkhead_locals - __start_bulkhead_locals,
		__stop_bulkhead_sites - __start_bulkhead_sites,
		__stop_bulkhead_movables - __start_bulkhead_movables,
		__stop_bulkhead_pointers - __start_bulkhead_pointers,
		bulkhead_root.site_info,
	};
}

static int compare_variables(const void *first, const void *second)
{
	const struct bulkhead_variable_label *a = first, *b = second;

	/* An empty variable has the address of the next, which must come last. */
	return bulkhead_compare_addresses(a, b) ?: bulkhead_compare_addresses(&a->size, &b->size);
}

void bulkhead_sort_locals(const struct bulkhead_labels *labels)
{
	sort(labels->locals, labels->nr_locals, sizeof(*labels->locals), bulkhead_compare_addresses, NULL);
}

void bulkhead_sort_labels(void)
{
	struct bulkhead_labels core = bulkhead_core_labels();

	sort(__start_bulkhead_variables, core.nr_variables, sizeof(*core.variables),
	     compare_variables, NULL);
	bulkhead_sort_locals(&core);
}

/* Returns a bit for each key that the core's sites were built for. */
u32 bulkhead_built_keys(void)
{
	const struct bulkhead_site_label *site;
	u32 keys = 0;

	for (site = __start_bulkhead_sites; site < __stop_bulkhead_sites; site++)
		keys |= BIT(site->key);
	return keys & ~BIT(BULKHEAD_KEY_CORE);
}

static struct bulkhead_site_info look_up(const struct bulkhead_site_label *label, u32 compartment)
{
	struct bulkhead_site_info info = { bulkhead_find_sites(label->function, label->line) };
	const struct bulkhead_site *site;
	unsigned long keys = 0;

	/* Line 0 stands for all of a function's sites. */
	if (!info.sites.length)
		info.sites = bulkhead_find_sites(label->function, 0);
	bulkhead_for_each(site, sites, info.sites) {
		const struct bulkhead_object *object = &bulkhead_root.policy.objects[site->object];

		if (site->compartment == compartment)
			keys |= site->mode == BULKHEAD_MODE_SHARE ?
					BIT(bulkhead_key_of_object(object)) : BIT(BULKHEAD_KEY_CORE);
	}
	info.class_key = is_power_of_2(keys) ? __ffs(keys) : 0;
	return info;
}

void bulkhead_look_up_sites(const struct bulkhead_labels *labels, u32 compartment)
{
	size_t i;

	for (i = 0; i < labels->nr_sites; i++)
		labels->site_info[i] = look_up(&labels->sites[i], compartment);
}

/* Fills in all but the place. Returns false if it is no site: it is gone, or it was forged. */
bool bulkhead_describe_site(const struct bulkhead_site_label *site, struct bulkhead_instance *found)
{
	const struct bulkhead_module *module = bulkhead_module_at((unsigned long)site);
	struct bulkhead_labels core = bulkhead_core_labels();
	const struct bulkhead_labels *labels = module ? &module->labels : &core;
	size_t offset = (unsigned long)site - (unsigned long)labels->sites;

	if (offset >= labels->nr_sites * sizeof(*site) || offset % sizeof(*site))
		return false;
	*found = (struct bulkhead_instance){
		.owner = module ? module->compartment : BULKHEAD_CORE,
		.site = site,
		.shape = site->shape,
		.info = &labels->site_info[offset / sizeof(*site)],
	};
	return true;
}

static bool is_variable(const struct bulkhead_variable_label *label, unsigned long address,
			u32 owner, struct bulkhead_instance *found)
{
	if (address - label->address >= label->size)
		return false;
	*found = (struct bulkhead_instance){
		label->address, label->size, owner, label->name, label->type, .shape = label->shape
	};
	return true;
}

static bool find_in_module(const struct bulkhead_module *module, unsigned long address,
			   struct bulkhead_instance *found)
{
	size_t i;

	for (i = 0; i < module->labels.nr_variables; i++)
		if (is_variable(&module->labels.variables[i], address, module->compartment, found))
			return true;
	return false;
}

/* With @percpu, the address is one of a per-CPU variable, without any CPU's offset. */
bool bulkhead_find_variable(unsigned long address, bool percpu, struct bulkhead_instance *found)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);
	struct bulkhead_labels core = bulkhead_core_labels();
	unsigned long next = address + 1;
	size_t i;

	if (percpu ? address >= PCPU_STATIC_END : address < __START_KERNEL_map)
		return false;
	if (module)
		return bulkhead_parts_span(module->resident, address) &&
		       find_in_module(module, address, found);
	if (percpu && address >= (unsigned long)__per_cpu_end) {
		bulkhead_for_each_module(module)
			if (bulkhead_spans(module->percpu, address))
				return find_in_module(module, address, found);
		return false;
	}
	i = bulkhead_bisect(&next, core.variables, core.nr_variables, sizeof(*core.variables),
			    bulkhead_compare_addresses);
	return i && is_variable(&core.variables[i - 1], address, BULKHEAD_CORE, found);
}

bool bulkhead_find_percpu_variable(unsigned long address, struct bulkhead_instance *found)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		if (bulkhead_find_variable(address - per_cpu_offset(cpu), true, found)) {
			found->start += per_cpu_offset(cpu);
			return true;
		}
	return false;
}
