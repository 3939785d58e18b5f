// SPDX-License-Identifier: GPL-2.0
/* Loads a policy. All that can fail comes before the first change of a key that matters. */

#include <linux/bulkhead_text.h>
#include <linux/kallsyms.h>
#include <linux/memblock.h>
#include <linux/vmalloc.h>

#include "client/heap.h"
#include "client/held.h"
#include "client/locals.h"
#include "client/percpu.h"
#include "client/pointers.h"
#include "client/returns.h"
#include "client/shelves.h"
#include "client/tasks.h"
#include "client/tracing.h"
#include "client/traps.h"
#include "gates/counts.h"
#include "gates/gates.h"
#include "gates/recover.h"
#include "gates/supply.h"
#include "memory/domains.h"
#include "memory/spaces.h"
#include "objects/contents.h"
#include "setup/journal.h"
#include "setup/load.h"
#include "setup/machine.h"
#include "setup/module.h"
#include "setup/replace.h"
#include "setup/strays.h"
#include "setup/takeover.h"
#include "state/calls.h"
#include "state/keys.h"
#include "state/modules.h"
#include "state/stats.h"

/* preempt_count.S has this number. */
static_assert(INIT_PREEMPT_COUNT == 1);

static void *acquire_for(struct bulkhead_holdings *holdings, size_t size, u32 key)
{
	/* A gate finds the key of a slot sooner in the direct map, if so much is to be had in one piece. */
	void *memory = key == BULKHEAD_KEY_MONITOR ? NULL :
			       alloc_pages_exact(size, GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN);

	memory = memory ?: vzalloc(size ?: 1);

	holdings->all[holdings->count++] = (typeof(*holdings->all)){ memory, size ?: 1, key };
	holdings->failed |= !memory;
	return memory;
}

static void *acquire(struct bulkhead_holdings *holdings, size_t count, size_t size)
{
	return acquire_for(holdings, count * size, BULKHEAD_KEY_MONITOR);
}

static void release_last(struct bulkhead_holdings *holdings)
{
	void *memory = holdings->all[--holdings->count].memory;

	if (is_vmalloc_addr(memory))
		vfree(memory);
	else if (memory)
		free_pages_exact(memory, holdings->all[holdings->count].size);
}

/* The core has pooled objects by the classes that it was built for, and cannot part them now. */
static void find_idle_keys(void)
{
	struct bulkhead_labels core = bulkhead_core_labels();
	u32 idle = 0;
	size_t i;

	bulkhead_look_up_sites(&core, BULKHEAD_CORE);
	for (i = 0; i < core.nr_sites; i++)
		if (core.sites[i].key && core.sites[i].key != core.site_info[i].class_key)
			idle |= BIT(core.sites[i].key);
	bulkhead_root.idle_keys = idle;
	bulkhead_mark_labels(&core, BULKHEAD_CORE);
}

static int prepare_classes(struct bulkhead_holdings *holdings)
{
	u32 i;

	find_idle_keys();
	for (i = 0; i < bulkhead_root.policy.nr_classes; i++) {
		u32 key = bulkhead_root.policy.classes[i].key;

		bulkhead_root.class_keys |= BIT(key);
		bulkhead_root.slots[key] = acquire_for(holdings, BULKHEAD_POOL_SIZE, key);
		if (holdings->failed || bulkhead_create_heap(key))
			return -ENOMEM;
	}
	return 0;
}

static int build_state(struct bulkhead_holdings *holdings)
{
	struct bulkhead_root *root = &bulkhead_root;
	const struct bulkhead_policy *policy = &root->policy;
	size_t traced = bulkhead_nr_traced * sizeof(*bulkhead_traced);
	void *sites = acquire(holdings, 1, traced);
	unsigned int cpu;

	root->faults = acquire(holdings, BULKHEAD_FAULT_RECORDS, sizeof(*root->faults));
	root->site_info = acquire(holdings, bulkhead_core_labels().nr_sites,
				  sizeof(*root->site_info));
	root->domains = acquire(holdings, policy->nr_compartments, sizeof(*root->domains));
	root->numbered = acquire(holdings, BULKHEAD_MAX_MODULES, sizeof(*root->numbered));
	root->module_map = acquire(holdings, BULKHEAD_MODULE_PAGES, sizeof(*root->module_map));
	root->cpus = acquire(holdings, nr_cpu_ids, BIT(CPU_SHIFT));
	root->log = acquire(holdings, 1, sizeof(*root->log));
	root->spaces = acquire(holdings, root->nr_spaces, sizeof(*root->spaces));
	holdings->ledger = acquire(holdings, max_pfn, sizeof(*root->pages));
	holdings->switches = acquire(holdings, 1, PAGE_SIZE);
	if (holdings->failed)
		return -ENOMEM;
	root->traced = memcpy(sites, bulkhead_traced, traced);
	root->nr_traced = bulkhead_nr_traced;
	root->interpreter = kallsyms_lookup_name(IS_ENABLED(CONFIG_BPF_JIT_ALWAYS_ON) ?
						 "__bpf_prog_ret0_warn" : "__bpf_prog_run32");
	root->core_rights = bulkhead_rights_with(BULKHEAD_CORE, BULKHEAD_KEY_CORE);
	root->domains[BULKHEAD_CORE].rights = root->core_rights;
	root->screened = bulkhead_screened;
	root->checked = (unsigned long)bulkhead_checked;
	root->reschedule = (unsigned long)bulkhead_reschedule;
	root->free_quickly = (unsigned long)bulkhead_free_quickly;
	root->release = (unsigned long)bulkhead_release;
	root->abandon = (unsigned long)bulkhead_abandon;
	for_each_possible_cpu(cpu)
		bulkhead_cpu(cpu)->route.target = NOBODY;
	bulkhead_sort_labels();
	bulkhead_mark_interrupt_stacks();
	return bulkhead_begin_counts() ?: bulkhead_begin_supplies() ?: prepare_classes(holdings);
}

static u32 last_key(const struct bulkhead_policy *policy)
{
	u32 i, last = 0;

	for (i = 0; i < policy->nr_classes; i++)
		last = max(last, policy->classes[i].key);
	for (i = 0; i < policy->nr_compartments; i++)
		last = max(last, policy->compartments[i].key);
	return last;
}

static int read_policy(struct bulkhead_holdings *holdings, const void *blob, size_t size,
		       char *message)
{
	struct bulkhead_edition *edition = bulkhead_make_edition(blob, size, message);

	if (IS_ERR(edition))
		return PTR_ERR(edition);
	holdings->all[holdings->count++] =
		(typeof(*holdings->all)){ edition, edition->size, BULKHEAD_KEY_MONITOR };
	bulkhead_open_edition(edition);
	bulkhead_root.nr_spaces = bulkhead_count_spaces();
	if (!bulkhead_root.nr_spaces)
		return bulkhead_explain(message, -EFBIG, "the policy has more than %d address spaces",
					BULKHEAD_MAX_SPACES);
	if (last_key(&bulkhead_root.policy) >= BULKHEAD_KEYS - KEY_BASE)
		return bulkhead_explain(message, -EINVAL,
					"the policy uses keys that processes have here; analyse with %s %d",
					"--backend " BULKHEAD_BACKEND " --user-keys", KEY_BASE);
	return 0;
}

static int survey(char *message)
{
	unsigned long culprit = 0;
	int error;

	if (!bulkhead_list_residents())
		return bulkhead_explain(message, -EINVAL, "not a valid policy blob: %s",
					"a module is not at home, or shares its key in a space");
	error = bulkhead_survey_core(&culprit);
	if (error == -ENOEXEC)
		bulkhead_explain(message, error,
				 "the kernel has privileged instruction bytes at %pS that cannot be removed",
				 (void *)culprit);
	return error;
}

static int load_first(const void *blob, size_t size, bool enforce, char *message)
{
	/* Guarded by bulkhead_mutex. */
	static struct bulkhead_holdings holdings;
	struct bulkhead_labels core;
	int error = bulkhead_check_machine(message);

	if (error)
		return error;
	if (bulkhead_earlier_module())
		return bulkhead_explain(message, -EBUSY, "the policy must load before any module; unload %s",
					bulkhead_earlier_module());
	holdings.failed = false;
	error = read_policy(&holdings, blob, size, message) ?: build_state(&holdings) ?:
		survey(message) ?: bulkhead_take_over(&holdings, enforce);
	if (error) {
		bulkhead_forget_traps(NULL);
		bulkhead_end_counts();
		bulkhead_end_supplies();
		memset(&bulkhead_root, 0, sizeof(bulkhead_root));
		while (holdings.count)
			release_last(&holdings);
		return error;
	}
	core = bulkhead_core_labels();
	if (BULKHEAD_GUARDS_CORE)
		bulkhead_key_shadows();
	bulkhead_key_percpu_pools();
	bulkhead_place_locals(&core, BULKHEAD_CORE);
	bulkhead_guard_pointers(&core, BULKHEAD_CORE);
	bulkhead_follow_log();
	bulkhead_restrict_machine();
	return 0;
}

int bulkhead_enforce_all(void)
{
	u32 i;

	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		bulkhead_service_for(BULKHEAD_ENFORCE_ONE, i);
	return bulkhead_service(BULKHEAD_ENFORCE, NULL);
}

/* The caller holds bulkhead_mutex. On failure nothing has changed, and @message may say why. */
int bulkhead_load(const void *blob, size_t size, bool enforce, char *message)
{
	if (!bulkhead_root.active)
		return load_first(blob, size, enforce, message);
	return bulkhead_replace(blob, size, message) ?: enforce ? bulkhead_enforce_all() : 0;
}
