/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks by which Linux calls the Bulkhead monitor. */

#ifndef _LINUX_BULKHEAD_H
#define _LINUX_BULKHEAD_H

#include <linux/types.h>

struct elf64_hdr;
struct elf64_shdr;
struct kmem_cache;
struct module;
struct pt_regs;
struct slab;
struct task_struct;
struct unwind_state;

#ifdef CONFIG_BULKHEAD

void bulkhead_setup_cpu(void);
void bulkhead_task_died(void);

int bulkhead_add_module(struct module *mod, const struct elf64_hdr *header,
			const struct elf64_shdr *sections);
void bulkhead_remove_module(struct module *mod);

void bulkhead_new_slab(struct kmem_cache *cache, struct slab *slab);
bool bulkhead_free_slab(struct kmem_cache *cache, struct slab *slab);
void bulkhead_free_object(struct kmem_cache *cache, void *object);
void bulkhead_free_range(const void *start);

bool bulkhead_cross_stacks(struct unwind_state *state, unsigned long *frame, size_t size);
bool bulkhead_show_trace(struct task_struct *task, struct pt_regs *regs, unsigned long *stack,
			 const char *level);

#else

#define bulkhead_setup_cpu()				do { } while (0)
#define bulkhead_task_died()				do { } while (0)
#define bulkhead_add_module(mod, header, sections)	0
#define bulkhead_remove_module(mod)			do { } while (0)
#define bulkhead_new_slab(cache, slab)			do { } while (0)
#define bulkhead_free_slab(cache, slab)			false
#define bulkhead_free_object(cache, object)		do { } while (0)
#define bulkhead_free_range(start)			do { } while (0)
#define bulkhead_cross_stacks(state, frame, size)	false
#define bulkhead_show_trace(task, regs, stack, level)	false

#endif /* CONFIG_BULKHEAD */
#endif /* _LINUX_BULKHEAD_H */
