// SPDX-License-Identifier: GPL-2.0
/* The core has a gate to this file's mark(), and none to that of namesake_other.c. */

#include <linux/workqueue.h>

#include "action.h"

bool namesake_was_called;

static void mark(struct work_struct *unused)
{
	WRITE_ONCE(namesake_was_called, true);
}

/* @number is a function, or 0 for this file's. */
ACTION(run)
{
	static struct work_struct work;

	INIT_WORK(&work, number ? (work_func_t)number : mark);
	schedule_work(&work);
	flush_work(&work);
	return xchg(&namesake_was_called, false) ? 0 : -EIO;
}

MODULE_LICENSE("GPL");
