// SPDX-License-Identifier: GPL-2.0
/*
 * Pointer authentication for a CPU that has none. Linux exports no hook for an undefined
 * instruction, so ftrace takes the ones of ours from its handler.
 *
 * A process with signed addresses would crash without the module, so it cannot be unloaded.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/ftrace.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/sched.h>
#include <linux/uaccess.h>

#include "pac.h"

#ifndef CONFIG_ARM64_PTR_AUTH
#error "The keys need the room that CONFIG_ARM64_PTR_AUTH makes in each task."
#endif

static DEFINE_PER_CPU(unsigned long, traps);

static int count_traps(char *text, const struct kernel_param *parameter)
{
	unsigned long sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += per_cpu(traps, cpu);
	return sysfs_emit(text, "%lu\n", sum);
}

static const struct kernel_param_ops counting = { .get = count_traps };
module_param_cb(traps, &counting, NULL, 0400);

/*
 * Without the feature, Linux neither uses these fields nor shows them to ptrace, and fork and clone
 * copy them. Each exec changes self_exec_id.
 */
struct keys own_keys(void)
{
	struct ptrauth_keys_user *kept = &current->thread.keys_user;

	if (kept->apda.lo != current->self_exec_id + 1) {
		get_random_bytes(&kept->apia, sizeof(kept->apia));
		get_random_bytes(&kept->apib, sizeof(kept->apib));
		kept->apda.lo = current->self_exec_id + 1;
	}
	return (struct keys){ {{ kept->apia.lo, kept->apia.hi }}, {{ kept->apib.lo, kept->apib.hi }} };
}

/* Returns false, and leaves the pointer, if a check fails. */
bool perform(const struct keys *keys, unsigned int operation, u64 *pointer, u64 modifier)
{
	u64 bare = *pointer & ~PAC_CODE, code;

	if (operation >= PAC_STRIP) {
		*pointer = bare;
		return true;
	}
	code = siphash_2u64(bare, modifier, operation & 1 ? &keys->b : &keys->a) & PAC_CODE;
	if (operation < PAC_CHECK)
		/* As in hardware, an address that was out of range gets a wrong code. */
		*pointer = bare | (*pointer == bare ? code : code ^ BIT_ULL(54));
	else if (*pointer == (bare | code))
		*pointer = bare;
	else
		return false;
	return true;
}

/* Returns whether the process can go on. Otherwise Linux sends it SIGILL. */
static bool emulate(struct pt_regs *user)
{
	unsigned int pointer, modifier, operation;
	struct keys keys;
	u64 value;
	u32 word;

	/* If the page has just gone, the instruction is fetched again. */
	if (copy_from_user_nofault(&word, (void __user *)user->pc, sizeof(word)))
		return true;
	pointer = PAC_POINTER(word), modifier = PAC_MODIFIER(word), operation = PAC_OPERATION(word);
	if ((word & PAC_MARK_BITS) != PAC_MARK || pointer == 31)
		return false;
	this_cpu_inc(traps);
	keys = own_keys();
	value = modifier == pointer ? 0 : modifier == 31 ? user->sp : user->regs[modifier];
	if (!perform(&keys, operation, &user->regs[pointer], value)) {
		pr_info_ratelimited("%s[%d]: a changed return address, at %#llx\n", current->comm,
				    current->pid, user->pc);
		return false;
	}
	user->pc = (operation & ~1) == PAC_RETURN ? user->regs[pointer] : user->pc + 4;
	/* A debugger's single step ends here. */
	user->pstate &= ~DBG_SPSR_SS;
	return true;
}

static void notrace do_nothing(void)
{
}

static void notrace on_undefined(unsigned long address, unsigned long caller,
				 struct ftrace_ops *hook, struct ftrace_regs *saved)
{
#ifdef CONFIG_DYNAMIC_FTRACE_WITH_REGS
	struct pt_regs *user = (struct pt_regs *)ftrace_get_regs(saved)->regs[0];
#else
	struct pt_regs *user = (struct pt_regs *)ftrace_regs_get_argument(saved, 0);
#endif

	if (!user_mode(user) || compat_user_mode(user) || !emulate(user))
		return;
#ifdef CONFIG_DYNAMIC_FTRACE_WITH_REGS
	ftrace_get_regs(saved)->pc = (unsigned long)do_nothing;
#else
	ftrace_regs_set_instruction_pointer(saved, (unsigned long)do_nothing);
#endif
}

static struct ftrace_ops hook = {
	.func = on_undefined,
	.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT |
		 (IS_ENABLED(CONFIG_DYNAMIC_FTRACE_WITH_REGS) ? FTRACE_OPS_FL_SAVE_REGS : 0),
};

/* Aumasson and Bernstein's vector for the key and the message that are the bytes 0 to 15. */
static bool __init is_siphash(void)
{
	const u64 low = 0x0706050403020100, high = 0x0f0e0d0c0b0a0908;

	return siphash_2u64(low, high, &(siphash_key_t){{ low, high }}) == 0x3f2acc7f57c29bdb;
}

static int __init start(void)
{
	int error;

	if (cpu_have_feature(ilog2(HWCAP_PACA))) {
		pr_info("this CPU authenticates pointers itself\n");
		return -ENODEV;
	}
	if (!is_siphash())
		return -EBADMSG;
	/* The handler has had two names. */
	if (ftrace_set_filter(&hook, "do_el0_undef", 12, 1) &&
	    ftrace_set_filter(&hook, "do_undefinstr", 13, 1))
		return -ENOENT;
	error = register_ftrace_function(&hook);
	if (error)
		return error;
	error = start_service();
	if (error)
		unregister_ftrace_function(&hook);
	else
		pr_info("SipHash-2-4 matches its test vector\n");
	return error;
}
module_init(start);

MODULE_DESCRIPTION("Signs return addresses on a CPU without pointer authentication");
MODULE_LICENSE("GPL");
