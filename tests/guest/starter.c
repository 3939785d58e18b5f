// SPDX-License-Identifier: GPL-2.0
/* Writes an address that it is given, from its init function. */

#include "action.h"

static unsigned long address;
module_param(address, ulong, 0);

static int __init starter_init(void)
{
	return flip(address);
}
module_init(starter_init);

MODULE_LICENSE("GPL");
