// SPDX-License-Identifier: GPL-2.0
/* Loads a policy. All that can fail comes before the first change of a key that matters. */

#include <linux/efi.h>
#include <linux/kallsyms.h>
#include <linux/memblock.h>
#include <linux/vmalloc.h>

#include "client/heap.h"
#include "client/locals.h"
#include "client/percpu.h"
#include "client/pointers.h"
#include "client/shelves.h"
#include "client/traps.h"
#include "fingerprint.h"
#include "gates/counts.h"
#include "gates/gates.h"
#include "gates/supply.h"
#include "memory/domains.h"
#include "memory/spaces.h"
#include "objects/protection.h"
#include "setup/load.h"
#include "setup/module.h"
#include "setup/signature.h"
#include "setup/strays.h"
#include "setup/takeover.h"
#include "state/calls.h"
#include "state/keys.h"
#include "state/modules.h"
#include "state/stats.h"

static const u8 fingerprint[] = BULKHEAD_FINGERPRINT;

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

static int add_entries(void *unused, const char *name, struct module *module, unsigned long address)
{
	struct bulkhead_slice run = bulkhead_find_functions(BULKHEAD_CORE, name);
	u32 i;

	for (i = run.first; i < run.first + run.length; i++)
		bulkhead_add_entry(&bulkhead_root.entries, (struct bulkhead_entry){
			address, address, i, bulkhead_is_ruled(i)
		});
	return 0;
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
	bulkhead_find_protected(&core, BULKHEAD_CORE);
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
	void *entries, *object_index, *gate_index;
	unsigned int cpu;

	kallsyms_on_each_symbol(add_entries, NULL);
	entries = acquire(holdings, 1, bulkhead_entries_size(root->entries.count));
	object_index = acquire(holdings, bulkhead_index_slots(policy->nr_objects), sizeof(u32));
	gate_index = acquire(holdings, bulkhead_index_slots(policy->nr_gates), sizeof(u32));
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
	holdings->lent_roots = acquire(holdings, nr_cpu_ids, PAGE_SIZE);
	holdings->switches = acquire(holdings, 1, PAGE_SIZE);
	if (holdings->failed)
		return -ENOMEM;
	bulkhead_begin_entries(&root->entries, entries);
	kallsyms_on_each_symbol(add_entries, NULL);
	bulkhead_index_objects(object_index);
	bulkhead_index_gates(gate_index);
	root->core_rights = bulkhead_rights_with(BULKHEAD_CORE, BULKHEAD_KEY_CORE);
	root->domains[BULKHEAD_CORE].rights = root->core_rights;
	root->checked = (unsigned long)bulkhead_checked;
	root->reschedule = (unsigned long)bulkhead_reschedule;
	root->free_quickly = (unsigned long)bulkhead_free_quickly;
	for_each_possible_cpu(cpu)
		bulkhead_cpu(cpu)->route.target = NOBODY;
	bulkhead_sort_labels();
	return bulkhead_begin_counts() ?: bulkhead_begin_supplies() ?: prepare_classes(holdings);
}

static int refuse(char *message, int error, const char *why, const char *detail)
{
	snprintf(message, BULKHEAD_MESSAGE_SIZE, "%s%s\n", why, detail);
	return error;
}

static int read_policy(struct bulkhead_holdings *holdings, const void *blob, size_t size,
		       char *message)
{
	const char *fault = bulkhead_check_signature(blob, &size);
	void *copy;

	if (fault)
		return refuse(message, -EKEYREJECTED, "this kernel takes only signed policies, and ",
			      fault);
	copy = acquire(holdings, 1, size);
	if (!copy)
		return -ENOMEM;
	memcpy(copy, blob, size);
	fault = bulkhead_parse_blob(copy, size, &bulkhead_root.policy);
	if (fault)
		return refuse(message, -EINVAL, "not a valid policy blob: ", fault);
	if (memcmp(bulkhead_root.policy.fingerprint, fingerprint, sizeof(fingerprint)))
		return refuse(message, -ENOEXEC, "the policy was made for another kernel build",
			      "");
	if (bulkhead_root.policy.nr_compartments > BULKHEAD_MAX_COMPARTMENTS)
		return refuse(message, -EFBIG, "the policy has more than 65,519 compartments", "");
	bulkhead_root.nr_spaces = bulkhead_count_spaces();
	if (!bulkhead_root.nr_spaces)
		return refuse(message, -EFBIG, "the policy has more than 4,080 address spaces", "");
	return 0;
}

static int survey(char *message)
{
	unsigned long culprit = 0;
	int error;

	if (!bulkhead_list_residents())
		return refuse(message, -EINVAL, "not a valid policy blob: ",
			      "a module is not at home, or shares its key in a space");
	error = bulkhead_survey_core(&culprit);
	if (error == -ENOEXEC)
		snprintf(message, BULKHEAD_MESSAGE_SIZE,
			 "the kernel has privileged instruction bytes at %pS that cannot be removed\n",
			 (void *)culprit);
	return error;
}

static const char *why_not_now(void)
{
	if (!boot_cpu_has(X86_FEATURE_FSGSBASE))
		return "the monitor needs FSGSBASE; boot without nofsgsbase";
	/* The firmware's code has privileged instructions, and a root of its own. */
	if (efi_enabled(EFI_RUNTIME_SERVICES))
		return "the firmware's services cannot be confined; boot with efi=noruntime";
	return bulkhead_why_unavailable();
}

static int load_locked(const void *blob, size_t size, bool enforce, char *message)
{
	/* Guarded by bulkhead_mutex. */
	static struct bulkhead_holdings holdings;
	struct bulkhead_labels core;
	int error;

	if (why_not_now())
		return refuse(message, -EOPNOTSUPP, why_not_now(), "");
	if (bulkhead_root.active)
		return refuse(message, -EBUSY, "a policy is loaded already, until reboot", "");
	if (bulkhead_earlier_module())
		return refuse(message, -EBUSY, "the policy must load before any module; unload ",
			      bulkhead_earlier_module());
	if (size > BULKHEAD_MAX_BLOB)
		return refuse(message, -EFBIG, "the blob is too large", "");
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
	bulkhead_key_percpu_pools();
	bulkhead_place_locals(&core, BULKHEAD_CORE);
	bulkhead_guard_pointers(&core, BULKHEAD_CORE);
	return 0;
}

/* On failure nothing has changed, and @message may say why. */
int bulkhead_load(const void *blob, size_t size, bool enforce, char *message)
{
	int error;

	mutex_lock(&bulkhead_mutex);
	error = load_locked(blob, size, enforce, message);
	mutex_unlock(&bulkhead_mutex);
	return error;
}
