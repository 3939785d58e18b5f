// SPDX-License-Identifier: GPL-2.0
/* Fails in each kind of context, with locks held. An action's number is the byte that it changes. */

#include <linux/delay.h>
#include <linux/interrupt.h>
#include <linux/mc146818rtc.h>
#include <linux/rwsem.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/workqueue.h>

#include "action.h"

static DEFINE_MUTEX(mutex);
static DECLARE_RWSEM(semaphore);
static DEFINE_SPINLOCK(outer);
static DEFINE_SPINLOCK(inner);
static DEFINE_RWLOCK(shared);
static u8 *target;
static bool has_begun, has_written;

static void write_atomically(void)
{
	unsigned long flags;

	WRITE_ONCE(has_begun, true);
	rcu_read_lock();
	spin_lock_irqsave(&inner, flags);
	read_lock(&shared);
	WRITE_ONCE(*target, *target + 1);
	read_unlock(&shared);
	spin_unlock_irqrestore(&inner, flags);
	rcu_read_unlock();
	WRITE_ONCE(has_written, true);
}

static void write_in_task(struct work_struct *unused)
{
	mutex_lock(&mutex);
	down_read(&semaphore);
	spin_lock_bh(&outer);
	write_atomically();
	spin_unlock_bh(&outer);
	up_read(&semaphore);
	mutex_unlock(&mutex);
}

static void on_timer(struct timer_list *unused)
{
	write_atomically();
}

static irqreturn_t on_interrupt(int line, void *unused)
{
	CMOS_WRITE(CMOS_READ(RTC_CONTROL) & ~RTC_PIE, RTC_CONTROL);
	CMOS_READ(RTC_INTR_FLAGS);
	write_atomically();
	return IRQ_HANDLED;
}

static DECLARE_WORK(work, write_in_task);
static DEFINE_TIMER(timer, on_timer);

static void aim(unsigned long number)
{
	target = (u8 *)number;
	has_begun = false;
	has_written = false;
}

static void await_beginning(void)
{
	while (!READ_ONCE(has_begun))
		msleep(20);
}

ACTION(by_setter)
{
	aim(number);
	write_in_task(NULL);
	return 0;
}

ACTION(by_work)
{
	aim(number);
	schedule_work(&work);
	flush_work(&work);
	return has_written ? 0 : -EINTR;
}

ACTION(by_timer)
{
	aim(number);
	mod_timer(&timer, jiffies);
	await_beginning();
	del_timer_sync(&timer);
	return has_written ? 0 : -EINTR;
}

/* The clock chip interrupts once. */
ACTION(by_interrupt)
{
	int error = request_irq(RTC_IRQ, on_interrupt, 0, "failer", NULL);

	if (error)
		return error;
	aim(number);
	CMOS_READ(RTC_INTR_FLAGS);
	CMOS_WRITE(CMOS_READ(RTC_CONTROL) | RTC_PIE, RTC_CONTROL);
	await_beginning();
	free_irq(RTC_IRQ, NULL);
	return has_written ? 0 : -EINTR;
}

/* Its caller holds the lock on the parameters, and would release it a second time. */
UNLOCKED_ACTION(without_callers_lock)
{
	return by_setter(number);
}

ACTION(divide)
{
	mutex_lock(&mutex);
	OPTIMIZER_HIDE_VAR(number);
	pr_info("failer: quotient=%lx\n", jiffies / number);
	mutex_unlock(&mutex);
	return 0;
}

/* The core reads the address. */
ACTION(have_copied)
{
	mutex_lock(&mutex);
	kfree(kstrdup((char *)number, GFP_KERNEL));
	mutex_unlock(&mutex);
	return 0;
}

/* Fails unless every lock is free. */
ACTION(check)
{
	bool is_held = mutex_is_locked(&mutex) || rwsem_is_locked(&semaphore) ||
		       atomic_read(&outer.rlock.raw_lock.val) || atomic_read(&inner.rlock.raw_lock.val) ||
		       atomic_read(&shared.raw_lock.cnts);

	return is_held ? -EBUSY : 0;
}

ACTION(peek)
{
	pr_info("failer: byte=%x\n", READ_ONCE(*(u8 *)number));
	return 0;
}

MODULE_LICENSE("GPL");
