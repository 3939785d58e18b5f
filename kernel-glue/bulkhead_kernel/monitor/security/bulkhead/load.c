// SPDX-License-Identifier: GPL-2.0
/* Loads a policy. All that can fail comes before the first change of a key that matters. */

#include <linux/cpu.h>
#include <linux/kallsyms.h>
#include <linux/sort.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "calls.h"
#include "fingerprint.h"
#include "keys.h"
#include "load.h"
#include "log.h"
#include "module.h"
#include "stacks.h"

static const u8 fingerprint[] = BULKHEAD_FINGERPRINT;

/* The memory that will be the monitor's. */
struct holdings {
	struct bulkhead_span spans[7];
	unsigned int count;
	bool failed;
};

static void *acquire(struct holdings *holdings, size_t size)
{
	void *memory = vzalloc(size + 1);

	holdings->spans[holdings->count++] = (struct bulkhead_span){ (unsigned long)memory, size };
	holdings->failed |= !memory;
	return memory;
}

/* Counts the addresses of the core's functions, and lists them once there is room. */
static int add_entries(void *unused, const char *name, struct module *module, unsigned long address)
{
	struct bulkhead_slice run = bulkhead_find_functions(BULKHEAD_CORE, name);
	u32 i;

	for (i = run.first; i < run.first + run.length; i++, bulkhead_root.nr_entries++)
		if (bulkhead_root.entries)
			bulkhead_root.entries[bulkhead_root.nr_entries] =
				(struct bulkhead_entry){ address, address, i };
	return 0;
}

static int build_state(struct holdings *holdings)
{
	struct bulkhead_root *root = &bulkhead_root;
	unsigned int cpu;

	kallsyms_on_each_symbol(add_entries, NULL);
	root->entries = acquire(holdings, array_size(root->nr_entries, sizeof(*root->entries)));
	root->domains = acquire(holdings, root->policy.nr_compartments * sizeof(*root->domains));
	root->cpus = acquire(holdings, (size_t)nr_cpu_ids << CPU_SHIFT);
	root->calls = acquire(holdings, BULKHEAD_MAX_CALLS * sizeof(*root->calls));
	root->stacks = acquire(holdings, sizeof(*root->stacks));
	root->log = acquire(holdings, sizeof(*root->log));
	if (holdings->failed)
		return -ENOMEM;
	root->nr_entries = 0;
	kallsyms_on_each_symbol(add_entries, NULL);
	sort(root->entries, root->nr_entries, sizeof(*root->entries), bulkhead_compare_addresses,
	     NULL);
	for_each_possible_cpu(cpu)
		bulkhead_cpu(cpu)->rights = RIGHTS_CORE;
	bulkhead_sort_labels();
	return bulkhead_prepare_keys();
}

static void take_core_rights(void *unused)
{
	wrmsrl(MSR_PKRS, RIGHTS_CORE);
}

static void activate(const struct holdings *holdings, bool enforce)
{
	unsigned int i;

	for (i = 0; i < holdings->count; i++)
		bulkhead_set_key((void *)holdings->spans[i].start, holdings->spans[i].size,
				 BULKHEAD_KEY_MONITOR);
	bulkhead_set_key(&bulkhead_root, sizeof(bulkhead_root), BULKHEAD_KEY_MONITOR);
	bulkhead_flush_keys();
	bulkhead_root.enforcing = enforce;
	cpus_read_lock();
	/* Pairs with every reader of the state, each of which looks at this first. */
	smp_store_release(&bulkhead_root.active, true);
	on_each_cpu(take_core_rights, NULL, true);
	cpus_read_unlock();
}

static int refuse(char *message, int error, const char *why, const char *detail)
{
	snprintf(message, BULKHEAD_MESSAGE_SIZE, "%s%s\n", why, detail);
	return error;
}

static int read_policy(struct holdings *holdings, const char __user *blob, size_t size,
		       char *message)
{
	void *copy = acquire(holdings, size);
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
		vfree((void *)holdings.spans[--holdings.count].start);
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
