// SPDX-License-Identifier: GPL-2.0
/* /proc/bulkhead, which bulkheadctl uses. */

#include <linux/capability.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "entry/services.h"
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

static int enforce(char *message)
{
	if (READ_ONCE(bulkhead_root.active))
		return bulkhead_service(BULKHEAD_ENFORCE, NULL);
	strscpy(message, "no policy is loaded\n", BULKHEAD_MESSAGE_SIZE);
	return -ENOENT;
}

static int load(const char __user *buffer, size_t size, bool enforcing, char *message)
{
	/* Of one that is too large, only the size is looked at. */
	void *blob = vmemdup_user(buffer, size > BULKHEAD_MAX_BLOB ? 0 : size);
	int error;

	if (IS_ERR(blob))
		return PTR_ERR(blob);
	error = bulkhead_load(blob, size, enforcing, message);
	kvfree(blob);
	return error;
}

static ssize_t control_write(struct file *file, const char __user *buffer, size_t size,
			     loff_t *unused)
{
	char *message = file->private_data, start[16] = "";
	size_t auditing, enforcing;
	int error = -EINVAL;

	message[0] = '\0';
	if (copy_from_user(start, buffer, min(size, sizeof(start) - 1)))
		return -EFAULT;
	auditing = str_has_prefix(start, "load audit\n");
	enforcing = str_has_prefix(start, "load enforce\n");
	if (auditing || enforcing)
		error = load(buffer + auditing + enforcing, size - auditing - enforcing, enforcing,
			     message);
	else if (!strcmp(start, "enforce\n"))
		error = enforce(message);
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
	seq_printf(file, "policy: %32phN\n", bulkhead_root.policy.fingerprint);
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
	bulkhead_for_each_module(module)
		if (module->compartment == BULKHEAD_CORE)
			seq_printf(file, "unconfined module: %s\n", module->module->name);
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
