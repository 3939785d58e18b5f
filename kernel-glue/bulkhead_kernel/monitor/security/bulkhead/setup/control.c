// SPDX-License-Identifier: GPL-2.0
/* /proc/bulkhead, which bulkheadctl uses. */

#include <linux/capability.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/security.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "entry/services.h"
#include "gates/supply.h"
#include "memory/spaces.h"
#include "setup/inspect.h"
#include "setup/load.h"
#include "setup/report.h"
#include "state/keys.h"
#include "state/log.h"
#include "state/modules.h"

static int control_open(struct inode *inode, struct file *file)
{
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	/* The reason for the last failure, which a read returns. */
	file->private_data = kzalloc(BULKHEAD_MESSAGE_SIZE, GFP_KERNEL);
	return file->private_data ? stream_open(inode, file) : -ENOMEM;
}
BULKHEAD_CALLBACK(control_open);

static int control_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}
BULKHEAD_CALLBACK(control_release);

static ssize_t control_read(struct file *file, char __user *buffer, size_t size, loff_t *unused)
{
	char *message = file->private_data;

	size = min(size, strnlen(message, BULKHEAD_MESSAGE_SIZE));
	if (copy_to_user(buffer, message, size))
		return -EFAULT;
	message[0] = '\0';
	return size;
}
BULKHEAD_CALLBACK(control_read);

/* The monitor cannot tell whether another policy is the wider one, so each counts as that. */
static int may_loosen(const struct file *file, char *message)
{
	if (!file_ns_capable(file, &init_user_ns, CAP_MAC_ADMIN) || !capable(CAP_MAC_ADMIN))
		return bulkhead_explain(message, -EPERM, "that takes CAP_MAC_ADMIN");
	if (security_locked_down(LOCKDOWN_MODULE_SIGNATURE))
		return bulkhead_explain(message, -EPERM, "under lockdown, that takes a reboot");
	return 0;
}

static int set_mode_of(char *module, enum bulkhead_service service, const char *state, char *message)
{
	u32 compartment;

	strreplace(module, '-', '_');
	compartment = bulkhead_compartment_of(module);
	if (compartment == BULKHEAD_NONE || compartment == BULKHEAD_CORE)
		return bulkhead_explain(message, -ENOENT, "the policy has no such module");
	if (!bulkhead_root.enforcing)
		return bulkhead_explain(message, -EINVAL, "all modules are in audit; run `bulkheadctl enforce` first");
	pr_notice("bulkhead: %s is now %s\n", bulkhead_compartment_name(compartment), state);
	return bulkhead_service_for(service, compartment);
}

/* @mode is empty if the request has none. */
static int load(const struct file *file, const char __user *buffer, size_t size, const char *mode)
{
	char *message = file->private_data;
	int error = bulkhead_root.active ? may_loosen(file, message) : 0;
	void *blob;

	if (error)
		return error;
	if (bulkhead_root.enforcing && !strcmp(mode, "audit"))
		return bulkhead_explain(message, -EPERM, "there is no way back from enforce; leave --mode out");
	/* Of one that is too large, only the size is looked at. */
	blob = vmemdup_user(buffer, size > BULKHEAD_MAX_BLOB ? 0 : size);
	if (IS_ERR(blob))
		return PTR_ERR(blob);
	error = bulkhead_load(blob, size, !strcmp(mode, "enforce"), message);
	kvfree(blob);
	return error;
}

/* A request is a line of one or two words. A blob follows `load`. */
static int obey(const struct file *file, char *line, const char __user *rest, size_t size)
{
	char *message = file->private_data, *verb = strsep(&line, " ");

	if (!strcmp(verb, "load") && (!line || !strcmp(line, "audit") || !strcmp(line, "enforce")))
		return load(file, rest, size, line ?: "");
	if (size || (!line && strcmp(verb, "enforce")))
		return -EINVAL;
	if (!bulkhead_root.active)
		return bulkhead_explain(message, -ENOENT, "no policy is loaded");
	if (!line)
		return bulkhead_enforce_all();
	if (!strcmp(verb, "enforce"))
		return set_mode_of(line, BULKHEAD_ENFORCE_ONE, "in enforce", message);
	if (!strcmp(verb, "audit"))
		return may_loosen(file, message) ?: set_mode_of(line, BULKHEAD_AUDIT_ONE, "in audit", message);
	if (!strcmp(verb, "resume"))
		return may_loosen(file, message) ?: set_mode_of(line, BULKHEAD_LIFT_FENCE, "unfenced", message);
	return -EINVAL;
}

static ssize_t control_write(struct file *file, const char __user *buffer, size_t size,
			     loff_t *unused)
{
	char *message = file->private_data, line[16 + MODULE_NAME_LEN] = "", *end;
	size_t length;
	int error;

	message[0] = '\0';
	if (copy_from_user(line, buffer, min(size, sizeof(line) - 1)))
		return -EFAULT;
	end = strchr(line, '\n');
	if (!end)
		return -EINVAL;
	*end = '\0';
	length = end + 1 - line;
	mutex_lock(&bulkhead_mutex);
	error = obey(file, line, buffer + length, size - length);
	mutex_unlock(&bulkhead_mutex);
	return error ?: size;
}
BULKHEAD_CALLBACK(control_write);

static const struct proc_ops control_ops = {
	.proc_open = control_open,
	.proc_read = control_read,
	.proc_write = control_write,
	.proc_release = control_release,
};

static bool is_present(u32 compartment)
{
	const struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];

	return domain->key && (domain->nr_modules || domain->nr_pages);
}

static void show_compartment(struct seq_file *file, u32 compartment)
{
	const struct bulkhead_domain *domain = &bulkhead_root.domains[compartment];

	seq_printf(file, "compartment %s: key %u, rights 0x%08x, home %u",
		   bulkhead_compartment_name(compartment), domain->key, domain->rights,
		   bulkhead_root.policy.compartments[compartment].home);
	if (!domain->nr_modules)
		seq_printf(file, ", unloaded, but %lu pages are still its own", domain->nr_pages);
	seq_putc(file, '\n');
}

static void show_failures(struct seq_file *file, u32 compartment)
{
	struct bulkhead_supply __percpu *supplies = bulkhead_supplies[bulkhead_party_of(compartment)];
	const char *name = bulkhead_compartment_name(compartment), *unsafe = NULL;
	u64 unwound = 0, refused = 0;
	unsigned int cpu;

	if (!supplies)
		return;
	for_each_possible_cpu(cpu) {
		unwound += per_cpu_ptr(supplies, cpu)->unwound;
		refused += per_cpu_ptr(supplies, cpu)->refused;
		unsafe = per_cpu_ptr(supplies, cpu)->unsafe ?: unsafe;
	}
	if (unwound || refused)
		seq_printf(file, "failed: %s, %llu calls unwound, %llu refused\n", name, unwound, refused);
	if (unsafe)
		seq_printf(file, "not unwound: %s, since %s\n", name, unsafe);
}

static void show_module(struct seq_file *file, const struct bulkhead_module *module)
{
	if (module->compartment == BULKHEAD_CORE)
		seq_printf(file, "unconfined module: %s\n", module->module->name);
	else if (module->fence)
		seq_printf(file, "%s: %s\n", module->fence == BULKHEAD_FENCED ?
			   "fenced module" : "unloaded, and kept in memory", module->module->name);
}

static void show_space(struct seq_file *file, u32 space)
{
	const u16 *residents = bulkhead_root.spaces[space].residents;
	u32 key;

	seq_printf(file, "space %u: root 0x%llx, holds", space, PFN_PHYS(bulkhead_root_of(space)));
	for (key = BULKHEAD_FIRST_KEY; key < BULKHEAD_KEYS; key++)
		if (residents[key] && is_present(residents[key] - 1))
			seq_printf(file, " %s", bulkhead_compartment_name(residents[key] - 1));
	seq_putc(file, '\n');
}

static int show_status(struct seq_file *file, void *unused)
{
	const struct bulkhead_module *module;
	u32 i;

	mutex_lock(&bulkhead_mutex);
	if (!bulkhead_root.active) {
		seq_printf(file, "mode: off, because %s\n",
			   bulkhead_why_unavailable() ?: "no policy is loaded");
		goto unlock;
	}
	seq_printf(file, "mode: %s\n", bulkhead_root.enforcing ? "enforce" : "audit");
	seq_printf(file, "back end: %s, processes have %d of 16 keys\n", BULKHEAD_BACKEND, PROCESS_KEYS);
	if (BULKHEAD_GUARDS_MODULES)
		seq_printf(file, "returns: scope %s, in modules%s\n", BULKHEAD_RETURN_SCOPE,
			   BULKHEAD_GUARDS_CORE ? " and the core" : "");
	seq_printf(file, "policy: %32phN\n", bulkhead_root.policy.fingerprint);
	if (bulkhead_root.edition_number)
		seq_printf(file, "replaced: %u times\n", bulkhead_root.edition_number);
	seq_printf(file, "log: %u records, %llu lost\n", bulkhead_root.log->length,
		   bulkhead_root.log->lost);
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		if (is_present(i))
			show_compartment(file, i);
	for (i = 0; i < bulkhead_root.nr_spaces; i++)
		if (bulkhead_root.spaces[i].is_ready)
			show_space(file, i);
	for (i = BULKHEAD_FIRST_KEY; i < BULKHEAD_KEYS; i++)
		if (bulkhead_root.idle_keys & BIT(i))
			seq_printf(file, "idle key: %u, since the kernel was built for %s\n", i,
				   "other classes; its objects are mediated");
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		if (bulkhead_root.domains[i].is_audited)
			seq_printf(file, "in audit: %s\n", bulkhead_compartment_name(i));
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		show_failures(file, i);
	bulkhead_for_each_module(module)
		show_module(file, module);
unlock:
	mutex_unlock(&bulkhead_mutex);
	return 0;
}
BULKHEAD_CALLBACK(show_status);

static int __init control_init(void)
{
	struct proc_dir_entry *folder = proc_mkdir("bulkhead", NULL);

	if (!folder || !proc_create("control", 0600, folder, &control_ops) ||
	    !proc_create_single("status", 0400, folder, show_status) ||
	    !proc_create_single("stats", 0400, folder, bulkhead_show_stats) ||
	    !proc_create_single("check", 0400, folder, bulkhead_show_inspection) ||
	    !proc_create_single("log", 0400, folder, bulkhead_show_log))
		return -ENOMEM;
	return 0;
}
device_initcall(control_init);
