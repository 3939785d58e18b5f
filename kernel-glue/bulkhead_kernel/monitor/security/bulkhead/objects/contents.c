// SPDX-License-Identifier: GPL-2.0
/*
 * Marks the pages that hold what a module may not have the core write. A check then needs one byte to
 * see that a pointer leads to none, where naming the object would take hundreds of instructions.
 */

#include "objects/contents.h"
#include "objects/rows.h"
#include "objects/shadow.h"

u8 *bulkhead_contents __ro_after_init;

void bulkhead_mark_contents(const void *start, size_t size, u8 contents)
{
	unsigned long frame;
	const void *at;
	u8 old;

	for (at = PTR_ALIGN_DOWN(start, PAGE_SIZE); at < start + size; at += PAGE_SIZE) {
		frame = bulkhead_frame_of((unsigned long)at);
		old = bulkhead_contents_of(frame);
		while (frame < bulkhead_nr_frames && contents & ~old &&
		       !try_cmpxchg(&bulkhead_contents[frame], &old, old | contents))
			;
	}
}

void bulkhead_mark_stack(const void *start, size_t size)
{
	bulkhead_mark_contents(start, size, BULKHEAD_HOLDS_FRAMES | BULKHEAD_HOLDS_TYPES);
}

static u8 contents_for(const struct bulkhead_instance *instance, bool is_typed)
{
	if (bulkhead_is_protected(instance))
		return BULKHEAD_HOLDS_PROTECTED;
	return is_typed && instance->owner == BULKHEAD_CORE ? BULKHEAD_HOLDS_TYPES : 0;
}

static void mark_variable(const struct bulkhead_variable_label *label, u32 compartment)
{
	u8 contents = contents_for(&(struct bulkhead_instance){
		label->address, label->size, compartment, label->name, label->type
	}, label->shape && !is_kernel_rodata(label->address));
	unsigned int cpu;

	if (contents && label->address >= __START_KERNEL_map)
		bulkhead_mark_contents((void *)label->address, label->size, contents);
	else if (contents)
		for_each_possible_cpu(cpu)
			bulkhead_mark_contents((void *)label->address + per_cpu_offset(cpu), label->size,
					       contents);
}

/* Marks the variables among some labels, and notes the sites whose objects will have to be. */
void bulkhead_mark_labels(const struct bulkhead_labels *labels, u32 compartment)
{
	size_t i;

	for (i = 0; i < labels->nr_variables; i++)
		mark_variable(&labels->variables[i], compartment);
	for (i = 0; i < labels->nr_sites; i++)
		labels->site_info[i].contents = contents_for(&(struct bulkhead_instance){
			.owner = compartment, .site = &labels->sites[i], .info = &labels->site_info[i]
		}, labels->sites[i].shape && !labels->site_info[i].class_key);
}

static void mark_allocation(unsigned long address)
{
	const struct slab *slab = bulkhead_slab_at(address);
	struct bulkhead_instance found;

	if (!bulkhead_find_allocation(address, &found) || found.site->memory == BULKHEAD_PERCPU)
		return;
	if (slab)
		bulkhead_mark_contents(slab_address(slab), slab_size(slab), found.info->contents);
	else
		bulkhead_mark_contents((void *)found.start, found.size, found.info->contents);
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
			mark_allocation((unsigned long)slab_address(slab) + i * slab->slab_cache->size);
	}
	bulkhead_visit_ranges(mark_allocation);
}
