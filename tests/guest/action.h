/* SPDX-License-Identifier: GPL-2.0 */
/* `echo NUMBER >/sys/module/MODULE/parameters/NAME` runs the action NAME in the writing task. */

#ifndef ACTION_H
#define ACTION_H

#include <linux/kernel.h>
#include <linux/module.h>

/* An action may sleep or oops, so it runs without the lock on the module's parameters. */
#define ACTION(name)									\
	static int name(unsigned long number);						\
	static int set_##name(const char *text, const struct kernel_param *unused)	\
	{										\
		unsigned long number;							\
		int error = kstrtoul(text, 0, &number);					\
											\
		kernel_param_unlock(THIS_MODULE);					\
		error = error ?: name(number);						\
		kernel_param_lock(THIS_MODULE);						\
		return error;								\
	}										\
	module_param_call(name, set_##name, NULL, NULL, 0200);				\
	static noinline int name(unsigned long number)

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

int victim_store(unsigned long index);
long victim_add(long a, long b, long c, long d, long e, long f, long g, long h);

#endif /* ACTION_H */
