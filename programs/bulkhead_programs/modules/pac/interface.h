/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* What the module and a process agree on. The rewriter's pac.py has the same encoding. */

#ifndef _BULKHEAD_PAC_INTERFACE_H
#define _BULKHEAD_PAC_INTERFACE_H

/*
 * A `udf` stands for each instruction. Its 16 bits are the mark, the operation, the pointer's
 * register and the modifier's. For the modifier, 31 is the stack pointer, and the pointer's own
 * register stands for zero.
 */
#define PAC_MARK		0xa000
#define PAC_MARK_BITS		0xffffe000
#define PAC_TRAP(op, pointer, modifier)	(PAC_MARK | (op) << 10 | (pointer) << 5 | (modifier))
#define PAC_OPERATION(word)	((word) >> 10 & 7)
#define PAC_POINTER(word)	((word) >> 5 & 31)
#define PAC_MODIFIER(word)	((word) & 31)

/* Adding one takes the key B. */
#define PAC_SIGN		0
#define PAC_CHECK		2
#define PAC_RETURN		4
#define PAC_STRIP		6

/* All above an address but bit 55. Hardware keeps the top byte for tags, which code never has. */
#define PAC_CODE		0xff7f000000000000

/* A process maps one page of mailboxes from the device. */
#define PAC_DEVICE		"bulkhead-pac"
#define PAC_MAILBOXES		64
#define PAC_MAILBOX_SHIFT	6
/* Returns the number of the service core. */
#define PAC_GET_CPU		0x6202

/* A mailbox has three words: its state, the pointer and the modifier. */
#define PAC_FREE		0
#define PAC_TAKEN		1
#define PAC_DONE		2
#define PAC_FAILED		3
/* The operation is added to it. */
#define PAC_ASKED		8

#endif
