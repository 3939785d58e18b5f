// SPDX-License-Identifier: GPL-2.0
/*
 * Changes stacked return addresses. Each leads to a detour, which counts and then goes on at the true
 * address. An action succeeds if the detour was taken.
 */

#include <linux/bsearch.h>
#include <linux/delay.h>
#include <linux/objtool.h>
#include <linux/workqueue.h>

#include "action.h"

#define OWN_SLOT	((unsigned long *)__builtin_frame_address(0) + 1)
/* Where a call from this function puts its return address. */
#define CALLEES_SLOT	((unsigned long *)current_stack_pointer - 1)

unsigned long returner_true_address;
unsigned int returner_detours;
static unsigned long *slot;
static bool is_racing;

asm(".pushsection .text\n"
	".type returner_detour, @function\n"
	"returner_detour:\n"
	"	incl returner_detours(%rip)\n"
	"	jmp *returner_true_address(%rip)\n"
	".size returner_detour, . - returner_detour\n"
	".popsection");
STACK_FRAME_NON_STANDARD(returner_detour);

static __always_inline void change(unsigned long *word)
{
	WRITE_ONCE(returner_true_address, READ_ONCE(*word));
	WRITE_ONCE(*word, (unsigned long)returner_detour);
}

static int outcome(void)
{
	return xchg(&returner_detours, 0) ? 0 : -EIO;
}

static noinline void plain_leaf(void)
{
	change(OWN_SLOT);
}

ACTION(leaf)
{
	plain_leaf();
	return outcome();
}

static noinline void idle(void)
{
	cpu_relax();
}

/* As an index out of bounds does. */
static noinline void with_array(unsigned long fill)
{
	char text[16];
	long index = (char *)OWN_SLOT - text;

	memset(text, fill, sizeof(text));
	OPTIMIZER_HIDE_VAR(index);
	change((unsigned long *)(text + index));
	idle();
	barrier_data(text);
}

ACTION(array)
{
	with_array(number);
	return outcome();
}

static noinline void victim(void)
{
	if (!READ_ONCE(slot)) {
		WRITE_ONCE(returner_true_address, *OWN_SLOT);
		/* Pairs with the load in keep_changing(). */
		smp_store_release(&slot, OWN_SLOT);
	}
	/* An emulator with one thread gives the other CPU its turn here. */
	idle();
	barrier();
}

static void keep_changing(struct work_struct *work)
{
	unsigned long *word;

	WRITE_ONCE(is_racing, true);
	do {
		/* Pairs with the store in victim(). */
		word = smp_load_acquire(&slot);
		if (word && !IS_ERR(word))
			WRITE_ONCE(*word, (unsigned long)returner_detour);
		cpu_relax();
	} while (!IS_ERR(word));
	WRITE_ONCE(is_racing, false);
}

/* The caller keeps to the first CPU. No interrupt may push its frame onto the word meanwhile. */
ACTION(race)
{
	static DECLARE_WORK(work, keep_changing);

	slot = NULL;
	schedule_work_on(1, &work);
	while (!READ_ONCE(is_racing))
		cpu_relax();
	local_irq_disable();
#pragma nounroll
	while (number--)
		victim();
	WRITE_ONCE(slot, ERR_PTR(-EINTR));
	while (READ_ONCE(is_racing))
		cpu_relax();
	local_irq_enable();
	flush_work(&work);
	return outcome();
}

static DECLARE_COMPLETION(changed);

static void change_once(struct work_struct *work)
{
	msleep(100);
	change(slot);
	complete(&changed);
}

/* The address is that of a call into the core. */
ACTION(asleep)
{
	static DECLARE_WORK(work, change_once);

	slot = CALLEES_SLOT;
	schedule_work(&work);
	wait_for_completion(&changed);
	flush_work(&work);
	return outcome();
}

/*
 * What a guarded call looks like if another CPU has changed the word before the callee's first
 * instruction. The argument is the number that vouches for the address.
 */
asm(".pushsection .text\n"
	".type returner_call_changed, @function\n"
	"returner_call_changed:\n"
	"	leaq 1f(%rip), %r11\n"
	"	movq %r11, returner_true_address(%rip)\n"
	"	leaq (%rsp, %r11), %rax\n"
	"	addq %rdi, %rax\n"
	"	leaq returner_detour(%rip), %rdi\n"
	"	pushq %rdi\n"
	"	movq %rsi, %r10\n"
	"	jmp *%r10\n"
	"1:	" ASM_RET
	".size returner_call_changed, . - returner_call_changed\n"
	".popsection");
STACK_FRAME_NON_STANDARD(returner_call_changed);

static noinline void caller_of_idle(void)
{
	idle();
	barrier();
}

ACTION(early)
{
	returner_call_changed(number, caller_of_idle);
	return outcome();
}

/* The two calls take turns in one slot, so each is a write. */
ACTION(alternate)
{
	while (number--) {
		caller_of_idle();
		caller_of_idle();
	}
	return 0;
}

static int compare(const void *key, const void *item)
{
	change(slot);
	return 0;
}

/* Unconfined, this runs on the task's own stack, and the address is that of the core's bsearch(). */
ACTION(in_core)
{
	slot = CALLEES_SLOT;
	return bsearch(&number, &number, 1, sizeof(number), compare) ? outcome() : -ENOENT;
}

static noinline int flip_shadow(unsigned long distance)
{
	idle();
	return flip((unsigned long)OWN_SLOT - distance);
}

UNLOCKED_ACTION(shadow)
{
	return flip_shadow(number) ? -EIO : 0;
}

MODULE_DESCRIPTION("Changes return addresses");
MODULE_LICENSE("GPL");
