// SPDX-License-Identifier: GPL-2.0
/*
 * A module can forge any pointer in its classes. So the core writes through one into an object of
 * its own only if that is what the pointer is declared to lead to.
 *
 * Linux takes many structs for others, and a wrong refusal here would corrupt the core. So outside
 * protected objects it is enough that both start with the same struct, or that a link leads back.
 */

#include "client/following.h"
#include "entry/services.h"
#include "objects/contents.h"
#include "objects/memos.h"
#include "objects/rows.h"
#include "objects/shapes.h"
#include "objects/stacked.h"
#include "objects/written.h"
#include "state/modules.h"

/* No struct's members are written further apart in one go. */
#define SMALL		256
/* As in passes/Types.cpp. */
#define LARGEST_LINK	(3 * sizeof(long))

struct write {
	unsigned long address, pointer;
	size_t size;
	const struct bulkhead_pointee_label *to;
};

/* Where a write goes that is refused, so that the core gets to release its locks. */
static u8 nowhere[4 * PAGE_SIZE] __aligned(SMP_CACHE_BYTES);

static bool is_bytes(const struct bulkhead_pointee_label *to)
{
	return to->base && !*to->base;
}

/* The word that a list or a tree is about to change points to the entry that has led there. */
static __always_inline bool leads_back(unsigned long address, size_t size, const void *source)
{
	const unsigned long *word = (void *)address;

	if (!IS_ALIGNED(address, sizeof(long)) || size > sizeof(long))
		return false;
	if ((unsigned long)source - (READ_ONCE(word[0]) & -sizeof(long)) < LARGEST_LINK)
		return true;
	/* A callee is given the link, of which either word may lead back. */
	return size == 1 && !PAGE_ALIGNED(word + 1) && (unsigned long)source - READ_ONCE(word[1]) < LARGEST_LINK;
}

static bool fits_exactly(const struct bulkhead_instance *instance, const struct write *write)
{
	const struct bulkhead_shape *shape = instance->shape;
	size_t offset = write->pointer - instance->start;

	/* It may be one of an array. */
	return *write->to->type && offset < instance->size &&
	       (!shape || bulkhead_has_struct(shape, offset % shape->size, write->to->type));
}

static bool fits_loosely(const struct bulkhead_instance *instance, const struct write *write)
{
	const struct bulkhead_shape *shape = bulkhead_shape_at(instance, write->address);
	size_t offset = write->pointer - instance->start;

	if (!shape || bulkhead_array_bytes(shape, write->address - instance->start) >= write->size)
		return true;
	if (offset >= instance->size)
		return false;
	/* The code may go back from an array to the struct around it. */
	if (is_bytes(write->to))
		return write->address + write->size <= write->pointer &&
		       (offset >= shape->size || bulkhead_array_bytes(shape, offset));
	/* A queue's head is often taken for one of its entries. */
	return offset >= shape->size || bulkhead_has_struct(shape, offset, write->to->base) ||
	       bulkhead_has_link(shape, offset, write->to->type);
}

static bool is_within(const struct bulkhead_instance *instance, const struct write *write)
{
	return write->size <= instance->start + instance->size - write->address;
}

/* Frames cannot be walked while their task runs, and it may be waiting for a lock that is held here. */
static bool fits_local(const struct write *write, struct bulkhead_event *event)
{
	unsigned long turn = bulkhead_turn_at(write->address);
	struct bulkhead_instance local;
	unsigned int skip;

	event->is_passing = true;
	for (skip = 0; bulkhead_find_any_local(write->address, skip, &local); skip++) {
		event->object = local.name;
		if (is_within(&local, write) && (is_bytes(write->to) || fits_loosely(&local, write))) {
			event->witness = local.witness;
			return true;
		}
	}
	return turn & 1 || turn != bulkhead_turn_at(write->address);
}

static bool fits_unlabelled(const struct write *write)
{
	struct slab *slab = bulkhead_slab_at(write->address);
	void *start = (void *)write->address;

	return write->size <= SMALL || (slab && bulkhead_is_in_slot(slab, start, start, write->size));
}

static bool fits_unprotected(const struct bulkhead_instance *instance, const struct write *write,
			     const void *source, struct bulkhead_event *event)
{
	if (!write->to->base || instance->owner != BULKHEAD_CORE || fits_loosely(instance, write))
		return true;
	event->is_passing = true;
	return !is_bytes(write->to) && leads_back(write->address, write->size, source);
}

/* For a write that lies in no one object. */
static bool ends_soundly(const struct write *write, struct bulkhead_event *event)
{
	struct bulkhead_instance last;

	if (bulkhead_find_written(write->address + write->size - 1, &last) && bulkhead_is_protected(&last)) {
		bulkhead_describe(&last, last.start, event);
		return false;
	}
	return fits_unlabelled(write);
}

static bool is_sound(struct write write, const void *source, struct bulkhead_event *event)
{
	unsigned long labelled = bulkhead_labelled_address(write.address);
	struct bulkhead_instance instance;
	bool fits = false;

	if (write.to->base && bulkhead_holds_frames(write.address))
		return fits_local(&write, event);
	write.pointer += labelled - write.address;
	write.address = labelled;
	if (!bulkhead_find_written(labelled, &instance))
		return ends_soundly(&write, event);
	if (bulkhead_is_protected(&instance))
		fits = is_within(&instance, &write) && fits_exactly(&instance, &write);
	else if (is_within(&instance, &write))
		fits = fits_unprotected(&instance, &write, source, event);
	else if (!write.to->base)
		return ends_soundly(&write, event);
	if (!fits)
		bulkhead_describe(&instance, labelled, event);
	return fits;
}

static noinline bool allows(const struct write *write, const void *source, struct bulkhead_memo *memo,
			    unsigned long ip)
{
	struct bulkhead_event event = {
		.kind = "forgery", .compartment = BULKHEAD_CORE, .ip = ip, .size = write->size
	};

	if (!bulkhead_root.active || this_cpu_read(bulkhead_running) || in_nmi() || bulkhead_is_monitor())
		return true;
	if (is_sound(*write, source, &event)) {
		if (memo->question)
			bulkhead_keep_memo(memo, &event);
		return true;
	}
	event.rule = "a pointer from a class leads into no object of another type";
	return !bulkhead_service(BULKHEAD_LOG_REFUSAL, &event);
}

static noinline void *judge(void *address, size_t size, const void *source, const void *pointer,
			    const struct bulkhead_pointee_label *to)
{
	const struct write write = { (unsigned long)address, (unsigned long)pointer, size, to };
	s64 offset = address - pointer;
	struct bulkhead_memo memo;
	unsigned long flags;
	bool allowed;

	raw_local_irq_save(flags);
	memo = bulkhead_memo_of(write.address, size <= U16_MAX && offset == (s16)offset ?
				(u32)(unsigned long)to | (u64)(u16)offset << 32 | size << 48 : 0);
	allowed = (memo.question && bulkhead_recalls(&memo)) || allows(&write, source, &memo, _RET_IP_);
	raw_local_irq_restore(flags);
	if (allowed)
		return address;
	if (size > sizeof(nowhere))
		bulkhead_oops();
	return memset(nowhere, 0, sizeof(nowhere));
}

static noinline void *look_at_pages(void *address, size_t size, const void *source, const void *pointer,
				    const struct bulkhead_pointee_label *to)
{
	unsigned long at = (unsigned long)address, end = at + min_t(size_t, size, KMALLOC_MAX_SIZE);
	u8 contents = 0;

	for (; at < end; at = (at & PAGE_MASK) + PAGE_SIZE)
		contents |= bulkhead_contents_of(bulkhead_frame_of(at));
	if (!(contents & BULKHEAD_HOLDS_PROTECTED)) {
		if (!contents || !to->base)
			return address;
		if (!is_bytes(to) && leads_back((unsigned long)address, size, source))
			return address;
	}
	/* The log names the caller, so the return address has to stay its own. */
	__attribute__((musttail)) return judge(address, size, source, pointer, to);
}

static noinline void *look_at_source(void *address, size_t size, const void *source, const void *pointer,
				     const struct bulkhead_pointee_label *to)
{
	if (bulkhead_tag_of(bulkhead_frame_of((unsigned long)source)) < BULKHEAD_FIRST_KEY)
		return address;
	__attribute__((musttail)) return look_at_pages(address, size, source, pointer, to);
}

/* Of a module, the core can write little but its `struct module` without being mediated. */
static __always_inline bool is_unmarked(unsigned long address, size_t size)
{
	const struct bulkhead_module *module;

	if (address < MODULES_VADDR)
		return address < PAGE_OFFSET || bulkhead_is_page_struct(address);
	module = bulkhead_module_at(address);
	return module && (address + size <= (unsigned long)module->module ||
			  address >= (unsigned long)(module->module + 1));
}

/*
 * Returns where to write @size bytes, in place of @address. That comes from @pointer, which was
 * loaded from @source. A lent function comes here too, with its caller's keys.
 */
void *bulkhead_follow(void *address, size_t size, const void *source, const void *pointer,
		      const struct bulkhead_pointee_label *to)
{
	unsigned long from = (unsigned long)source, frame = PFN_DOWN(from - PAGE_OFFSET);

	if (frame < bulkhead_root.nr_pages) {
		if (bulkhead_root.pages[frame].tag < BULKHEAD_FIRST_KEY ||
		    is_unmarked((unsigned long)address, size))
			return address;
		__attribute__((musttail)) return look_at_pages(address, size, source, pointer, to);
	}
	/* The source is a frame on the core's stack, a `struct page`, or the core's image. */
	if (from - current_stack_pointer < PAGE_SIZE ||
	    (from >= (unsigned long)vmemmap && from < MODULES_VADDR) || !bulkhead_root.active ||
	    is_unmarked((unsigned long)address, size))
		return address;
	__attribute__((musttail)) return look_at_source(address, size, source, pointer, to);
}
