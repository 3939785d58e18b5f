/* SPDX-License-Identifier: GPL-2.0 */
/* Where the monitor's assembly goes in vmlinux, and the tables that it sorts and fills in. */

#ifndef _ASM_X86_BULKHEAD_LDS_H
#define _ASM_X86_BULKHEAD_LDS_H

#define BULKHEAD_TEXT							\
	*(.text..bulkhead_door)						\
	bulkhead_text_start = .;					\
	*(.text..bulkhead)						\
	bulkhead_text_end = .;

#define BULKHEAD_TABLE(name)						\
	__start_bulkhead_##name = .;					\
	KEEP(*(.bulkhead.name))						\
	__stop_bulkhead_##name = .;

#define BULKHEAD_TABLES							\
	. = ALIGN(8);							\
	.bulkhead : AT(ADDR(.bulkhead) - LOAD_OFFSET) {			\
		BULKHEAD_TABLE(variables)				\
		BULKHEAD_TABLE(locals)					\
		BULKHEAD_TABLE(callbacks)				\
		BULKHEAD_TABLE(handlers)				\
		BULKHEAD_TABLE(marks)					\
		BULKHEAD_TABLE(twins)					\
		BULKHEAD_TABLE(files)					\
		BULKHEAD_TABLE(sites)					\
		BULKHEAD_TABLE(movables)				\
		BULKHEAD_TABLE(pointers)				\
	}

#endif
