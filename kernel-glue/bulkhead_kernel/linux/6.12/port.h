/* SPDX-License-Identifier: GPL-2.0 */
/* What the monitor needs of Linux 6.12. Each version's file defines the same names. */

#ifndef _BULKHEAD_LINUX_PORT_H
#define _BULKHEAD_LINUX_PORT_H

#define BULKHEAD_RETHUNK		IS_ENABLED(CONFIG_MITIGATION_RETHUNK)
#define BULKHEAD_RETPOLINE		IS_ENABLED(CONFIG_MITIGATION_RETPOLINE)
#define BULKHEAD_END_OF_STACK		UNWIND_HINT_END_OF_STACK

#ifndef __ASSEMBLY__

#include <linux/execmem.h>
#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/moduleloader.h>
#include <linux/random.h>
#include <linux/slab.h>
#include <linux/unaligned.h>

/* A cache's flags have a free byte from this bit on. */
#define BULKHEAD_SLAB_SHIFT		24
#define BULKHEAD_ORC_CALL		ORC_TYPE_CALL
#define BULKHEAD_ORC_REGS		ORC_TYPE_REGS
#define BULKHEAD_RESTARTS_CPUS		true
#define BULKHEAD_BULK_ALLOCATOR		alloc_pages_bulk_noprof
#define BULKHEAD_ALLOCATOR(name)	name##_noprof
#define BULKHEAD_SYMBOL_VISITOR(function) \
	int function(void *data, const char *name, unsigned long address)
/* Where a module of the plain kernel has the preemption count. */
#define BULKHEAD_PLAIN_COUNT		(&pcpu_hot.preempt_count)
#define BULKHEAD_INTERRUPT_STACK	pcpu_hot.hardirq_stack_ptr

static_assert(_SLAB_FLAGS_LAST_BIT <= BULKHEAD_SLAB_SHIFT);

#define bulkhead_alloc_code(size)	execmem_alloc(EXECMEM_MODULE_TEXT, size)
#define bulkhead_free_code(start)	execmem_free(start)
#define bulkhead_send_ipis(cpus, vector) __apic_send_IPI_mask(cpus, vector)
#define bulkhead_random_below(limit)	get_random_u32_below(limit)
#ifdef CONFIG_SLAB_OBJ_EXT
#define bulkhead_slab_extras(slab)	slab_obj_exts(slab)
#else
#define bulkhead_slab_extras(slab)	((void)(slab), NULL)
#endif

#define BULKHEAD_MODULE_PARTS		MOD_INIT_TEXT

/* Returns one of a module's parts that last, or of those that go after its init. The first is code. */
static inline struct range bulkhead_part_of(const struct module *module, bool is_init, int number)
{
	const struct module_memory *part = &module->mem[number + (is_init ? MOD_INIT_TEXT : MOD_TEXT)];

	if (part == module->mem + MOD_MEM_NUM_TYPES)
		return (struct range){};
	return (struct range){ (long)part->base, (long)part->base + part->size };
}

static inline size_t bulkhead_text_size(const struct module *module, bool is_init)
{
	return module->mem[is_init ? MOD_INIT_TEXT : MOD_TEXT].size;
}

/* Level 1 holds PTEs. */
static inline bool bulkhead_construct_table(struct page *page, unsigned int level)
{
	if (level == 3)
		pagetable_pud_ctor(page_ptdesc(page));
	return level == 1 ? pagetable_pte_ctor(page_ptdesc(page)) :
			    level != 2 || pagetable_pmd_ctor(page_ptdesc(page));
}

static inline u64 bulkhead_write_protected(u64 entry)
{
	return mksaveddirty_shift(entry & ~_PAGE_RW);
}

/* A process can write through an entry with any of these. A dirty one may be a shadow stack's. */
static inline u64 bulkhead_writing_bits(void)
{
	return _PAGE_RW | (cpu_feature_enabled(X86_FEATURE_USER_SHSTK) ? _PAGE_DIRTY : 0);
}

/* Returns what this boot has turned on that the monitor cannot run with, or NULL. */
static inline const char *bulkhead_unfit_feature(void)
{
	if (cpu_feature_enabled(X86_FEATURE_INDIRECT_THUNK_ITS))
		return "ITS thunks are on; boot with indirect_target_selection=off, if the CPU is safe with that";
	if (cpu_feature_enabled(X86_FEATURE_CALL_DEPTH))
		return "call depth is tracked; boot without retbleed=stuff";
	if (cpu_feature_enabled(X86_FEATURE_FRED))
		return "FRED's interrupts would pass the gates; boot with fred=off";
	return NULL;
}

#endif /* __ASSEMBLY__ */
#endif /* _BULKHEAD_LINUX_PORT_H */
