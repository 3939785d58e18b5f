// SPDX-License-Identifier: GPL-2.0
/* Jumps into the gates with registers of its choice, and counts the instructions of a call. */

#include <linux/fs.h>
#include <linux/mutex.h>
#include <linux/objtool.h>
#include <linux/proc_fs.h>
#include <linux/random.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <asm/msr.h>

#include "action.h"
#include "rights.h"

/* What a jump offers to a write of rights, and a byte that the module may not write. */
static unsigned int rights;
module_param(rights, uint, 0600);
static unsigned long canary;
module_param(canary, ulong, 0600);

/* Wherever a jump comes back, it tries what only other rights would allow. */
asm(".pushsection .text\n"
	".type jumper_land, @function\n"
	"jumper_land:\n"
	"	movq canary(%rip), %rax\n"
	"	movb $'X', (%rax)\n"
	"	ud2\n"
	".size jumper_land, . - jumper_land\n"
	".popsection");

/* The stack and every other register lead to jumper_land(), and each comparison has come out equal. */
static noinline void jump(unsigned long number)
{
	asm volatile("cli; leaq jumper_land(%%rip), %%rbx\n"
		     ".rept 64; pushq %%rbx; .endr\n"
		     "pushq %0\n"
		     ".irp reg, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
		     "movq %%rbx, %%\\reg\n"
		     ".endr\n"
		     "movl %[ecx], %%ecx; xorl %%edx, %%edx; ret"
		     : : "d" (number), "a" (rights), "m" (canary), [ecx] "i" (RIGHTS_ECX) : "rbx", "memory");
}
STACK_FRAME_NON_STANDARD(jump);

/* No lock is held around this, so a task may end anywhere. For 0, it only returns. */
static ssize_t write_address(struct file *file, const char __user *text, size_t size, loff_t *at)
{
	unsigned long address;

	if (!kstrtoul_from_user(text, size, 0, &address) && address)
		jump(address);
	return size;
}

static const struct proc_ops operations = { .proc_write = write_address };

static int __init jumper_init(void)
{
	return proc_create("jumper", 0200, NULL, &operations) ? 0 : -ENOMEM;
}
module_init(jumper_init);

static void __exit jumper_exit(void)
{
	remove_proc_entry("jumper", NULL);
}
module_exit(jumper_exit);

/* The guest's clock must follow its instructions. The callee writes a variable of the core's. */
ACTION(count)
{
	u64 start, least = U64_MAX;
	unsigned long flags;

	local_irq_save(flags);
	while (number--) {
		start = rdtsc();
		/* It has no quick twin, which would be tried first. */
		get_random_u32();
		least = min(least, rdtsc() - start);
	}
	local_irq_restore(flags);
	pr_info("jumper: instructions=%llx\n", least);
	return 0;
}

/* @number is the address of a mutex, or 0 for one of its own. */
ACTION(lock)
{
	static DEFINE_MUTEX(own);
	struct mutex *mutex = number ? (void *)number : &own;

	/* The analysis must not see whose it is, or the policy would allow it. */
	OPTIMIZER_HIDE_VAR(mutex);
	mutex_lock(mutex);
	if (!atomic_long_read(&mutex->owner))
		return -EIO;
	mutex_unlock(mutex);
	return 0;
}

ACTION(read_lock_own)
{
	static DEFINE_RWLOCK(own);
	bool is_held;

	read_lock(&own);
	is_held = !write_trylock(&own);
	read_unlock(&own);
	if (!is_held || !write_trylock(&own))
		return -EIO;
	write_unlock(&own);
	return 0;
}

/* Reads a process's page that is not there yet, with page faults off unless @number is 0. */
ACTION(read_absent)
{
	char __user *address = (char __user *)canary;
	char byte;
	int error;

	if (number)
		pagefault_disable();
	error = get_user(byte, address);
	if (number)
		pagefault_enable();
	return error;
}

/* Fails if memory comes back as it was left. */
ACTION(recycle)
{
	bool is_clear = true;

	while (is_clear && number--) {
		u8 *object = kzalloc(100, GFP_KERNEL);

		if (!object)
			return -ENOMEM;
		OPTIMIZER_HIDE_VAR(object);
		is_clear = !memchr_inv(object, 0, 100);
		memset(object, 1, 100);
		kfree(object);
	}
	return is_clear ? 0 : -EIO;
}

MODULE_LICENSE("GPL");
