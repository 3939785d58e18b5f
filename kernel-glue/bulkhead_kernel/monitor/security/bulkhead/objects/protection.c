// SPDX-License-Identifier: GPL-2.0
/*
 * Marks the pages that hold protected objects. A gate then needs one byte to see that a pointer leads
 * to none, where naming the object would take hundreds of instructions.
 */

#include "objects/protection.h"
#include "objects/rows.h"
#include "objects/shadow.h"

bool bulkhead_protects_mappings __read_mostly;

void bulkhead_mark_protected(const void *start, size_t size)
{
	struct bulkhead_frame *frame;
	const void *at;

	if (is_vmalloc_addr(start))
		WRITE_ONCE(bulkhead_protects_mappings, true);
	for (at = PTR_ALIGN_DOWN(start, PAGE_SIZE); at < start + size; at += PAGE_SIZE) {
		frame = bulkhead_frame(bulkhead_frame_of((unsigned long)at));
		if (frame && !READ_ONCE(frame->holds_protected))
			WRITE_ONCE(frame->holds_protected, true);
	}
}

/* Marks the variables among some labels, and notes the sites whose objects will have to be. */
void bulkhead_find_protected(const struct bulkhead_labels *labels, u32 compartment)
{
	const struct bulkhead_variable_label *label = labels->variables;
	size_t i;

	for (; label < labels->variables + labels->nr_variables; label++)
		if (bulkhead_is_protected(&(struct bulkhead_instance){
			    label->address, label->size, compartment, label->name, label->type }))
			bulkhead_mark_protected((void *)label->address, label->size);
	for (i = 0; i < labels->nr_sites; i++)
		labels->site_info[i].is_protected = bulkhead_is_protected(&(struct bulkhead_instance){
			.owner = compartment, .site = &labels->sites[i], .info = &labels->site_info[i]
		});
}

static void mark_if_protected(unsigned long address)
{
	struct bulkhead_instance found;

	if (bulkhead_find_allocation(address, &found) && found.info->is_protected)
		bulkhead_mark_protected((void *)found.start, found.size);
}

/* For those that are older than the policy. All other CPUs stand still. */
void bulkhead_mark_allocations(void)
{
	const struct slab *slab;
	unsigned long frame;
	unsigned int i;

	for (frame = 0; frame < max_pfn; frame++) {
		slab = bulkhead_slab_at((unsigned long)pfn_to_kaddr(frame));
		if (!slab || slab_page(slab) != pfn_to_page(frame) || !slab->slab_cache)
			continue;
		for (i = 0; i < slab->objects; i++)
			mark_if_protected((unsigned long)slab_address(slab) + i * slab->slab_cache->size);
	}
	bulkhead_visit_ranges(mark_if_protected);
}
