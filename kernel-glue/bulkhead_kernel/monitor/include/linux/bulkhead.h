/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks by which Linux calls the Bulkhead monitor. */

#ifndef _LINUX_BULKHEAD_H
#define _LINUX_BULKHEAD_H

#include <linux/types.h>

struct elf64_hdr;
struct elf64_shdr;
struct kmem_cache;
struct module;
struct orc_entry;
struct page;
struct pt_regs;
struct slab;
struct task_struct;
struct unwind_state;
struct vm_struct;

/* A policy is loaded, or the command line asks for one. */
bool bulkhead_is_due(void);
void bulkhead_setup_cpu(void);
void bulkhead_boot(void);
void bulkhead_task_died(void);
void bulkhead_write_cr4(unsigned long value);

int bulkhead_add_module(struct module *mod, const struct elf64_hdr *header,
			const struct elf64_shdr *sections);
void bulkhead_remove_module(struct module *mod);

/* Each module's per-CPU variables take whole pages. */
#define BULKHEAD_PERCPU_RESERVE	(48 << 12)

void bulkhead_begin_slab(struct kmem_cache *cache, struct slab *slab);
void bulkhead_finish_slab(struct kmem_cache *cache, struct slab *slab);
void bulkhead_unlabel_slab(struct slab *slab);
size_t bulkhead_label_bytes(const struct kmem_cache *cache);
void bulkhead_free_object(struct kmem_cache *cache, void *object);
void bulkhead_free_objects(size_t count, void **objects);
bool bulkhead_free_percpu(void __percpu *memory);
void bulkhead_hand_page(struct page *page);
void bulkhead_free_pages(struct page *page, unsigned int order);
bool bulkhead_keep_table(struct page *page);
void bulkhead_unmap_area(const struct vm_struct *area);

/* The monitor's assembly that changes rights or stacks. */
extern const u8 bulkhead_text_start[], bulkhead_text_end[];

static inline bool bulkhead_is_gate(unsigned long ip)
{
	return ip >= (unsigned long)bulkhead_text_start && ip < (unsigned long)bulkhead_text_end;
}

struct orc_entry *bulkhead_gate_orc(unsigned long ip);
const struct orc_entry *bulkhead_find_orc(unsigned long ip);
bool bulkhead_cross_stacks(struct unwind_state *state, void *address);
bool bulkhead_show_trace(struct task_struct *task, struct pt_regs *regs, unsigned long *stack,
			 const char *level);

#endif /* _LINUX_BULKHEAD_H */
