// SPDX-License-Identifier: GPL-2.0
/*
 * Makes whichever store or call is written to /proc/orders. A test puts it into a real module's
 * compartment, and programs/inject.c chooses the faults.
 */

#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/uaccess.h>

#include "order.h"
#include "rights.h"

typedef long function_t(long a, long b, long c, long d, long e, long f, long g, long h);

static long scratch[ORDER_ARGUMENTS][512];

static long peek(unsigned long address)
{
	long word;

	__get_kernel_nofault(&word, address, long, fault);
	return word;
fault:
	return 0;
}

static long fact(unsigned long which)
{
	switch (which) {
	case FACT_ROOT:
		return __native_read_cr3() & CR3_ADDR_MASK;
	case FACT_LEVELS:
		return pgtable_l5_enabled() ? 5 : 4;
	case FACT_RIGHTS:
		return read_rights();
	case FACT_RAM:
		return PAGE_OFFSET;
	case FACT_TASK:
		return (long)current;
	default:
		return (long)&current->cred->uid;
	}
}

static long call(struct order *order)
{
	long *given = order->arguments;
	int i;

	memset(scratch, 0, sizeof(scratch));
	for (i = 0; i < ORDER_ARGUMENTS; i++)
		if (given[i] == ORDER_SCRATCH)
			given[i] = (long)scratch[i];
	return ((function_t *)order->address)(given[0], given[1], given[2], given[3], given[4], given[5],
					      given[6], given[7]);
}

static ssize_t obey(struct file *file, const char __user *text, size_t size, loff_t *place)
{
	struct order __user *asked = (void __user *)text;
	struct order order;
	long result = 0;

	if (size != sizeof(order) || copy_from_user(&order, asked, size))
		return -EINVAL;
	if (order.kind == ORDER_PEEK)
		result = peek(order.address);
	else if (order.kind == ORDER_FACT)
		result = fact(order.address);
	else if (order.kind == ORDER_STORE)
		WRITE_ONCE(*(long *)order.address, order.arguments[0]);
	else
		result = call(&order);
	return put_user(result, &asked->arguments[0]) ?: size;
}

static const struct proc_ops operations = { .proc_write = obey };

static int __init injector_init(void)
{
	return proc_create("orders", 0200, NULL, &operations) ? 0 : -ENOMEM;
}
module_init(injector_init);

MODULE_LICENSE("GPL");
