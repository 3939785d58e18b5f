/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for code that is loaded, patched or shown. */

#ifndef _LINUX_BULKHEAD_TEXT_H
#define _LINUX_BULKHEAD_TEXT_H

#include <linux/types.h>

struct load_info;
struct module;

int bulkhead_place_module(struct load_info *info, const char __user *arguments, int flags,
			  int (*load)(struct load_info *, const char __user *, int),
			  void (*release)(struct load_info *, int));
unsigned long bulkhead_module_offset(void);
int bulkhead_seal_module(struct module *mod);
bool bulkhead_keeps_module(const struct module *mod);
void *bulkhead_route_branch(const u8 *opcode, void *target);
bool bulkhead_poke(void *address, const void *bytes, size_t size, bool fills);
int bulkhead_read_code(void *to, const void *code, size_t size);
int bulkhead_seal_generated(unsigned long start, size_t size);
bool bulkhead_may_generate(const void *code, size_t size);
bool bulkhead_hides_code(void);

#endif /* _LINUX_BULKHEAD_TEXT_H */
