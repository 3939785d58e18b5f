// SPDX-License-Identifier: GPL-2.0
/* Copies of it, under other names, fill a kernel with compartments. Each writes its own variable. */

#include <linux/module.h>

static long runs;

static int __init start(void)
{
	WRITE_ONCE(runs, READ_ONCE(runs) + 1);
	return READ_ONCE(runs) == 1 ? 0 : -EIO;
}
module_init(start);

static void __exit stop(void)
{
}
module_exit(stop);

MODULE_LICENSE("GPL");
