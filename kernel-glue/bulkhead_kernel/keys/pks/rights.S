/* SPDX-License-Identifier: GPL-2.0 */
/* How assembly reads and writes PKRS. entry/macros.S includes this. */

/* Both use %eax, and change %rcx and %rdx. */
.macro READ_RIGHTS
	movl	$MSR_PKRS, %ecx
	rdmsr
.endm

/* entry/privileged.c holds each wrmsr in the kernel against the last four instructions. */
.macro WRITE_RIGHTS
	movl	$MSR_PKRS, %ecx
	xorl	%edx, %edx
	wrmsr
	cli
	cmpl	$MSR_PKRS, %ecx
	jne	bulkhead_forged_msr
.endm

/* Jumps if a write of rights with this %ecx has written something else. */
.macro IF_MISWRITTEN cx:req label:req
	cmpl	$MSR_PKRS, \cx
	jne	\label
.endm

/* Reads the rights that an interrupt has come with. */
.macro READ_INTERRUPTED_RIGHTS
	READ_RIGHTS
.endm

/* The back end's own stretches for gates/interrupt.S to restart. */
.macro RESTART_OTHERS
.endm
