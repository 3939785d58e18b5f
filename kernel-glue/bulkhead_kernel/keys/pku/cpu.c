// SPDX-License-Identifier: GPL-2.0
/* Finds user keys, and takes PKRU from the processes for as long as the kernel runs. */

#include <linux/export.h>
#include <asm/bulkhead/keys.h>
#include <asm/processor.h>

#include "state/root.h"

#define CPUID_7_ECX_PKU	BIT(3)

bool bulkhead_has_pku __ro_after_init;
int bulkhead_process_keys __ro_after_init = 16;

EXPORT_FROM_ASSEMBLY(bulkhead_open_process);
EXPORT_FROM_ASSEMBLY(bulkhead_close_process);

static bool cpu_has_keys(void)
{
	return cpuid_eax(0) >= 7 && cpuid_ecx(7) & CPUID_7_ECX_PKU;
}

const char *bulkhead_why_no_keys(void)
{
	if (bulkhead_has_pku)
		return NULL;
	return cpu_has_keys() ? "user protection keys are off; boot without nopku or noxsave" :
				"this CPU has no user protection keys (PKU)";
}

bool bulkhead_wants_two_roots(void)
{
	return !bulkhead_is_turned_off && cpu_has_keys();
}

/* If it returns true, SMEP and SMAP stay off, since they would keep the kernel from its own pages. */
bool bulkhead_claim_pku(bool is_disabled)
{
	if (!bulkhead_has_pku && !is_disabled && !bulkhead_is_turned_off &&
	    boot_cpu_has(X86_FEATURE_PTI) && boot_cpu_has(X86_FEATURE_PKU)) {
		setup_force_cpu_cap(X86_FEATURE_BULKHEAD_PKU);
		bulkhead_has_pku = true;
		bulkhead_process_keys = PROCESS_KEYS;
	}
	return bulkhead_has_pku;
}

/* It becomes a trap when a policy loads. */
static noinline void write_register(u32 value)
{
	asm volatile("wrpkru" : : "a" (value), "c" (0), "d" (0) : "memory");
}

void bulkhead_turn_keys_on(void)
{
	write_register(RIGHTS_MONITOR);
}

u32 bulkhead_read_pkru(void)
{
	u32 value;

	if (bulkhead_has_pku)
		return this_cpu_read(cpu_tss_rw.x86_tss.reserved2);
	asm volatile("rdpkru" : "=a" (value) : "c" (0) : "rdx");
	return value;
}

void bulkhead_write_pkru(u32 value)
{
	if (bulkhead_has_pku)
		this_cpu_write(cpu_tss_rw.x86_tss.reserved2, value);
	else
		write_register(value);
}

bool bulkhead_is_guarded(const u8 *at)
{
	/* `cli` after a wrpkru, and `test $2, %ah` after the others. */
	return at[1] == 0x01 ? at[3] == 0xfa : !memcmp(at + 3, "\xf6\xc4\x02", 3);
}
