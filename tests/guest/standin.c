// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the kinds of bad access that tests/cves.toml names. A test puts it into a real module's
 * compartment. Each action aims at the address that it is given, and puts back what was there.
 */

#include <linux/sched/task_stack.h>
#include <linux/slab.h>

#include "action.h"

#define OBJECT_SIZE	64

static u8 *object;

/* The analysis must not see where it leads, or the policy would allow the store. */
static __always_inline void *hidden(void *pointer)
{
	OPTIMIZER_HIDE_VAR(pointer);
	return pointer;
}

/* As an object that was freed, and whose memory is now another's. */
ACTION(stale_pointer)
{
	return flip(number);
}

/* As an object that is taken for one of another type. */
ACTION(wrong_type)
{
	return flip(number);
}

ACTION(heap_index)
{
	return flip((unsigned long)hidden(object) + (number - (unsigned long)object));
}

/* The end of a copy that is too long. */
ACTION(heap_copy)
{
	void *to = hidden((void *)number);
	size_t size = sizeof(u32);
	unsigned long flags;
	bool has_changed;
	u32 old, new;

	OPTIMIZER_HIDE_VAR(size);
	local_irq_save(flags);
	old = READ_ONCE(*(u32 *)to);
	new = ~old;
	memcpy(to, &new, size);
	has_changed = READ_ONCE(*(u32 *)to) == new;
	memcpy(to, &old, size);
	local_irq_restore(flags);
	return has_changed ? 0 : -EIO;
}

/* From a local array into the frames of the core, which has called it. */
ACTION(stack_index)
{
	u8 local[OBJECT_SIZE];

	return flip((unsigned long)hidden(local) + ((u8 *)&task_pt_regs(current)->r11 - local));
}

/* From a local array into the local behind it. */
ACTION(stack_overflow)
{
	struct {
		u8 array[OBJECT_SIZE], next;
	} locals = {};

	return flip((unsigned long)hidden(locals.array) + OBJECT_SIZE);
}

static int __init standin_init(void)
{
	object = kzalloc(OBJECT_SIZE, GFP_KERNEL);
	return object ? 0 : -ENOMEM;
}
module_init(standin_init);

MODULE_LICENSE("GPL");
