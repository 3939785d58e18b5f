// SPDX-License-Identifier: GPL-2.0
/*
 * Gives an allocation its site's key, and labels it. What cannot have a key, such as a copy that
 * the core fills in, keeps the core's, and the stores to it are mediated.
 *
 * A module's heap stands in for a kmem_cache that has no constructor, window for user copies,
 * debugging or SLAB_TYPESAFE_BY_RCU. The module writes the label in its slot itself, which saves an
 * entry into the monitor.
 *
 * The core pools shared objects from boot on, so that those which are older than the policy get
 * their class's key too. A site that allocates from a mempool counts as one of the cache beneath.
 */

#include <linux/mm.h>
#include <linux/pci_regs.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "client/allocate.h"
#include "client/frames.h"
#include "client/heap.h"
#include "client/percpu.h"
#include "client/retag.h"
#include "client/shadow.h"
#include "client/shelves.h"
#include "gates/gates.h"
#include "objects/contents.h"
#include "state/keys.h"

struct order {
	const struct bulkhead_site_label *site;
	u32 tag;
	bool is_class;
	size_t size;
	gfp_t flags;
};

/* For these, a module's heap could not stand in. */
#define SPECIAL_CACHE	(SLAB_TYPESAFE_BY_RCU | SLAB_NOLEAKTRACE | SLAB_DEBUG_FLAGS)

/* Only a part of each object may be copied from or to a process. */
static bool has_window(const struct kmem_cache *cache)
{
#ifdef CONFIG_HARDENED_USERCOPY
	return cache->usersize;
#else
	return false;
#endif
}

/* A module's heap also serves its ordinary caches. @size is 0 for any other. */
static struct order read_order(const struct bulkhead_site_label *site, u32 tag, const long *given)
{
	const struct kmem_cache *cache = (void *)given[0];
	struct order order = {
		site, tag, tag < BULKHEAD_KEYS,
		.size = site->size < 0 ? 0 : given[site->size],
		.flags = site->flags < 0 ? GFP_KERNEL : (__force gfp_t)given[site->flags],
	};

	if (site->memory != BULKHEAD_CACHED || order.is_class || cache->ctor || has_window(cache) ||
	    cache->flags & SPECIAL_CACHE ||
	    (void *)site->allocator == BULKHEAD_ALLOCATOR(kmem_cache_alloc_lru))
		return order;
	/* A slot is aligned to its size. */
	order.size = max_t(size_t, cache->object_size, cache->align / 2);
	order.flags |= cache->allocflags & GFP_ZONEMASK;
	if (cache->flags & SLAB_ACCOUNT)
		order.flags |= __GFP_ACCOUNT;
	return order;
}

static bool fits_heap(const struct bulkhead_site_label *site)
{
	return site->memory == BULKHEAD_PLAIN || site->memory == BULKHEAD_CACHED;
}

static struct bulkhead_block take_from_pool(const struct order *order, size_t align)
{
	struct bulkhead_block block = {};
	void __percpu *memory;

	if (fits_heap(order->site))
		return bulkhead_heap_alloc(order->tag, order->size, order->flags);
	if (order->site->memory != BULKHEAD_PERCPU)
		return block;
	memory = bulkhead_percpu_alloc(order->tag, order->size, align, order->flags);
	if (memory && order->is_class)
		bulkhead_percpu_clear(memory, order->size);
	else if (memory)
		block.uncleared = order->size;
	block.memory = (void __force *)memory;
	return block;
}

static void key_pages(const struct order *order, void *start, size_t size)
{
	bool has_pages = is_vmalloc_addr(start) ||
			 (bulkhead_is_direct(start) && !virt_to_slab(start));

	bulkhead_label(start, order->site, order->size, 0);
	if (has_pages && PAGE_ALIGNED(start) && bulkhead_tag_in_force(order->tag))
		bulkhead_retag(start, PAGE_ALIGN(size), order->tag);
}

/* A mapping stays with whoever got it first. Any other address is a cookie for port I/O. */
static void key_registers(const struct order *order, void *address)
{
	const struct vm_struct *area;

	if (!is_vmalloc_addr(address) || bulkhead_key_at((unsigned long)address))
		return;
	area = find_vm_area(address);
	if (!area || !(area->flags & VM_IOREMAP))
		return;
	bulkhead_label(area->addr, order->site, get_vm_area_size(area), 0);
	if (bulkhead_tag_in_force(order->tag))
		bulkhead_retag_loosely(area->addr, get_vm_area_size(area), order->tag);
}

static void place(const struct order *order, void *memory)
{
	unsigned int bar;

	switch (order->site->memory) {
	case BULKHEAD_DEVICE:
		key_registers(order, memory);
		break;
	case BULKHEAD_DEVICES:
		for (bar = 0; bar < PCI_STD_NUM_BARS; bar++)
			key_registers(order, ((void **)memory)[bar]);
		break;
	case BULKHEAD_ORDER:
		key_pages(order, memory, PAGE_SIZE << (u32)order->size);
		break;
	case BULKHEAD_PLAIN:
	case BULKHEAD_RANGE:
		key_pages(order, memory, order->size);
		break;
	default:
		bulkhead_label(memory, order->site, order->size, order->is_class ? order->tag : 0);
	}
}

static struct bulkhead_block allocate(const struct bulkhead_site_label *site, u32 tag,
				      const long *given)
{
	const struct order order = read_order(site, tag, given);
	struct bulkhead_block block = {};

	if (tag)
		block = take_from_pool(&order, given[1]);
	if (block.memory) {
		if (order.is_class || site->memory == BULKHEAD_PERCPU)
			bulkhead_label(block.memory, site, order.size, 0);
		return block;
	}
	block.memory = site->allocator(given[0], given[1], given[2], given[3], given[4]);
	/* krealloc() may return what it was given, which keeps its label. */
	if (!ZERO_OR_NULL_PTR(block.memory) && !IS_ERR(block.memory) &&
	    block.memory != (void *)given[0])
		place(&order, block.memory);
	return block;
}

void *bulkhead_alloc_shared(const struct bulkhead_site_label *site, long a0, long a1, long a2,
			    long a3, long a4)
{
	return allocate(site, site->key, (long []){ a0, a1, a2, a3, a4 }).memory;
}

/* Runs as the core. The route has shown that the site is the caller's. */
static struct bulkhead_block allocate_for_module(long a0, long a1, long a2, long a3, long a4,
						 const struct bulkhead_site_label *site)
{
	struct bulkhead_instance instance;
	struct bulkhead_block block;
	u32 tag = 0;

	if (bulkhead_describe_site(site, &instance) && instance.owner != BULKHEAD_CORE)
		tag = instance.info->class_key ?: BULKHEAD_TAG_OF(instance.owner);
	block = allocate(site, tag, (long []){ a0, a1, a2, a3, a4 });
	if (block.uncleared && fits_heap(site))
		bulkhead_provide_shelves(instance.owner);
	/* The module labels this one itself. */
	if (block.uncleared && instance.info->contents)
		bulkhead_mark_contents(block.memory, block.uncleared, instance.info->contents);
	return block;
}

static struct bulkhead_block take_from_shelf(const struct bulkhead_site_label *site, const long *given)
{
	struct bulkhead_instance instance;
	struct order order;

	if (!fits_heap(site) || !bulkhead_describe_site(site, &instance) || instance.info->class_key ||
	    instance.info->contents)
		return (struct bulkhead_block){};
	order = read_order(site, BULKHEAD_TAG_OF(instance.owner), given);
	return bulkhead_unshelve(order.size, order.flags);
}

/* Runs with the module's rights, so that it can write what the core cannot. */
void *bulkhead_alloc(const struct bulkhead_site_label *site, long a0, long a1, long a2, long a3,
		     long a4)
{
	struct bulkhead_answer answer;
	struct bulkhead_block block;

	if (!this_cpu_read(bulkhead_running))
		return allocate(site, 0, (long []){ a0, a1, a2, a3, a4 }).memory;
	block = take_from_shelf(site, (long []){ a0, a1, a2, a3, a4 });
	if (!block.memory) {
		answer = bulkhead_call_across(a0, a1, a2, a3, a4, site);
		block = (struct bulkhead_block){ (void *)answer.error, answer.value };
	}
	/* The gate has refused the call. */
	if (IS_ERR(block.memory) && site->memory != BULKHEAD_OTHER)
		return site->memory == BULKHEAD_DEVICE ? block.memory : NULL;
	if (!block.uncleared || IS_ERR(block.memory))
		return block.memory;
	if (site->memory == BULKHEAD_PERCPU) {
		bulkhead_percpu_clear((void __percpu __force *)block.memory, block.uncleared);
	} else {
		/* Labelled first, or the core could write it after it was cleared. */
		WRITE_ONCE(*bulkhead_label_in(block.memory, block.uncleared), site);
		memset(block.memory, 0, block.uncleared - sizeof(site));
	}
	return block.memory;
}
EXPORT_SYMBOL(bulkhead_alloc);

/* For a binary module's stubs, which have the site in %r10. */
asm(".pushsection .text\n"
	".globl bulkhead_alloc_at_site\n"
	".type bulkhead_alloc_at_site, @function\n"
	"bulkhead_alloc_at_site:\n"
	"	movq %r8, %r9; movq %rcx, %r8; movq %rdx, %rcx; movq %rsi, %rdx; movq %rdi, %rsi\n"
	"	movq %r10, %rdi\n"
	"	jmp bulkhead_alloc\n"
	".size bulkhead_alloc_at_site, . - bulkhead_alloc_at_site\n"
	".popsection");

static int __init create_shared_heaps(void)
{
	unsigned long keys = bulkhead_why_unavailable() ? 0 : bulkhead_built_keys();
	unsigned int key;

	bulkhead_allocator = (unsigned long)allocate_for_module;
	for_each_set_bit(key, &keys, BULKHEAD_KEYS)
		if (bulkhead_create_heap(key))
			panic("bulkhead: no memory for the shared heaps");
	return 0;
}
early_initcall(create_shared_heaps);
