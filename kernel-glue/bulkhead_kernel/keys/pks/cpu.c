// SPDX-License-Identifier: GPL-2.0
/* Finds supervisor keys, and turns them on. */

#include <asm/processor.h>
#include <asm/tlbflush.h>

#include "state/layout.h"

#define CPUID_7_ECX_PKS	BIT(31)

const char *bulkhead_why_no_keys(void)
{
	if (cpuid_eax(0) < 7 || !(cpuid_ecx(7) & CPUID_7_ECX_PKS))
		return "this CPU has no supervisor protection keys (PKS)";
	return NULL;
}

void bulkhead_turn_keys_on(void)
{
	wrmsrl(MSR_PKRS, RIGHTS_MONITOR);
	cr4_set_bits(CR4_KEYS);
}
