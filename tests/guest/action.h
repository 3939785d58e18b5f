/* SPDX-License-Identifier: GPL-2.0 */
/* `echo NUMBER >/sys/module/MODULE/parameters/NAME` runs the action NAME in the writing task. */

#ifndef ACTION_H
#define ACTION_H

#include <linux/kernel.h>
#include <linux/module.h>

#define ACTION(name)									\
	static int name(unsigned long number);						\
	static int set_##name(const char *text, const struct kernel_param *unused)	\
	{										\
		unsigned long number;							\
											\
		return kstrtoul(text, 0, &number) ?: name(number);			\
	}										\
	module_param_call(name, set_##name, NULL, NULL, 0200);				\
	static noinline int name(unsigned long number)

int victim_store(unsigned long index);

#endif /* ACTION_H */
