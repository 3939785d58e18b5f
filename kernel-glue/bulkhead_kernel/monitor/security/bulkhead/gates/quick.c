// SPDX-License-Identifier: GPL-2.0
/*
 * Locking functions switch rights because they may wait, run softirqs or reschedule. Mostly they do
 * none of it, and only write the lock and the preemption count. If the caller may write the lock,
 * that much is done here, with its own rights and with interrupts off. It grants nothing.
 */

#include <linux/interrupt.h>
#include <linux/spinlock.h>
#include <asm/processor-flags.h>

#include "gates/quick.h"
#include "state/keys.h"

#define LOCK_OFFSET	PREEMPT_LOCK_OFFSET
#define BH_OFFSET	SOFTIRQ_LOCK_OFFSET

/* As bulkhead_try_quickly pushes it. */
struct bulkhead_quick {
	unsigned long ax, flags, di, si;
};

/* Does a function's work, or returns false having done nothing. */
typedef bool quick_t(struct bulkhead_quick *regs);

static __always_inline bool is_writable(const struct bulkhead_quick *regs)
{
	return bulkhead_may_write(this_cpu_read(bulkhead_running), regs->di);
}

/* Says whether @count can come off the preemption count with nothing to run afterwards. */
static bool can_leave(unsigned int count)
{
	unsigned int left = preempt_count() - count;

	if (count & SOFTIRQ_MASK && !(left & (HARDIRQ_MASK | SOFTIRQ_MASK)) &&
	    local_softirq_pending())
		return false;
	return !IS_ENABLED(CONFIG_PREEMPTION) || left || !test_preempt_need_resched();
}

static bool add_count(bool taken, unsigned int count)
{
	if (taken)
		__preempt_count_add(count);
	return taken;
}

static bool drop_count(const struct bulkhead_quick *regs, unsigned int count)
{
	if (!can_leave(count) || !is_writable(regs))
		return false;
	__preempt_count_sub(count);
	return true;
}

#define TAKE(try, count) \
	add_count(is_writable(regs) && try((void *)regs->di), count)
#define GIVE(unlock, count) \
	(drop_count(regs, count) && (unlock((void *)regs->di), true))

static bool take_spin(struct bulkhead_quick *regs)
{
	return TAKE(arch_spin_trylock, LOCK_OFFSET);
}

static bool take_spin_bh(struct bulkhead_quick *regs)
{
	return TAKE(arch_spin_trylock, BH_OFFSET);
}

static bool take_read(struct bulkhead_quick *regs)
{
	return TAKE(arch_read_trylock, LOCK_OFFSET);
}

static bool take_read_bh(struct bulkhead_quick *regs)
{
	return TAKE(arch_read_trylock, BH_OFFSET);
}

static bool take_write(struct bulkhead_quick *regs)
{
	return TAKE(arch_write_trylock, LOCK_OFFSET);
}

static bool take_write_bh(struct bulkhead_quick *regs)
{
	return TAKE(arch_write_trylock, BH_OFFSET);
}

static bool give_spin(struct bulkhead_quick *regs)
{
	return GIVE(arch_spin_unlock, LOCK_OFFSET);
}

static bool give_spin_bh(struct bulkhead_quick *regs)
{
	return GIVE(arch_spin_unlock, BH_OFFSET);
}

static bool give_read(struct bulkhead_quick *regs)
{
	return GIVE(arch_read_unlock, LOCK_OFFSET);
}

static bool give_read_bh(struct bulkhead_quick *regs)
{
	return GIVE(arch_read_unlock, BH_OFFSET);
}

static bool give_write(struct bulkhead_quick *regs)
{
	return GIVE(arch_write_unlock, LOCK_OFFSET);
}

static bool give_write_bh(struct bulkhead_quick *regs)
{
	return GIVE(arch_write_unlock, BH_OFFSET);
}

static bool try_spin_bh(struct bulkhead_quick *regs)
{
	if (!take_spin_bh(regs))
		return false;
	regs->ax = true;
	return true;
}

static bool take_spin_irqsave(struct bulkhead_quick *regs)
{
	if (!take_spin(regs))
		return false;
	regs->ax = regs->flags;
	regs->flags &= ~X86_EFLAGS_IF;
	return true;
}

static bool give_spin_irqrestore(struct bulkhead_quick *regs)
{
	if (!give_spin(regs))
		return false;
	regs->flags |= regs->si & X86_EFLAGS_IF;
	return true;
}

static bool enable_bh(struct bulkhead_quick *regs)
{
	if (!can_leave(regs->si))
		return false;
	__preempt_count_sub(regs->si);
	return true;
}

static const struct {
	const char *name;
	quick_t *quick;
} functions[] = {
	{ "__local_bh_enable_ip", enable_bh },
	{ "_raw_read_lock", take_read },
	{ "_raw_read_lock_bh", take_read_bh },
	{ "_raw_read_unlock", give_read },
	{ "_raw_read_unlock_bh", give_read_bh },
	{ "_raw_spin_lock", take_spin },
	{ "_raw_spin_lock_bh", take_spin_bh },
	{ "_raw_spin_lock_irqsave", take_spin_irqsave },
	{ "_raw_spin_trylock_bh", try_spin_bh },
	{ "_raw_spin_unlock", give_spin },
	{ "_raw_spin_unlock_bh", give_spin_bh },
	{ "_raw_spin_unlock_irqrestore", give_spin_irqrestore },
	{ "_raw_write_lock", take_write },
	{ "_raw_write_lock_bh", take_write_bh },
	{ "_raw_write_unlock", give_write },
	{ "_raw_write_unlock_bh", give_write_bh },
};

unsigned long bulkhead_find_quick(const char *name)
{
	size_t i;

	/* With any of these, the functions do more than is done here. */
	if (IS_ENABLED(CONFIG_DEBUG_SPINLOCK) || IS_ENABLED(CONFIG_DEBUG_PREEMPT) ||
	    IS_ENABLED(CONFIG_TRACE_IRQFLAGS) || IS_ENABLED(CONFIG_PARAVIRT_SPINLOCKS))
		return 0;
	for (i = 0; i < ARRAY_SIZE(functions); i++)
		if (!strcmp(functions[i].name, name))
			return (unsigned long)functions[i].quick;
	return 0;
}
