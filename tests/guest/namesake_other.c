// SPDX-License-Identifier: GPL-2.0
/* Has a function that is only ever printed. */

#include <linux/workqueue.h>

#include "action.h"

static void mark(struct work_struct *unused)
{
	WRITE_ONCE(namesake_was_called, true);
}

ACTION(report)
{
	pr_info("namesake: other=%p\n", mark);
	return 0;
}
