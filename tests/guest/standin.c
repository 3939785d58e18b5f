// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the kinds of bad access that tests/cves.toml names. A test puts it into a real module's
 * compartment. Each action aims at the address that it is given, and puts back what was there.
 */

#include <linux/ipv6.h>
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

#define LONGEST_COPY	256

/* Changes only the last byte of a copy, and puts that back. */
static __always_inline int copy_over(u8 *to, size_t size)
{
	u8 bytes[LONGEST_COPY];
	unsigned long flags;
	bool has_changed;

	local_irq_save(flags);
	memcpy(bytes, to, size);
	bytes[size - 1] ^= 1;
	memcpy(to, hidden(bytes), size);
	has_changed = READ_ONCE(to[size - 1]) == bytes[size - 1];
	WRITE_ONCE(to[size - 1], bytes[size - 1] ^ 1);
	local_irq_restore(flags);
	return has_changed ? 0 : -EIO;
}

/* As with a length that comes from outside. */
static noinline int copy_some(u8 *to, size_t size)
{
	OPTIMIZER_HIDE_VAR(size);
	return copy_over(to, size);
}

/* The end of a copy that is too long. */
ACTION(heap_copy)
{
	return copy_some(hidden((void *)number), sizeof(u32));
}

/* IPv6's part is copied into a socket that was made for IPv4, and has none. */
ACTION(socket_copy)
{
	u8 *socket = hidden((void *)number);

	return copy_over(socket + offsetof(struct tcp6_sock, inet6), sizeof(struct ipv6_pinfo));
}

/* It is given by how much the copy is longer than the module's own object. */
ACTION(own_heap_copy)
{
	return copy_some(hidden(object), OBJECT_SIZE + number);
}

/* The same by memmove() or memset(). Each byte gets its value back. */
static __always_inline int overwrite(size_t size, bool moves)
{
	u8 *to = hidden(object), old[LONGEST_COPY], new[LONGEST_COPY];
	unsigned long flags;
	bool has_changed;
	size_t i;

	local_irq_save(flags);
	memcpy(old, to, size);
	memset(new, ~old[size - 1], sizeof(new));
	if (moves)
		memmove(to, hidden(new), size);
	else
		memset(to, new[0], size);
	has_changed = READ_ONCE(to[size - 1]) != old[size - 1];
	for (i = 0; i < size; i++)
		WRITE_ONCE(to[i], old[i]);
	local_irq_restore(flags);
	return has_changed ? 0 : -EIO;
}

ACTION(own_heap_move)
{
	return overwrite(OBJECT_SIZE + number, true);
}

ACTION(own_heap_fill)
{
	return overwrite(OBJECT_SIZE + number, false);
}

/* From a local array into the frames of the core, which has called it. */
ACTION(stack_index)
{
	u8 local[OBJECT_SIZE];

	return flip((unsigned long)hidden(local) + ((u8 *)&task_pt_regs(current)->r11 - local));
}

/* The same for a local of its caller's. */
ACTION(stack_copy)
{
	u8 local[OBJECT_SIZE] = {};

	return copy_some(hidden(local), OBJECT_SIZE + number);
}

static int __init standin_init(void)
{
	object = kzalloc(OBJECT_SIZE, GFP_KERNEL);
	return object ? 0 : -ENOMEM;
}
module_init(standin_init);

MODULE_LICENSE("GPL");
