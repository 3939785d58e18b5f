// SPDX-License-Identifier: GPL-2.0
/* Linux exports this only if LKDTM is configured in. No test has LKDTM call it. */

#include <linux/bug.h>
#include <asm/special_insns.h>

void native_write_cr4(unsigned long value)
{
	WARN_ON_ONCE(true);
}
