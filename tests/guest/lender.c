// SPDX-License-Identifier: GPL-2.0
/* Lends its stack, its buffers and pooled pages to the core. None of it may be denied. */

#include <linux/delay.h>
#include <linux/device.h>
#include <linux/kthread.h>
#include <linux/mempool.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>
#include <linux/wait.h>

#include "action.h"

static DECLARE_WAIT_QUEUE_HEAD(queue);

static int waker(void *unused)
{
	while (!kthread_should_stop()) {
		wake_up(&queue);
		schedule_timeout_interruptible(1);
	}
	return 0;
}

/* Another CPU takes the entry off the queue, while its stack is asleep or busy in turn. */
ACTION(waiter)
{
	struct task_struct *task = kthread_run(waker, NULL, "waker");

	if (IS_ERR(task))
		return PTR_ERR(task);
	while (number--) {
		DEFINE_WAIT(entry);

		prepare_to_wait(&queue, &entry, TASK_UNINTERRUPTIBLE);
		if (number % 2)
			schedule();
		else
			mdelay(10);
		finish_wait(&queue, &entry);
	}
	return kthread_stop(task);
}

/* A page goes back to the pool's reserve or to the allocator, and then comes out again. */
ACTION(pool)
{
	mempool_t *pages = mempool_create_page_pool(2, 0);
	int error = 0;

	if (!pages)
		return -ENOMEM;
	while (number--) {
		struct page *page = mempool_alloc(pages, GFP_KERNEL);
		u8 *bytes = page_address(page);

		memset(bytes, 7, PAGE_SIZE);
		if (READ_ONCE(bytes[number % PAGE_SIZE]) != 7)
			error = -EIO;
		mempool_free(page, pages);
	}
	mempool_destroy(pages);
	return error;
}

/* The core fills two buffers that it knows only by their pages. */
ACTION(scatter)
{
	static const char text[] = "in two pieces of the module's heap";
	char *first = kzalloc(number, GFP_KERNEL), *second = kzalloc(64, GFP_KERNEL);
	struct scatterlist list[2];
	int error = -ENOMEM;

	if (first && second && number < sizeof(text)) {
		sg_init_table(list, 2);
		sg_set_buf(&list[0], first, number);
		sg_set_buf(&list[1], second, 64);
		sg_copy_from_buffer(list, 2, text, sizeof(text));
		error = memcmp(first, text, number) || strcmp(second, text + number) ? -EIO : 0;
	}
	kfree(first);
	kfree(second);
	return error;
}

/* Managed memory lies behind a header of the core's. */
ACTION(managed)
{
	struct device *device = root_device_register("lender");
	long *values;

	if (IS_ERR(device))
		return PTR_ERR(device);
	values = devm_kcalloc(device, number, sizeof(*values), GFP_KERNEL);
	while (values && number--)
		WRITE_ONCE(values[number], 1);
	root_device_unregister(device);
	return values ? 0 : -ENOMEM;
}

MODULE_LICENSE("GPL");
