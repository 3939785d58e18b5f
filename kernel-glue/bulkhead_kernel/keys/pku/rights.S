/* SPDX-License-Identifier: GPL-2.0 */
/* How assembly reads and writes PKRU. pks/rights.S explains the names. */

.macro READ_RIGHTS
	xorl	%ecx, %ecx
	rdpkru
.endm

/* cpu.c holds each wrpkru in the kernel against the last two instructions. */
.macro WRITE_RIGHTS
	xorl	%ecx, %ecx
	xorl	%edx, %edx
	wrpkru
	cli
.endm

.macro IF_MISWRITTEN cx:req label:req
.endm

/* The processes' keys count as closed. They are, once bulkhead_interrupt_access() has seen to it. */
.macro READ_INTERRUPTED_RIGHTS
	READ_RIGHTS
	orl	$PROCESS_BITS, %eax
.endm

.macro RESTART_OTHERS
	RESTART	bulkhead_exiting, bulkhead_exited
.endm
