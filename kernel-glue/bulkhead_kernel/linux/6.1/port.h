/* SPDX-License-Identifier: GPL-2.0 */
/* What the monitor needs of Linux 6.1. Each version's file defines the same names. */

#ifndef _BULKHEAD_LINUX_PORT_H
#define _BULKHEAD_LINUX_PORT_H

#define BULKHEAD_RETHUNK		IS_ENABLED(CONFIG_RETHUNK)
#define BULKHEAD_RETPOLINE		IS_ENABLED(CONFIG_RETPOLINE)
#define BULKHEAD_END_OF_STACK		UNWIND_HINT_EMPTY

#ifndef __ASSEMBLY__

#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/moduleloader.h>
#include <linux/objtool.h>
#include <linux/random.h>
#include <asm/unaligned.h>

/* A cache's flags have a free byte from this bit on. */
#define BULKHEAD_SLAB_SHIFT		0
#define BULKHEAD_ORC_CALL		UNWIND_HINT_TYPE_CALL
#define BULKHEAD_ORC_REGS		UNWIND_HINT_TYPE_REGS
#define BULKHEAD_RESTARTS_CPUS		false
#define BULKHEAD_BULK_ALLOCATOR		__alloc_pages_bulk
#define BULKHEAD_ALLOCATOR(name)	name
#define BULKHEAD_SYMBOL_VISITOR(function) \
	int function(void *data, const char *name, struct module *unused, unsigned long address)
/* Where a module of the plain kernel has the preemption count. */
#define BULKHEAD_PLAIN_COUNT		(&__preempt_count)
#define BULKHEAD_INTERRUPT_STACK	hardirq_stack_ptr

#define bulkhead_alloc_code(size)	module_alloc(size)
#define bulkhead_free_code(start)	module_memfree(start)
#define bulkhead_send_ipis(cpus, vector) apic->send_IPI_mask(cpus, vector)
#define bulkhead_random_below(limit)	prandom_u32_max(limit)
#define bulkhead_slab_extras(slab)	slab_objcgs(slab)

#define BULKHEAD_MODULE_PARTS		1

/* Returns one of a module's parts that last, or of those that go after its init. The first is code. */
static inline struct range bulkhead_part_of(const struct module *module, bool is_init, int number)
{
	const struct module_layout *layout = is_init ? &module->init_layout : &module->core_layout;

	return (struct range){ (long)layout->base, (long)layout->base + layout->size };
}

static inline size_t bulkhead_text_size(const struct module *module, bool is_init)
{
	return is_init ? module->init_layout.text_size : module->core_layout.text_size;
}

/* Level 1 holds PTEs. */
static inline bool bulkhead_construct_table(struct page *page, unsigned int level)
{
	return level == 1 ? pgtable_pte_page_ctor(page) : level != 2 || pgtable_pmd_page_ctor(page);
}

static inline u64 bulkhead_write_protected(u64 entry)
{
	return entry & ~_PAGE_RW;
}

/* A process can write through an entry with any of these. */
static inline u64 bulkhead_writing_bits(void)
{
	return _PAGE_RW;
}

/* Returns what this boot has turned on that the monitor cannot run with, or NULL. */
static inline const char *bulkhead_unfit_feature(void)
{
	return NULL;
}

#endif /* __ASSEMBLY__ */
#endif /* _BULKHEAD_LINUX_PORT_H */
