// SPDX-License-Identifier: GPL-2.0
/*
 * What the machine must not be doing while it has a policy. Each such use would run code, load a root
 * or write memory behind the monitor's back. It is refused, and its option stays.
 *
 * EFI's firmware has its own page tables and code, and KVM its own privileged instructions. Memory
 * hotplug, KFENCE, mmiotrace and the firmware's error reports change page tables in an NMI, or lose
 * a page's key. perf's precise sampling and branch trace store map memory a second time.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/bulkhead_tracing.h>
#include <linux/cc_platform.h>
#include <linux/cpu.h>
#include <linux/efi.h>
#include <linux/memory.h>
#include <asm/hypervisor.h>

#include "linux/port.h"
#include "setup/edition.h"
#include "setup/machine.h"

/* A use that began while no policy was due. */
static const char *begun;

bool bulkhead_rules_out(const char *use)
{
	if (!bulkhead_is_due())
		return false;
	pr_notice_ratelimited("a policy rules out %s\n", use);
	return true;
}

bool bulkhead_may_begin(const char *use)
{
	if (bulkhead_rules_out(use))
		return false;
	WRITE_ONCE(begun, use);
	return true;
}

static const char *why_unfit(void)
{
	if (!boot_cpu_has(X86_FEATURE_FSGSBASE))
		return "the monitor needs FSGSBASE; boot without nofsgsbase";
	if (boot_cpu_has(X86_FEATURE_PTI) && !BULKHEAD_TWO_ROOTS)
		return "page-table isolation is on, which no CPU with PKS needs; boot with pti=auto";
	/* A guest's entry and exit load CR3. Nothing can set the bit later. */
	if (__rdmsr(MSR_EFER) & EFER_SVME)
		return "AMD's virtualisation is on; boot with bulkhead=audit or bulkhead=enforce";
	/* Entry code would write the MSR itself. */
	if (boot_cpu_has(X86_FEATURE_KERNEL_IBRS))
		return "legacy IBRS is on; boot with spectre_v2=retpoline, if the CPU is safe with that";
	if (cc_platform_has(CC_ATTR_MEM_ENCRYPT))
		return "the monitor cannot run in encrypted memory";
	if (hypervisor_is_type(X86_HYPER_MS_HYPERV))
		return "Hyper-V's hypercall page cannot be confined";
	if (nr_cpu_ids > ARRAY_SIZE(bulkhead_switchboard.gs_bases))
		return "the monitor takes 4,096 CPUs at most; boot with possible_cpus=4096";
	if (bulkhead_nr_probes)
		return "a kprobe is planted; remove it first";
	return bulkhead_unfit_feature();
}

int bulkhead_check_machine(char *message)
{
	const char *why = bulkhead_why_unavailable() ?: why_unfit();

	if (why)
		return bulkhead_explain(message, -EOPNOTSUPP, "%s", why);
	if (READ_ONCE(begun))
		return bulkhead_explain(message, -EBUSY,
					"%s has been used; boot with bulkhead=audit or bulkhead=enforce",
					begun);
	return 0;
}

/* Linux takes an offline range out of the direct map, with whatever keys it has. */
static int on_memory(struct notifier_block *block, unsigned long event, void *data)
{
	return event == MEM_GOING_OFFLINE && bulkhead_rules_out("taking memory offline") ?
		       notifier_from_errno(-EPERM) : NOTIFY_OK;
}
BULKHEAD_CALLBACK(on_memory);

static void hide_feature(unsigned int feature)
{
	unsigned int cpu;

	if (!boot_cpu_has(feature) || !bulkhead_rules_out("running guests with KVM"))
		return;
	/* Not by clear_cpu_cap(), which is for features that code has yet to be patched for. */
	set_bit(feature, (unsigned long *)cpu_caps_cleared);
	clear_bit(feature, (unsigned long *)boot_cpu_data.x86_capability);
	for_each_possible_cpu(cpu)
		clear_bit(feature, (unsigned long *)cpu_data(cpu).x86_capability);
}

/* These end with the first policy, so that booting has had them. */
void bulkhead_restrict_machine(void)
{
	static struct notifier_block memory = { .notifier_call = on_memory };

	register_memory_notifier(&memory);
	/* KVM's modules then neither load by themselves, nor get as far as an instruction. */
	hide_feature(X86_FEATURE_VMX);
	hide_feature(X86_FEATURE_SVM);
#ifdef CONFIG_EFI
	if (efi_enabled(EFI_RUNTIME_SERVICES) && bulkhead_rules_out("EFI's runtime services")) {
		if (efi_rt_services_supported(EFI_RT_SUPPORTED_GET_VARIABLE))
			efivars_generic_ops_unregister();
		efi.runtime_supported_mask = 0;
		clear_bit(EFI_RUNTIME_SERVICES, &efi.flags);
	}
#endif
}
