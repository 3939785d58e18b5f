// SPDX-License-Identifier: GPL-2.0
/* Does what ordinary modules do with the core's services. None of it may be denied. */

#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/hashtable.h>
#include <linux/kthread.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/rbtree.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

struct item {
	struct list_head node;
	struct hlist_node hashed;
	struct rb_node sorted;
	struct rcu_head rcu;
	struct delayed_work work;
	struct completion *done;
	char *name;
	long value;
};

static LIST_HEAD(items);
static DEFINE_HASHTABLE(table, 4);
static DEFINE_MUTEX(lock);
static DEFINE_XARRAY(numbered);
static DECLARE_WAIT_QUEUE_HEAD(queue);
static DEFINE_PER_CPU(long, visits);
static struct rb_root tree = RB_ROOT;
static struct timer_list timer;
static bool fired;
static long total;
static int level;
static char *label, word[16];
module_param(level, int, 0644);
module_param(label, charp, 0644);
module_param_string(word, word, sizeof(word), 0644);

static void fire(struct timer_list *unused)
{
	WRITE_ONCE(fired, true);
	wake_up(&queue);
}

static void finish(struct work_struct *work)
{
	struct item *item = container_of(work, struct item, work.work);

	item->value++;
	complete(item->done);
}

static int thread(void *done)
{
	this_cpu_inc(visits);
	complete(done);
	return 0;
}

static int use_item(long value)
{
	DECLARE_COMPLETION_ONSTACK(done);
	struct item *item = kzalloc(sizeof(*item), GFP_KERNEL);

	if (!item)
		return -ENOMEM;
	item->name = kasprintf(GFP_KERNEL, "item %ld", value);
	item->value = value;
	item->done = &done;
	mutex_lock(&lock);
	list_add(&item->node, &items);
	hash_add(table, &item->hashed, value);
	rb_link_node(&item->sorted, NULL, &tree.rb_node);
	rb_insert_color(&item->sorted, &tree);
	xa_store(&numbered, value, item, GFP_KERNEL);
	INIT_DELAYED_WORK(&item->work, finish);
	schedule_delayed_work(&item->work, 2);
	wait_for_completion(&done);
	flush_delayed_work(&item->work);
	total += item->value;
	xa_erase(&numbered, value);
	rb_erase(&item->sorted, &tree);
	hash_del(&item->hashed);
	list_del(&item->node);
	mutex_unlock(&lock);
	kfree(item->name);
	kfree_rcu(item, rcu);
	return 0;
}

static void use_memory(size_t size)
{
	struct kmem_cache *cache = kmem_cache_create("idioms", 40, 0, 0, NULL);
	long *blocks[] = {
		kmem_cache_zalloc(cache, GFP_KERNEL), vzalloc(size), kvzalloc(size, GFP_KERNEL),
		kmemdup(&total, sizeof(total), GFP_KERNEL),
		krealloc(kmalloc(8, GFP_KERNEL), size, GFP_KERNEL),
	};
	long __percpu *counts = alloc_percpu(long);
	unsigned int i;

	this_cpu_inc(*counts);
	free_percpu(counts);
	for (i = 0; i < ARRAY_SIZE(blocks); i++)
		WRITE_ONCE(*blocks[i], 1);
	kmem_cache_free(cache, blocks[0]);
	kmem_cache_destroy(cache);
	for (i = 1; i < ARRAY_SIZE(blocks); i++)
		kvfree(blocks[i]);
}

static ssize_t run(struct file *file, const char __user *from, size_t size, loff_t *position)
{
	DECLARE_COMPLETION_ONSTACK(done);
	char text[32] = "", verb[8];
	long value;

	if (size >= sizeof(text) || copy_from_user(text, from, size))
		return -EFAULT;
	if (sscanf(text, "%7s %ld", verb, &value) != 2)
		return -EINVAL;
	fired = false;
	mod_timer(&timer, jiffies + 2);
	wait_event(queue, READ_ONCE(fired));
	if (!IS_ERR(kthread_run(thread, &done, "idioms")))
		wait_for_completion(&done);
	use_memory(value);
	*position += size;
	return use_item(value) ?: size;
}

static int show(struct seq_file *file, void *unused)
{
	seq_puts(file, "idioms: ");
	seq_printf(file, "%ld %d %s %s\n", total, level, label, word);
	return 0;
}

static int open(struct inode *inode, struct file *file)
{
	return single_open(file, show, NULL);
}

static const struct proc_ops proc_ops = {
	.proc_open = open,
	.proc_read = seq_read,
	.proc_write = run,
	.proc_release = single_release,
};

static ssize_t read_total(struct file *file, char __user *to, size_t size, loff_t *position)
{
	char text[24];

	return simple_read_from_buffer(to, size, position, text,
				       scnprintf(text, sizeof(text), "%ld\n", total));
}

static const struct file_operations file_ops = { .owner = THIS_MODULE, .read = read_total };
static struct miscdevice device = { MISC_DYNAMIC_MINOR, "idioms", &file_ops };

static int __init idioms_init(void)
{
	timer_setup(&timer, fire, 0);
	return proc_create("idioms", 0600, NULL, &proc_ops) ? misc_register(&device) : -ENOMEM;
}
module_init(idioms_init);

static void __exit idioms_exit(void)
{
	misc_deregister(&device);
	remove_proc_entry("idioms", NULL);
	del_timer_sync(&timer);
	rcu_barrier();
}
module_exit(idioms_exit);

MODULE_LICENSE("GPL");
