// SPDX-License-Identifier: GPL-2.0
/* How the core asks for a page to change hands. */

#include <linux/vmalloc.h>

#include "client/retag.h"
#include "client/shadow.h"
#include "entry/services.h"
#include "gates/worker.h"
#include "memory/tags.h"
#include "state/keys.h"

static int ask(struct bulkhead_tagging tagging)
{
	if (!tagging.size)
		return 0;
	return bulkhead_is_monitor() ? bulkhead_tag_now(&tagging) :
				       bulkhead_service(BULKHEAD_RETAG, &tagging);
}

/*
 * Tags whole pages in all their mappings. When it returns, no CPU has an older key for them. It works
 * in any context but an NMI. After an error the owner lacks its key, and its stores are mediated.
 */
int bulkhead_retag(const void *start, size_t size, u32 tag)
{
	return ask((struct bulkhead_tagging){ (unsigned long)start, size, tag, tag >= BULKHEAD_KEYS });
}

/* For the pages of files and devices, which others may have mapped. */
int bulkhead_retag_loosely(const void *start, size_t size, u32 tag)
{
	return ask((struct bulkhead_tagging){ (unsigned long)start, size, tag });
}

/* This one sleeps until there are enough spare tables. */
int bulkhead_retag_surely(const void *start, size_t size, u32 tag)
{
	int error;

	do
		error = bulkhead_retag(start, size, tag);
	while (error == -ENOMEM && !bulkhead_provide_spares(GFP_KERNEL));
	return error;
}

void bulkhead_retag_percpu(void __percpu *start, size_t size, u32 tag)
{
	ask((struct bulkhead_tagging){ (unsigned long)start, size, tag, tag >= BULKHEAD_KEYS, true });
}

/* The monitor lets no entry with a key go. */
void bulkhead_unmap_area(const struct vm_struct *area)
{
	bulkhead_free_range(area->addr);
	if (bulkhead_key_at((unsigned long)area->addr) > BULKHEAD_KEY_CORE)
		bulkhead_retag(area->addr, get_vm_area_size(area), BULKHEAD_KEY_CORE);
}
