/* SPDX-License-Identifier: GPL-2.0 */
/* Where the tables of the label pass go in vmlinux. They are sorted in place. */

#ifndef _ASM_X86_BULKHEAD_LDS_H
#define _ASM_X86_BULKHEAD_LDS_H

#define BULKHEAD_TABLE(name)						\
	__start_bulkhead_##name = .;					\
	KEEP(*(.bulkhead.name))						\
	__stop_bulkhead_##name = .;

#define BULKHEAD_TABLES							\
	. = ALIGN(8);							\
	.bulkhead : AT(ADDR(.bulkhead) - LOAD_OFFSET) {			\
		BULKHEAD_TABLE(variables)				\
		BULKHEAD_TABLE(locals)					\
		BULKHEAD_TABLE(sites)					\
	}

#endif
