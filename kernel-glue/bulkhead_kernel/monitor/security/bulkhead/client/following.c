// SPDX-License-Identifier: GPL-2.0
/*
 * A module can forge any pointer in its classes. So the core writes through one into a protected
 * object only if it leads to what it is declared to. Other objects are not looked at: Linux takes
 * too many structs for others, and a wrong refusal here would corrupt the core.
 */

#include "client/following.h"
#include "entry/services.h"
#include "objects/access.h"
#include "objects/memos.h"
#include "objects/protection.h"
#include "objects/rows.h"
#include "objects/shapes.h"
#include "state/modules.h"

/* No struct's members are written further apart in one go. */
#define SMALL	256

/* Where a write goes that is refused, so that the core gets to release its locks. */
static u8 nowhere[4 * PAGE_SIZE] __aligned(SMP_CACHE_BYTES);

static bool reaches_protected(unsigned long address, size_t size)
{
	unsigned long page;

	for (page = address & PAGE_MASK; page < address + min_t(size_t, size, KMALLOC_MAX_SIZE);
	     page += PAGE_SIZE)
		if (bulkhead_holds_protected(page))
			return true;
	return false;
}

static bool fits(const struct bulkhead_instance *instance, unsigned long pointer, const char *type)
{
	const struct bulkhead_shape *shape = instance->shape;
	size_t offset = pointer - instance->start;

	/* It may be one of an array. */
	return *type && offset < instance->size &&
	       (!shape || bulkhead_has_struct(shape, offset % shape->size, type));
}

static bool is_sound(unsigned long address, unsigned long pointer, const char *type,
		     struct bulkhead_event *event)
{
	unsigned long last = address + event->size - 1;
	struct bulkhead_instance instance;
	bool is_known = bulkhead_find_static(address, &instance);

	if (is_known && event->size <= instance.start + instance.size - address) {
		if (fits(&instance, pointer, type) || !bulkhead_is_protected(&instance))
			return true;
	} else if (!is_known || !bulkhead_is_protected(&instance)) {
		if (!bulkhead_find_static(last, &instance) || !bulkhead_is_protected(&instance))
			return event->size <= SMALL;
		address = instance.start;
	}
	/* Only to name it. */
	bulkhead_rows_allow(&instance, address, BULKHEAD_RIGHT_STORE, event);
	return false;
}

static noinline bool allows(unsigned long address, size_t size, unsigned long pointer, const char *type,
			    unsigned long ip)
{
	struct bulkhead_event event = {
		.kind = "forgery", .compartment = BULKHEAD_CORE, .ip = ip, .size = size
	};
	/* One place in the code has one type. */
	const struct bulkhead_memo memo =
		bulkhead_memo_of(address, (u32)ip | (address - pointer) << 32 | size << 48);
	bool is_small = size <= U16_MAX && address - pointer <= U16_MAX;

	if (is_small && bulkhead_recalls(&memo))
		return true;
	if (is_sound(address, pointer, type, &event)) {
		if (is_small)
			bulkhead_keep_memo(&memo);
		return true;
	}
	event.rule = "a pointer from a class leads into no protected object of another type";
	return !bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
}

static noinline void *judge(void *address, size_t size, const void *source, const void *pointer,
			    const char *type)
{
	unsigned long flags;
	bool allowed;

	/* A lent function has its caller's keys. */
	if (!bulkhead_root.active || !size || !reaches_protected((unsigned long)address, size) ||
	    bulkhead_tag_of(bulkhead_frame_of((unsigned long)source)) < BULKHEAD_FIRST_KEY ||
	    this_cpu_read(bulkhead_running) || in_nmi() || bulkhead_is_monitor())
		return address;
	raw_local_irq_save(flags);
	allowed = allows((unsigned long)address, size, (unsigned long)pointer, type, _RET_IP_);
	raw_local_irq_restore(flags);
	if (allowed)
		return address;
	if (size > sizeof(nowhere))
		bulkhead_oops();
	return memset(nowhere, 0, sizeof(nowhere));
}

/*
 * Returns where to write @size bytes, in place of @address. That comes from @pointer, which was
 * loaded from @source. @type is as for bulkhead_has_struct(), and empty for bytes.
 */
void *bulkhead_follow(void *address, size_t size, const void *source, const void *pointer,
		      const char *type)
{
	unsigned long to = (unsigned long)address, frame = PFN_DOWN((unsigned long)source - PAGE_OFFSET);
	const struct bulkhead_module *module = to < MODULES_VADDR || !bulkhead_root.active ? NULL :
					       bulkhead_module_at(to);

	/* That range has the stacks, and each `struct page`. */
	if (to >= VMALLOC_START && to < __START_KERNEL_map && !bulkhead_protects_mappings)
		return address;
	/* Of a module, the core can write little but its `struct module` without being mediated. */
	if (module && (to + size <= (unsigned long)module->module || to >= (unsigned long)(module->module + 1)))
		return address;
	/* The source is the core's own: a page with its key, its image, or a frame on its stack. */
	if (frame < bulkhead_root.nr_pages ? !bulkhead_root.pages[frame].tag :
	    (unsigned long)source - (unsigned long)vmemmap < MODULES_VADDR - (unsigned long)vmemmap ||
	    (unsigned long)source - current_stack_pointer < PAGE_SIZE)
		return address;
	/* The log names the caller, so the return address has to stay its own. */
	__attribute__((musttail)) return judge(address, size, source, pointer, type);
}
