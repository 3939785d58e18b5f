/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What stands for SMAP. The processes' keys are closed while the kernel runs, but for as long as the
 * AC flag is set. Whatever enters the monitor closes them, and the next fault opens them again.
 */

#include <asm/asm.h>
#include <asm/asm-offsets.h>
#include <asm/bulkhead/keys.h>
#include <asm/extable_fixup_types.h>

#include "entry/macros.S"

#define PT_REGS_CS	(17 * 8)
#define PT_REGS_FLAGS	(18 * 8)
/* PKRU's bit in the second byte of xrstor's mask. */
#define MASK_PKRU	2

	.section .text..bulkhead, "ax"

/* Gives the processes' keys the rights that this process has for them. */
SYM_CODE_START(bulkhead_open_process)
	UNWIND	UNWIND_CALLED
	OPEN_FRAME
	pushfq
	orl	$X86_EFLAGS_AC, (%rsp)
	pushq	%r11
	movl	BULKHEAD_PROCESS_PKRU, %r11d
	orl	$~PROCESS_BITS, %r11d
	jmp	.Lswitch
SYM_CODE_END(bulkhead_open_process)

SYM_CODE_START(bulkhead_close_process)
	UNWIND	UNWIND_CALLED
	OPEN_FRAME
	pushfq
	andl	$~X86_EFLAGS_AC, (%rsp)
	pushq	%r11
	movl	$-1, %r11d
.Lswitch:
	cmpb	$0, bulkhead_has_pku(%rip)
	je	3f
	cli
	pushq	%rax
	pushq	%rcx
	pushq	%rdx
	READ_RIGHTS
	orl	$PROCESS_BITS, %eax
	andl	%r11d, %eax
	WRITE_RIGHTS
	IF_INACTIVE 2f
	orl	$PROCESS_BITS, %eax
	/* An NMI's handler has the core's rights, even while the monitor's are due. */
	cmpl	ROOT(CORE_RIGHTS), %eax
	jne	1f
	CHECK_GS %ecx, %rcx
	cmpl	$0, RUNNING
	je	2f
1:	DUE_RIGHTS
	cmpl	%eax, %edx
	jne	bulkhead_forged_rights
2:	popq	%rdx
	popq	%rcx
	popq	%rax
3:	popq	%r11
	popfq
	CLOSE_FRAME
	RET
SYM_CODE_END(bulkhead_close_process)

/* Comes before bulkhead_interrupt(). A handler runs with the keys closed, as it does with AC clear. */
SYM_CODE_START(bulkhead_interrupt_access)
	UNWIND	UNWIND_CALLED
	testl	$X86_EFLAGS_AC, PT_REGS_FLAGS(%rdi)
	jz	bulkhead_interrupt
	testb	$3, PT_REGS_CS(%rdi)
	jnz	bulkhead_interrupt
	cmpb	$0, bulkhead_has_pku(%rip)
	je	bulkhead_interrupt
	leaq	exc_page_fault(%rip), %r11
	cmpq	%r11, (%r10)
	jne	1f
	/* If they were closed and can open, the access is first tried again. */
	READ_RIGHTS
	notl	%eax
	testl	$PROCESS_BITS, %eax
	jnz	1f
	movl	BULKHEAD_PROCESS_PKRU, %eax
	notl	%eax
	testl	$PROCESS_BITS, %eax
	jnz	bulkhead_open_process
1:	OPEN_FRAME
	call	bulkhead_close_process
	call	bulkhead_interrupt
	CLOSE_FRAME
	jmp	bulkhead_open_process
SYM_CODE_END(bulkhead_interrupt_access)

.macro CHECKED_XRSTOR name:req instruction:req
SYM_CODE_START(\name)
	UNWIND	UNWIND_CALLED
	movl	%esi, %eax
	andb	$~MASK_PKRU, %ah
1:	\instruction (%rdi)
	testb	$MASK_PKRU, %ah
	jnz	bulkhead_forged_rights
	xorl	%eax, %eax
2:	RET
	_ASM_EXTABLE_TYPE(1b, 2b, EX_TYPE_FAULT_MCE_SAFE)
SYM_CODE_END(\name)
.endm

	CHECKED_XRSTOR bulkhead_xrstor xrstor64
	CHECKED_XRSTOR bulkhead_xrstors xrstors64
