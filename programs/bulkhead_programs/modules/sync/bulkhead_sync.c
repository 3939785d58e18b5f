// SPDX-License-Identifier: GPL-2.0
/*
 * Lets a thread take rights from the other threads of its process, without waking any. Each one's
 * PKRU changes on its way back from the kernel.
 *
 * The work may be due at any later time, so the module cannot be unloaded.
 */

#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/task_work.h>
#include <asm/pkru.h>

/* Its argument has the bits to set in PKRU. */
#define BULKHEAD_NARROW _IO('b', 1)

struct narrowing {
	struct callback_head work;
	u32 bits;
};

static void narrow(struct callback_head *work)
{
	struct narrowing *given = container_of(work, struct narrowing, work);

	write_pkru(read_pkru() | given->bits);
	kfree(given);
}

static long narrow_all(struct file *file, unsigned int command, unsigned long bits)
{
	struct task_struct *thread;
	long error = 0;

	if (command != BULKHEAD_NARROW || bits > U32_MAX)
		return -EINVAL;
	rcu_read_lock();
	for_each_thread(current, thread) {
		struct narrowing *each = kmalloc(sizeof(*each), GFP_NOWAIT | __GFP_ACCOUNT);

		if (!each) {
			error = -ENOMEM;
			break;
		}
		init_task_work(&each->work, narrow);
		each->bits = bits;
		if (task_work_add(thread, &each->work, TWA_RESUME))
			kfree(each);
	}
	rcu_read_unlock();
	/* After this, each thread that was running has entered the kernel. */
	kick_all_cpus_sync();
	return error;
}

static const struct file_operations operations = {
	.unlocked_ioctl = narrow_all,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "bulkhead-sync",
	.fops = &operations,
	.mode = 0666,
};

static int __init start(void)
{
	return cpu_feature_enabled(X86_FEATURE_OSPKE) ? misc_register(&device) : -ENODEV;
}
module_init(start);

MODULE_DESCRIPTION("Narrows the protection keys of a process's threads");
MODULE_LICENSE("GPL");
