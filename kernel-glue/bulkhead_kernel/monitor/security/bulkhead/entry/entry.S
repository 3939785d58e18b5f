/* SPDX-License-Identifier: GPL-2.0 */
/* The one way into the monitor and out of it. To whoever asks, it is a function. */

#include <asm/smap.h>

#include "entry/macros.S"

	.section .text..bulkhead, "ax"

/* struct bulkhead_answer bulkhead_ask(service, argument, number) */
SYM_CODE_START(bulkhead_ask)
	UNWIND	UNWIND_CALLED
	pushfq
	UNWIND	UNWIND_PUSHED
	movq	%rdx, %r8
.Lenter:
	cli
SYM_INNER_LABEL(bulkhead_opening, SYM_L_GLOBAL)
	movl	$RIGHTS_MONITOR, %eax
	WRITE_RIGHTS
	cmpl	$RIGHTS_MONITOR, %eax
	jne	bulkhead_forged_rights
	THIS_CPU
SYM_INNER_LABEL(bulkhead_opened, SYM_L_GLOBAL)
	movl	$1, CPU_BUSY(%r11)
	cld
	ASM_CLAC
	rdgsbase %rax
	cmpq	CPU_GS_BASE(%r11), %rax
	jne	.Lright_gs
1:	movq	%rsp, CPU_SP(%r11)
	movq	%rbp, CPU_BP(%r11)
	leaq	(1 << CPU_SHIFT)(%r11), %rsp
	UNWIND	UNWIND_ACROSS
	movq	%r8, %rdx
	movq	%r11, %rcx
	call	bulkhead_dispatch

	movq	%rax, %r8
	movq	%rdx, %r9
	movl	CPU_RIGHTS - (1 << CPU_SHIFT)(%rsp), %eax
	movl	CPU_STEPPING - (1 << CPU_SHIFT)(%rsp), %r10d
	leaq	CPU_STEP - (1 << CPU_SHIFT)(%rsp), %rsi
	movl	$0, CPU_BUSY - (1 << CPU_SHIFT)(%rsp)
	movq	CPU_SP - (1 << CPU_SHIFT)(%rsp), %rsp
	UNWIND	UNWIND_PUSHED
	TAKE_DUE_RIGHTS
	testl	%r10d, %r10d
	jnz	.Lstep
	movq	%r8, %rax
	movq	%r9, %rdx
	popfq
	UNWIND	UNWIND_CALLED
	RET
	/* A key is open, so the asker does not get the CPU back. The one instruction does. */
.Lstep:
	movq	%rsi, %rsp
	.irp reg, r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi
	popq	%\reg
	.endr
	addq	$8, %rsp
	iretq
.Lright_gs:
	movq	CPU_GS_BASE(%r11), %rax
	wrgsbase %rax
	jmp	1b
SYM_CODE_END(bulkhead_ask)

/* These take a service that does not return. They store nothing on the way. */
SYM_CODE_START(bulkhead_forged_msr)
	movl	$SERVICE_FORGED_MSR, %edi
	movl	%ecx, %r8d
	jmp	.Lenter
SYM_CODE_END(bulkhead_forged_msr)

SYM_CODE_START(bulkhead_forged_rights)
	movl	$SERVICE_FORGED_RIGHTS, %edi
SYM_INNER_LABEL(bulkhead_give_up, SYM_L_GLOBAL)
	jmp	.Lenter
SYM_CODE_END(bulkhead_forged_rights)

SYM_CODE_START(bulkhead_end_task)
	movq	%rdx, %rdi
	pushq	$0
	JMP_NOSPEC rax
SYM_CODE_END(bulkhead_end_task)

SYM_CODE_START(bulkhead_do_nothing)
	ENDBR
	RET
SYM_CODE_END(bulkhead_do_nothing)

	.section .rodata, "a"
	.balign	4
SYM_DATA(bulkhead_cpu_selector, .long __CPUNODE_SEG)
