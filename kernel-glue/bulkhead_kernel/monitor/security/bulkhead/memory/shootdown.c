// SPDX-License-Identifier: GPL-2.0
/*
 * Keys change in fault handlers and in allocators, with interrupts off and locks held. An ordinary
 * IPI could wait for ever there, on a CPU that spins for one of those locks. So this uses NMIs.
 *
 * QEMU flushes its TLB too often to show a mistake here. tests/models/shootdown.py explores every
 * order of these steps instead.
 */

#include <linux/cpumask.h>
#include <linux/smp.h>
#include <asm/apic.h>
#include <asm/nmi.h>
#include <asm/tlbflush.h>
#include <asm/tsc.h>

#include "linux/port.h"
#include "memory/shootdown.h"
#include "state/root.h"

/* Beyond this, dropping every entry is quicker. */
#define MAX_PAGES	32

/* Guarded by the tables' lock. A size of 0 means everything. */
static unsigned long request_start;
static size_t request_size;
/* Each CPU clears its own bit, once it has flushed. */
static struct cpumask waiting, targets;

/* When the CPU last answered, by its time-stamp counter. */
static DEFINE_PER_CPU(u64, answered);

static void flush_request(void)
{
	size_t offset;

	if (!request_size)
		__flush_tlb_all();
	for (offset = 0; offset < request_size; offset += PAGE_SIZE)
		flush_tlb_one_kernel(request_start + offset);
}

static int answer(unsigned int type, struct pt_regs *regs)
{
	unsigned int cpu = smp_processor_id();

	if (!cpumask_test_cpu(cpu, &waiting))
		return NMI_DONE;
	/* The request was written before the bit. */
	smp_rmb();
	flush_request();
	this_cpu_write(answered, rdtsc());
	cpumask_clear_cpu(cpu, &waiting);
	return NMI_HANDLED;
}
BULKHEAD_CALLBACK(answer);

/* Another NMI may have answered a request, just before the request's own came. */
static int claim_late(unsigned int type, struct pt_regs *regs)
{
	return rdtsc() - this_cpu_xchg(answered, 0) < tsc_khz ? NMI_HANDLED : NMI_DONE;
}
BULKHEAD_CALLBACK(claim_late);

int bulkhead_prepare_shootdowns(void)
{
	static bool registered;
	int error = registered ? 0 : register_nmi_handler(NMI_LOCAL, answer, 0, "bulkhead") ?:
				     register_nmi_handler(NMI_UNKNOWN, claim_late, 0, "bulkhead");

	registered = !error;
	return error;
}

/* Returns once no CPU can use an older entry for the range, or with a size of 0 for any address. */
void bulkhead_shoot_down(unsigned long start, size_t size)
{
	/* Loading a policy ends with a flush on every CPU. */
	if (!bulkhead_root.active)
		return;
	request_start = start;
	request_size = size > MAX_PAGES * PAGE_SIZE ? 0 : size;
	cpumask_andnot(&targets, cpu_online_mask, cpumask_of(smp_processor_id()));
	/* The new keys and the request, and then the bits. */
	smp_wmb();
	cpumask_copy(&waiting, &targets);
	if (!cpumask_empty(&targets))
		bulkhead_send_ipis(&targets, NMI_VECTOR);
	flush_request();
	/* A panic takes CPUs offline without stopping this one. */
	while (cpumask_intersects(&waiting, cpu_online_mask))
		cpu_relax();
}
