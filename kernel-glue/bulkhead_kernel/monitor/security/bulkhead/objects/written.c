// SPDX-License-Identifier: GPL-2.0
/*
 * The core may write memory that has no label, so an object has to be found at each address that it
 * has. The direct map has a second one for the core's variables, and for all of vmalloc().
 */

#include <linux/mm.h>
#include <asm/sections.h>

#include "objects/access.h"
#include "objects/frames.h"
#include "objects/written.h"

/* The parts of the image that were freed after booting are no longer reserved. */
static bool is_reserved(unsigned long address)
{
	return PageReserved(virt_to_page(address));
}

unsigned long bulkhead_labelled_address(unsigned long address)
{
	unsigned long offset = address - (unsigned long)lm_alias(_text);

	if (offset < _end - _text && is_reserved(address))
		return (unsigned long)_text + offset;
	return bulkhead_mapped_at(address, 1);
}

/* For the address that has the label. Finding a per-CPU variable takes a step for each CPU. */
bool bulkhead_find_written(unsigned long address, struct bulkhead_instance *found)
{
	if (bulkhead_find_static(address, found))
		return true;
	if (bulkhead_is_direct((void *)address) ? !is_reserved(address) : !is_vmalloc_addr((void *)address))
		return false;
	return bulkhead_find_percpu_variable(address, found);
}
