// SPDX-License-Identifier: GPL-2.0
/* A read of /proc/blocker sleeps in the module until `release`. A timer keeps calling it meanwhile. */

#include <linux/proc_fs.h>
#include <linux/timer.h>
#include <linux/wait.h>

#include "action.h"

static DECLARE_WAIT_QUEUE_HEAD(sleepers);
static bool is_released;
static atomic_t blocked;
module_param_named(blocked, blocked.counter, int, 0400);

/* Each tick sets the next, so they end if one is dropped. */
static unsigned int ticks;
module_param(ticks, uint, 0400);

static void tick(struct timer_list *timer)
{
	WRITE_ONCE(ticks, ticks + 1);
	mod_timer(timer, jiffies + 1);
}

static DEFINE_TIMER(ticker, tick);

static ssize_t block(struct file *file, char __user *buffer, size_t size, loff_t *offset)
{
	int error;

	atomic_inc(&blocked);
	error = wait_event_killable(sleepers, READ_ONCE(is_released));
	atomic_dec(&blocked);
	return error ?: 1;
}

ACTION(release)
{
	WRITE_ONCE(is_released, true);
	wake_up_all(&sleepers);
	return 0;
}

static int __init blocker_init(void)
{
	static const struct proc_ops operations = { .proc_read = block };

	if (!proc_create("blocker", 0400, NULL, &operations))
		return -ENOMEM;
	mod_timer(&ticker, jiffies + 1);
	return 0;
}
module_init(blocker_init);

static void __exit blocker_exit(void)
{
	remove_proc_entry("blocker", NULL);
	del_timer_sync(&ticker);
}
module_exit(blocker_exit);

MODULE_LICENSE("GPL");
