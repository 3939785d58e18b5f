// SPDX-License-Identifier: GPL-2.0
/* Prints the log's records in the kernel's own, from where they reach the journal. */

#define pr_fmt(format) "bulkhead: " format

#include <linux/kdebug.h>
#include <linux/seq_file.h>
#include <linux/workqueue.h>

#include "setup/journal.h"
#include "setup/report.h"

/* A loop's stores are one record by then, and so one line. */
#define DELAY		(HZ / 10)
/* printk() cuts a line at 1,024 bytes. */
#define LONGEST_LINE	1000

static DEFINE_RAW_SPINLOCK(lock);
/* For each record of @followed, one more than the revision that was printed. */
static u32 printed[BULKHEAD_LOG_RECORDS];
static const struct bulkhead_log *followed;
static u64 lost;

static void print_news(void)
{
	static char text[LONGEST_LINE];
	/* Pairs with the store in append(). */
	u32 i, length = followed ? smp_load_acquire(&followed->length) : 0;

	for (i = 0; i < length; i++) {
		struct seq_file line = { .buf = text, .size = sizeof(text) };
		u32 revision = READ_ONCE(followed->records[i].revision) + 1;

		if (printed[i] == revision)
			continue;
		printed[i] = revision;
		bulkhead_show_record(&line, &followed->records[i]);
		pr_notice("%.*s", (int)line.count, text);
	}
	if (length && lost != READ_ONCE(followed->lost)) {
		lost = READ_ONCE(followed->lost);
		pr_notice("{\"kind\": \"lost\", \"count\": %llu}\n", lost);
	}
}

/* Finishes with the earlier log, which may then be freed. The caller holds bulkhead_mutex. */
void bulkhead_follow_log(void)
{
	raw_spin_lock(&lock);
	print_news();
	followed = bulkhead_root.log;
	memset(printed, 0, sizeof(printed));
	lost = 0;
	raw_spin_unlock(&lock);
	irq_work_queue(&bulkhead_herald);
}

static void print_now(struct work_struct *work)
{
	raw_spin_lock(&lock);
	print_news();
	raw_spin_unlock(&lock);
}
BULKHEAD_CALLBACK(print_now);

static DECLARE_DELAYED_WORK(printing, print_now);

static void on_herald(struct irq_work *work)
{
	schedule_delayed_work(&printing, DELAY);
}
BULKHEAD_CALLBACK(on_herald);

/* An oops in an interrupt ends in a panic, and no work runs after that. */
static int on_oops(struct notifier_block *block, unsigned long event, void *data)
{
	if (event == DIE_OOPS && raw_spin_trylock(&lock)) {
		print_news();
		raw_spin_unlock(&lock);
	}
	return NOTIFY_DONE;
}
BULKHEAD_CALLBACK(on_oops);

static int __init journal_init(void)
{
	static struct notifier_block block = { .notifier_call = on_oops };

	init_irq_work(&bulkhead_herald, on_herald);
	return register_die_notifier(&block);
}
early_initcall(journal_init);
