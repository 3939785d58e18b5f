// SPDX-License-Identifier: GPL-2.0
/* Registers a gate that its code does not use, and that the policy so does not have. */

#include <linux/module.h>

asm(".pushsection .bulkhead.imports, \"a\"\n"
	".quad commit_creds\n"
	".popsection");

MODULE_LICENSE("GPL");
