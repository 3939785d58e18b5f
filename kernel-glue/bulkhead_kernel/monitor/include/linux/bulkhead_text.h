/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for code that is loaded, patched or shown. */

#ifndef _LINUX_BULKHEAD_TEXT_H
#define _LINUX_BULKHEAD_TEXT_H

#include <linux/types.h>

struct load_info;
struct module;

#ifdef CONFIG_BULKHEAD

int bulkhead_place_module(struct load_info *info, const char __user *arguments, int flags,
			  int (*load)(struct load_info *, const char __user *, int),
			  void (*release)(struct load_info *, int));
unsigned long bulkhead_module_offset(void);
int bulkhead_seal_module(struct module *mod);
void *bulkhead_route_branch(const u8 *opcode, void *target);
bool bulkhead_poke(void *address, const void *bytes, size_t size);
bool bulkhead_hides_code(void);

#else

#define bulkhead_place_module(info, arguments, flags, load, release) load(info, arguments, flags)
#define bulkhead_module_offset()		0
#define bulkhead_seal_module(mod)		0
#define bulkhead_route_branch(opcode, target)	(target)
#define bulkhead_poke(address, bytes, size)	false
#define bulkhead_hides_code()			false

#endif /* CONFIG_BULKHEAD */
#endif /* _LINUX_BULKHEAD_TEXT_H */
