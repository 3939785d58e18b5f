// SPDX-License-Identifier: GPL-2.0
/*
 * Decides by what lies at an address. Which instruction is asking plays no part, since the
 * usual attack is a legal store through a corrupted pointer.
 */

#include <linux/module.h>
#include <linux/percpu.h>
#include <asm/sections.h>

#include "objects/access.h"
#include "objects/events.h"
#include "objects/frames.h"
#include "objects/grants.h"
#include "objects/heap.h"
#include "objects/pages.h"
#include "objects/rows.h"
#include "objects/shadow.h"
#include "objects/slots.h"
#include "objects/stacked.h"
#include "state/keys.h"
#include "state/ledger.h"
#include "state/modules.h"

static bool find_allocated(unsigned long address, struct bulkhead_instance *found)
{
	return bulkhead_find_in_heap(address, found) || bulkhead_find_allocation(address, found);
}

bool bulkhead_find_static(unsigned long address, struct bulkhead_instance *found)
{
	return find_allocated(address, found) || bulkhead_find_variable(address, false, found);
}

static bool find_percpu(unsigned long address, struct bulkhead_instance *found)
{
	unsigned int cpu;

	if (bulkhead_find_percpu_variable(address, found))
		return true;
	for_each_possible_cpu(cpu)
		if (bulkhead_find_allocation(address - per_cpu_offset(cpu), found) &&
		    found->site->memory == BULKHEAD_PERCPU) {
			found->start += per_cpu_offset(cpu);
			return true;
		}
	return false;
}

/* A module's init data has no key and no labels, since it is soon freed. */
static bool is_own_init_data(unsigned long address, const struct bulkhead_event *event)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);
	int i;

	if (!module || module->compartment != event->compartment ||
	    module->module->state != MODULE_STATE_COMING)
		return false;
	for (i = 0; i < BULKHEAD_MODULE_PARTS; i++)
		if (bulkhead_holds(module->init[i], address, event->size))
			return true;
	return false;
}

bool bulkhead_is_monitors(unsigned long address, struct bulkhead_event *event)
{
	int key = bulkhead_key_at(address);

	if (key != BULKHEAD_KEY_MONITOR && key != BULKHEAD_KEY_CODE)
		return false;
	if (key == BULKHEAD_KEY_CODE)
		event->object = "code";
	else if (bulkhead_kind_of(bulkhead_frame_at(address)) > BULKHEAD_GUARDED)
		event->object = "a page table";
	else
		event->object = is_kernel_rodata(address) ? "read-only data" : "the monitor";
	event->rule = "only the monitor writes its own memory";
	event->is_grave = true;
	return true;
}

/* A compartment has its key only in the mapping that it was given, and if there was a spare table. */
static bool is_own_page(unsigned long address, struct bulkhead_event *event)
{
	unsigned long page = address & PAGE_MASK, end = size_add(address, event->size);
	u32 tag = BULKHEAD_TAG_OF(event->compartment);

	while (page < end && bulkhead_tag_of(bulkhead_frame_at(page)) == tag)
		page += PAGE_SIZE;
	return page >= end;
}

static bool binary_stack_allows(unsigned long address, enum bulkhead_right right,
				struct bulkhead_event *event)
{
	struct bulkhead_instance stack;

	if (!bulkhead_find_binary_stack(address, &stack))
		return false;
	if (event->size <= stack.start + stack.size - address &&
	    bulkhead_is_granted(&stack, address, event->compartment))
		return true;
	/* No place on a stack is the same twice, so a rule can only give the size of a store. */
	stack.size -= address - stack.start;
	stack.start = address;
	return bulkhead_rows_allow(&stack, address, right, event);
}

static enum bulkhead_verdict judge(unsigned long address, enum bulkhead_right right,
				   struct bulkhead_event *event, bool may_retag)
{
	struct bulkhead_instance instance;
	enum bulkhead_verdict verdict;
	unsigned long home;
	unsigned int skip;

	event->rule = "the memory has no label";
	if (bulkhead_is_monitors(address, event))
		return BULKHEAD_DENY;
	if (bulkhead_is_lent_event(event->compartment, address, event->size)) {
		event->object = "a trace event";
		event->is_passing = true;
		return BULKHEAD_ALLOW;
	}
	address = bulkhead_mapped_at(address, event->size);
	if (bulkhead_find_static(address, &instance) || find_percpu(address, &instance) ||
	    bulkhead_find_page_struct(address, &instance))
		return bulkhead_rows_allow(&instance, address, right, event) ? BULKHEAD_ALLOW :
									       BULKHEAD_DENY;
	if (bulkhead_judge_page(address, event, may_retag, &verdict))
		return verdict;
	home = bulkhead_home_of(address);
	if (is_own_init_data(address, event) || bulkhead_mapped_pages_allow(address, event))
		return BULKHEAD_ALLOW;
	for (skip = 0; bulkhead_await_local(home, skip, &instance); skip++)
		if (bulkhead_rows_allow(&instance, home, right, event))
			return BULKHEAD_ALLOW;
	return binary_stack_allows(address, right, event) ? BULKHEAD_ALLOW : BULKHEAD_DENY;
}

enum bulkhead_verdict bulkhead_judge_write(unsigned long address, struct bulkhead_event *event,
					   bool may_retag)
{
	if (bulkhead_key_shared_slab(event->compartment, address))
		return BULKHEAD_RETRY;
	if (is_own_page(address, event)) {
		event->object = "its own page";
		return BULKHEAD_ALLOW;
	}
	if (bulkhead_is_heap_keeping(event->compartment, address, event->size)) {
		event->object = "a free slot";
		return BULKHEAD_ALLOW;
	}
	return judge(address, BULKHEAD_RIGHT_STORE, event, may_retag);
}

/* May the compartment have a lock, a timer or the like at this address written? */
bool bulkhead_may_hand(unsigned long address, struct bulkhead_event *event)
{
	event->is_passing |= bulkhead_is_page_struct(address);
	return judge(address, BULKHEAD_RIGHT_HAND, event, false) != BULKHEAD_DENY;
}

bool bulkhead_may_free(unsigned long address, struct bulkhead_event *event)
{
	struct bulkhead_instance instance;

	event->rule = "the memory is no live allocation";
	if (bulkhead_is_monitors(address, event))
		return false;
	if (!find_allocated(address, &instance))
		return bulkhead_is_own_page_struct(event->compartment, address);
	/* SLUB would take it for an object that overlaps the next. */
	event->rule = "the pointer is not to the start of its object";
	if ((address != instance.start || instance.has_header) && bulkhead_is_direct((void *)address))
		return false;
	return instance.owner == event->compartment ||
	       bulkhead_rows_allow(&instance, address, BULKHEAD_RIGHT_FREE, event);
}
