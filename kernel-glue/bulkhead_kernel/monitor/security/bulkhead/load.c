// SPDX-License-Identifier: GPL-2.0
/* Loads a policy. All that can fail comes before the first change of a key that matters. */

#include <linux/cpu.h>
#include <linux/kallsyms.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "calls.h"
#include "domains.h"
#include "fingerprint.h"
#include "heap.h"
#include "keys.h"
#include "load.h"
#include "locals.h"
#include "module.h"
#include "percpu.h"
#include "pointers.h"
#include "stacks.h"
#include "stats.h"

static const u8 fingerprint[] = BULKHEAD_FINGERPRINT;

/* preempt_count.S has this number. */
static_assert(INIT_PREEMPT_COUNT == 1);

/* The memory that will be the monitor's, or a class's. */
struct holdings {
	struct {
		void *memory;
		size_t size;
		u32 key;
	} all[16 + BULKHEAD_KEYS];
	unsigned int count;
	bool failed;
};

static void *acquire_for(struct holdings *holdings, size_t size, u32 key)
{
	void *memory = vzalloc(size ?: 1);

	holdings->all[holdings->count++] = (typeof(*holdings->all)){ memory, size, key };
	holdings->failed |= !memory;
	return memory;
}

static void *acquire(struct holdings *holdings, size_t count, size_t size)
{
	return acquire_for(holdings, count * size, BULKHEAD_KEY_MONITOR);
}

static int add_entries(void *unused, const char *name, struct module *module, unsigned long address)
{
	struct bulkhead_slice run = bulkhead_find_functions(BULKHEAD_CORE, name);
	u32 i;

	for (i = run.first; i < run.first + run.length; i++)
		bulkhead_add_entry(&bulkhead_root.entries, address, address, i);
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
}

static int prepare_classes(struct holdings *holdings)
{
	u32 i;

	find_idle_keys();
	for (i = 0; i < bulkhead_root.policy.nr_classes; i++) {
		u32 key = bulkhead_root.policy.classes[i].key;

		bulkhead_root.class_keys |= BIT(key);
		bulkhead_root.slots[key] = acquire_for(holdings, BULKHEAD_POOL_SIZE, key);
		if (holdings->failed || bulkhead_create_heap(key, true))
			return -ENOMEM;
	}
	return 0;
}

static int build_state(struct holdings *holdings)
{
	struct bulkhead_root *root = &bulkhead_root;
	const struct bulkhead_policy *policy = &root->policy;
	void *entries, *gate_index;
	unsigned int cpu;

	kallsyms_on_each_symbol(add_entries, NULL);
	entries = acquire(holdings, 1, bulkhead_entries_size(root->entries.count));
	gate_index = acquire(holdings, bulkhead_index_slots(policy->nr_gates), sizeof(u32));
	root->gate_counts = acquire(holdings, policy->nr_gates, sizeof(*root->gate_counts));
	root->faults = acquire(holdings, BULKHEAD_FAULT_RECORDS, sizeof(*root->faults));
	root->site_info = acquire(holdings, bulkhead_core_labels().nr_sites,
				  sizeof(*root->site_info));
	root->domains = acquire(holdings, policy->nr_compartments, sizeof(*root->domains));
	root->numbered = acquire(holdings, BULKHEAD_MAX_MODULES, sizeof(*root->numbered));
	root->module_map = acquire(holdings, BULKHEAD_MODULE_PAGES, sizeof(*root->module_map));
	root->cpus = acquire(holdings, nr_cpu_ids, BIT(CPU_SHIFT));
	root->calls = acquire(holdings, BULKHEAD_MAX_CALLS, sizeof(*root->calls));
	root->stacks = acquire(holdings, 1, sizeof(*root->stacks));
	root->log = acquire(holdings, 1, sizeof(*root->log));
	if (holdings->failed)
		return -ENOMEM;
	bulkhead_begin_entries(&root->entries, entries);
	kallsyms_on_each_symbol(add_entries, NULL);
	bulkhead_index_gates(gate_index);
	root->core_rights = bulkhead_rights_with(BULKHEAD_CORE, BULKHEAD_KEY_CORE);
	root->domains[BULKHEAD_CORE].rights = root->core_rights;
	for_each_possible_cpu(cpu)
		bulkhead_cpu(cpu)->rights = root->core_rights;
	bulkhead_sort_labels();
	return prepare_classes(holdings) ?: bulkhead_prepare_keys();
}

static void take_core_rights(void *unused)
{
	wrmsrl(MSR_PKRS, bulkhead_root.core_rights);
}

static void activate(const struct holdings *holdings, bool enforce)
{
	struct bulkhead_labels core = bulkhead_core_labels();
	unsigned int i;

	for (i = 0; i < holdings->count; i++)
		bulkhead_retag(holdings->all[i].memory, holdings->all[i].size, holdings->all[i].key);
	bulkhead_retag(&bulkhead_root, sizeof(bulkhead_root), BULKHEAD_KEY_MONITOR);
	bulkhead_root.enforcing = enforce;
	cpus_read_lock();
	/* Pairs with every reader of the state, each of which looks at this first. */
	smp_store_release(&bulkhead_root.active, true);
	on_each_cpu(take_core_rights, NULL, true);
	cpus_read_unlock();
	bulkhead_key_percpu_pools();
	bulkhead_place_locals(&core, BULKHEAD_CORE);
	bulkhead_guard_pointers(&core, BULKHEAD_CORE);
}

static int refuse(char *message, int error, const char *why, const char *detail)
{
	snprintf(message, BULKHEAD_MESSAGE_SIZE, "%s%s\n", why, detail);
	return error;
}

static int read_policy(struct holdings *holdings, const char __user *blob, size_t size,
		       char *message)
{
	void *copy = acquire(holdings, 1, size);
	const char *fault;

	if (!copy)
		return -ENOMEM;
	if (copy_from_user(copy, blob, size))
		return -EFAULT;
	fault = bulkhead_parse_blob(copy, size, &bulkhead_root.policy);
	if (fault)
		return refuse(message, -EINVAL, "not a valid policy blob: ", fault);
	if (memcmp(bulkhead_root.policy.fingerprint, fingerprint, sizeof(fingerprint)))
		return refuse(message, -ENOEXEC, "the policy was made for another kernel build",
			      "");
	/* A page's record has 16 bits for its owner. */
	if (bulkhead_root.policy.nr_compartments >= U16_MAX)
		return refuse(message, -EFBIG, "the policy has more than 65,534 compartments", "");
	return 0;
}

static int load_locked(const char __user *blob, size_t size, bool enforce, char *message)
{
	struct holdings holdings = {};
	int error;

	if (bulkhead_why_unavailable())
		return refuse(message, -EOPNOTSUPP, bulkhead_why_unavailable(), "");
	if (bulkhead_root.active)
		return refuse(message, -EBUSY, "a policy is loaded already, until reboot", "");
	if (bulkhead_earlier_module())
		return refuse(message, -EBUSY, "the policy must load before any module; unload ",
			      bulkhead_earlier_module());
	if (size > BULKHEAD_MAX_BLOB)
		return refuse(message, -EFBIG, "the blob is too large", "");
	error = read_policy(&holdings, blob, size, message) ?: build_state(&holdings);
	if (!error) {
		activate(&holdings, enforce);
		return 0;
	}
	memset(&bulkhead_root, 0, sizeof(bulkhead_root));
	while (holdings.count)
		vfree(holdings.all[--holdings.count].memory);
	return error;
}

/* On failure nothing has changed, and @message may say why. */
int bulkhead_load(const char __user *blob, size_t size, bool enforce, char *message)
{
	int error;

	mutex_lock(&bulkhead_mutex);
	error = load_locked(blob, size, enforce, message);
	mutex_unlock(&bulkhead_mutex);
	return error;
}
