/* SPDX-License-Identifier: GPL-2.0 */
/* Makes a module of a file that Linux only builds in. */

#include <linux/module.h>

MODULE_LICENSE("GPL");
