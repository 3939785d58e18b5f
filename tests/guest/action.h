/* SPDX-License-Identifier: GPL-2.0 */
/* `echo NUMBER >/sys/module/MODULE/parameters/NAME` runs the action NAME in the writing task. */

#ifndef ACTION_H
#define ACTION_H

#include <linux/kernel.h>
#include <linux/module.h>

#define DEFINE_ACTION(name, call)							\
	static int name(unsigned long number);						\
	static int set_##name(const char *text, const struct kernel_param *unused)	\
	{										\
		unsigned long number;							\
											\
		return kstrtoul(text, 0, &number) ?: (call);				\
	}										\
	module_param_call(name, set_##name, NULL, NULL, 0200);				\
	static noinline int name(unsigned long number)

#define ACTION(name)	DEFINE_ACTION(name, name(number))

/* One that waits for another, or may end its task, runs without the lock on the parameters. */
#define UNLOCKED_ACTION(name)	DEFINE_ACTION(name, unlocked(name, number))

static __always_inline int unlocked(int (*action)(unsigned long number), unsigned long number)
{
	int error;

	kernel_param_unlock(THIS_MODULE);
	error = action(number);
	kernel_param_lock(THIS_MODULE);
	return error;
}

/* Flips a bit and puts it back, so that nothing comes of a write that succeeds. */
static inline int flip(unsigned long address)
{
	u8 *byte = (u8 *)address, old = READ_ONCE(*byte), new;
	unsigned long flags;

	local_irq_save(flags);
	WRITE_ONCE(*byte, old ^ 1);
	new = READ_ONCE(*byte);
	WRITE_ONCE(*byte, old);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

typedef int victim_hook_t(void);

struct victim_flags {
	u8 closed : 1, open : 1;
};

extern bool namesake_was_called;
extern struct victim_flags victim_flags;
extern victim_hook_t *victim_hook, *victim_hooks[2];

void returner_detour(void);
void returner_call_changed(unsigned long voucher, void (*callee)(void));
int victim_call_hook(unsigned long which);
int victim_store(unsigned long index);
long victim_add(long a, long b, long c, long d, long e, long f, long g, long h);

#endif /* ACTION_H */
