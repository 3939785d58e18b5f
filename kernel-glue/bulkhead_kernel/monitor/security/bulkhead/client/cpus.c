// SPDX-License-Identifier: GPL-2.0
/*
 * Starting a CPU from reset takes code that loads any root and writes any MSR. With a policy there is
 * none. So an offline CPU waits with its state and its keys, and an NMI sends it to Linux's start in C.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/delay.h>
#include <asm/apic.h>
#include <asm/irq_vectors.h>
#include <asm/sync_core.h>
#include <asm/tlbflush.h>

#include "gates/gates.h"
#include "linux/port.h"

#define PATIENCE_MS	10000
#define NMI_EVERY_MS	100

/* Where the CPU is to start. It takes that away itself. */
static DEFINE_PER_CPU(void *, starts);

void bulkhead_restart_if_asked(void)
{
	void *start = xchg(raw_cpu_ptr(&starts), NULL);

	if (!start)
		return;
	/* It may have waited since before the policy, and comes back with the core's rights. */
	sync_core();
	__flush_tlb_all();
	bulkhead_service(BULKHEAD_DO_NOTHING, NULL);
	bulkhead_start_over(task_pt_regs(current), start);
}

int bulkhead_restart_cpu(unsigned int cpu, void (*start)(void *unused))
{
	void **asked = per_cpu_ptr(&starts, cpu);
	unsigned int waited;

	if (!cpumask_test_cpu(cpu, &cpus_booted_once_mask)) {
		pr_notice("a policy rules out starting a CPU that has not run since boot\n");
		return -EPERM;
	}
	xchg(asked, start);
	/* An NMI may come just before the CPU halts. */
	for (waited = 0; READ_ONCE(*asked) && waited < PATIENCE_MS; waited++) {
		if (waited % NMI_EVERY_MS == 0)
			bulkhead_send_ipis(cpumask_of(cpu), NMI_VECTOR);
		usleep_range(USEC_PER_MSEC, 2 * USEC_PER_MSEC);
	}
	if (!xchg(asked, NULL))
		return 0;
	pr_err("CPU %u has been reset, and cannot start while there is a policy\n", cpu);
	return -EIO;
}
