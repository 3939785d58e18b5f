// SPDX-License-Identifier: GPL-2.0
/*
 * The service core: one CPU that polls mailboxes, and signs what it finds there. That saves the
 * trap, and is weaker: whoever can write a mailbox gets signatures.
 */

#include <linux/kthread.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/rculist.h>
#include <linux/slab.h>

#include "pac.h"

static int service_cpu = -1;
module_param(service_cpu, int, 0444);
MODULE_PARM_DESC(service_cpu, "The CPU that signs for `--signer core`. By default there is none");

static unsigned long served;
module_param(served, ulong, 0400);

struct mailbox {
	u64 state, pointer, modifier;
} __aligned(1 << PAC_MAILBOX_SHIFT);

/* One for each open file. A child of fork shares it, as it does the keys. */
struct client {
	struct list_head link;
	struct keys keys;
	struct mailbox *mailboxes;
};

static LIST_HEAD(clients);
static DEFINE_MUTEX(clients_lock);
static DECLARE_WAIT_QUEUE_HEAD(arrivals);

static void answer(const struct keys *keys, struct mailbox *mailbox)
{
	/* The process has written the other two words before this one. */
	u64 operation = smp_load_acquire(&mailbox->state) - PAC_ASKED, pointer;
	bool is_done;

	if (operation > PAC_STRIP)
		return;
	pointer = READ_ONCE(mailbox->pointer);
	is_done = perform(keys, operation, &pointer, READ_ONCE(mailbox->modifier));
	WRITE_ONCE(mailbox->pointer, pointer);
	served++;
	/* And it reads this one first. */
	smp_store_release(&mailbox->state, is_done ? PAC_DONE : PAC_FAILED);
}

static int serve(void *unused)
{
	struct client *client;
	int index;

	for (;;) {
		wait_event_idle(arrivals, !list_empty(&clients));
		rcu_read_lock();
		list_for_each_entry_rcu(client, &clients, link)
			for (index = 0; index < PAC_MAILBOXES; index++)
				answer(&client->keys, &client->mailboxes[index]);
		rcu_read_unlock();
		cpu_relax();
		cond_resched();
	}
	return 0;
}

static int join(struct inode *inode, struct file *file)
{
	struct client *client = kmalloc(sizeof(*client), GFP_KERNEL_ACCOUNT);
	unsigned long page = get_zeroed_page(GFP_KERNEL_ACCOUNT);

	if (!client || !page) {
		kfree(client);
		free_page(page);
		return -ENOMEM;
	}
	client->keys = own_keys();
	client->mailboxes = (struct mailbox *)page;
	file->private_data = client;
	mutex_lock(&clients_lock);
	list_add_rcu(&client->link, &clients);
	mutex_unlock(&clients_lock);
	wake_up(&arrivals);
	return 0;
}

static int part(struct inode *inode, struct file *file)
{
	struct client *client = file->private_data;

	mutex_lock(&clients_lock);
	list_del_rcu(&client->link);
	mutex_unlock(&clients_lock);
	synchronize_rcu();
	free_page((unsigned long)client->mailboxes);
	kfree_sensitive(client);
	return 0;
}

static int map(struct file *file, struct vm_area_struct *area)
{
	struct client *client = file->private_data;

	return vm_insert_page(area, area->vm_start, virt_to_page(client->mailboxes));
}

static long tell_cpu(struct file *file, unsigned int command, unsigned long unused)
{
	return command == PAC_GET_CPU ? service_cpu : -ENOTTY;
}

static const struct file_operations operations = {
	.open = join,
	.release = part,
	.mmap = map,
	.unlocked_ioctl = tell_cpu,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = PAC_DEVICE,
	.fops = &operations,
	.mode = 0666,
};

int __init start_service(void)
{
	struct task_struct *thread;
	int error;

	if (service_cpu < 0)
		return 0;
	if (service_cpu >= nr_cpu_ids || !cpu_online(service_cpu) || num_online_cpus() < 2)
		return -EINVAL;
	thread = kthread_create_on_cpu(serve, NULL, service_cpu, "bulkhead-pac/%u");
	if (IS_ERR(thread))
		return PTR_ERR(thread);
	error = misc_register(&device);
	if (error)
		kthread_stop(thread);
	else
		wake_up_process(thread);
	return error;
}
