/* SPDX-License-Identifier: GPL-2.0 */
/* What stands for the privileged instructions that a check can follow. */

#include <asm/asm.h>
#include <asm/extable_fixup_types.h>
#include <asm/msr-index.h>

#include "entry/macros.S"

#define SAVED_AX	-16(%rbp)

/* These MSRs lead to the core's rights, or say which CPU this is. It changes %r11. */
.macro IF_PINNED label:req
	leal	-(MSR_EFER - 0x100000000)(%rcx), %r11d
	cmpl	$MSR_SYSCALL_MASK - MSR_EFER, %r11d
	jbe	\label
	leal	-MSR_IA32_SYSENTER_CS(%rcx), %r11d
	cmpl	$MSR_IA32_SYSENTER_EIP - MSR_IA32_SYSENTER_CS, %r11d
	jbe	\label
	cmpl	$MSR_GS_BASE, %ecx
	je	\label
	cmpl	$MSR_TSC_AUX, %ecx
	je	\label
.endm

	.section .text..bulkhead, "ax"

/* Stands for `wrmsr`. It keeps every register, but a safe one leaves 0 or an error in %eax. */
.macro CHECKED_WRMSR name:req is_safe:req
SYM_CODE_START(\name)
	UNWIND	UNWIND_CALLED
	OPEN_FRAME
	pushfq
	cli
	.if \is_safe
	pushq	$0
	.else
	pushq	%rax
	.endif
	pushq	%rdx
	pushq	%r11
	IF_INACTIVE 1f
	cmpl	$0, RUNNING
	jne	3f
	cmpl	$MSR_PKRS, %ecx
	je	3f
	IF_PINNED 3f
1:	wrmsr
	cli
	cmpl	$MSR_PKRS, %ecx
	jne	bulkhead_check_msr
	cmpb	$0, ROOT(ENFORCING)
	jne	bulkhead_forged_rights
	jmp	.Lwritten
3:	.irp reg, rdi, rsi, rdx, rcx, rax, r8, r9, r10
	pushq	%\reg
	.endr
	movq	8(%rbp), %rdi
	movl	%eax, %esi
	call	bulkhead_ask_for_msr
	movq	%rax, %r11
	.irp reg, r10, r9, r8, rax, rcx, rdx, rsi, rdi
	popq	%\reg
	.endr
	testq	%r11, %r11
	jg	1b
	movl	%r11d, %eax
2:	.if \is_safe
	movq	%rax, SAVED_AX
	_ASM_EXTABLE_TYPE(1b, 2b, EX_TYPE_WRMSR_SAFE)
	.else
	_ASM_EXTABLE_TYPE(1b, 2b, EX_TYPE_WRMSR)
	.endif
	jmp	.Lwritten
SYM_CODE_END(\name)
.endm

	CHECKED_WRMSR bulkhead_wrmsr 0
	CHECKED_WRMSR bulkhead_wrmsr_safe 1

/* The monitor writes a module's MSRs for it. So only a jump can bring one here, or a pinned MSR. */
SYM_CODE_START(bulkhead_check_msr)
	cmpb	$0, ROOT(ENFORCING)
	je	.Lwritten
	IF_PINNED bulkhead_forged_msr
	CHECK_GS %r11d, %r11, bulkhead_forged_msr
	cmpl	$0, RUNNING
	jne	bulkhead_forged_msr
.Lwritten:
	popq	%r11
	popq	%rdx
	popq	%rax
	popfq
	CLOSE_FRAME
	RET
SYM_CODE_END(bulkhead_check_msr)

/* bool bulkhead_is_pinned(msr) */
SYM_CODE_START(bulkhead_is_pinned)
	movl	%edi, %ecx
	movl	$1, %eax
	IF_PINNED 1f
	xorl	%eax, %eax
1:	RET
SYM_CODE_END(bulkhead_is_pinned)

SYM_CODE_START(bulkhead_move_to_cr4)
	xorl	%eax, %eax
SYM_INNER_LABEL(bulkhead_cr4_unchecked, SYM_L_GLOBAL)
1:	movq	%rdi, %cr4
	movq	%rdi, %rdx
	orq	ROOT(CR4_PINS), %rdi
	andq	$~CR4_VMXE, %rdi
	cmpq	%rdi, %rdx
	je	2f
	cmpb	$0, ROOT(ENFORCING)
	je	3f
	movl	$1, %eax
	jmp	1b
SYM_INNER_LABEL(bulkhead_cr4_checked, SYM_L_GLOBAL)
2:	movl	$SERVICE_FORGED_CR4, %edi
	testl	%eax, %eax
	jnz	bulkhead_give_up
3:	RET
SYM_CODE_END(bulkhead_move_to_cr4)

SYM_CODE_START(bulkhead_move_to_cr2)
	movq	%rdi, %cr2
	RET
SYM_CODE_END(bulkhead_move_to_cr2)
