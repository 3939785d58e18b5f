/* SPDX-License-Identifier: GPL-2.0 */
/* Moves arguments between registers and C's structs, and screens the usual ones. Nothing here changes rights. */

#define READ_BY_OBJTOOL

#include "gates/guard.S"

#define PUSHED	r9, r8, rcx, rdx, rsi, rdi
#define POPPED	rdi, rsi, rdx, rcx, r8, r9

.macro EACH instruction:req registers:vararg
	.irp reg, \registers
	\instruction %\reg
	.endr
.endm

	.text

/* The call of %r10 has no route yet, or can have none. */
SYM_FUNC_START(bulkhead_no_route)
	EACH	pushq, r10, PUSHED
	movq	%r10, %rdi
	movq	7 * 8(%rsp), %rsi
	call	bulkhead_ask_the_way
	EACH	popq, POPPED, r10
	testq	%rax, %rax
	jz	bulkhead_gate_slowly
	movq	%rax, %r10
	jmp	bulkhead_pass_on
SYM_FUNC_END(bulkhead_no_route)

/* Builds a struct bulkhead_request below the return address. */
SYM_FUNC_START(bulkhead_cross_from_core)
	pushfq
	cli
	EACH	pushq, r10, PUSHED
	movq	%rsp, %rdi
	xorl	%esi, %esi
	call	bulkhead_cross
	addq	$REQUEST_FLAGS, %rsp
	popfq
	RETURN_AS_KEPT
SYM_FUNC_END(bulkhead_cross_from_core)

#define IN_CALL(member)	8 + CALL_##member(%rsp)

.macro KEEP_ARGUMENTS
	offset = 8 + CALL_OUTGOING
	.irp reg, POPPED
	movq	%\reg, offset(%rsp)
	offset = offset + 8
	.endr
.endm

/* What a gate calls in place of a function whose arguments are checked. The call's frame is above. */
SYM_FUNC_START(bulkhead_checked)
	KEEP_ARGUMENTS
	leaq	8(%rsp), %rdi
	call	bulkhead_check_call
	testq	%rdx, %rdx
	jz	1f
	movq	%rdx, %r11
	offset = 8 + CALL_OUTGOING
	.irp reg, POPPED
	movq	offset(%rsp), %\reg
	offset = offset + 8
	.endr
	JMP_NOSPEC r11
1:	RET
SYM_FUNC_END(bulkhead_checked)

/* Goes on if a register is 0, or leads to a page of RAM that the caller, with the rights in %r10, has. */
.macro SCREEN reg:req
	movq	%\reg, %rax
	subq	bulkhead_ram(%rip), %rax
	shrq	$PAGE_SHIFT, %rax
	cmpq	ROOT(NR_PAGES), %rax
	jb	.Lin_ram_\@
	testq	%\reg, %\reg
	jz	.Lpassed_\@
	jmp	bulkhead_checked
.Lcompartment_\@:
	subw	2 + IN_CALL(RUNNING), %ax
	cmpw	$BULKHEAD_KEYS - 1, %ax
	je	.Lpassed_\@
	jmp	bulkhead_checked
.Lin_ram_\@:
	shlq	$LEDGER_SHIFT, %rax
	addq	ROOT(PAGES), %rax
	movzwl	LEDGER_TAG(%rax), %eax
	cmpl	$BULKHEAD_KEYS - KEY_BASE, %eax
	jae	.Lcompartment_\@
	leal	2 * KEY_BASE + 1(%rax, %rax), %eax
	btl	%eax, %r10d
	jc	bulkhead_checked
.Lpassed_\@:
.endm

/* For a function that only writes through the registers in a set. Most calls need no more than this. */
.macro SCREENED registers:req
SYM_FUNC_START_LOCAL(bulkhead_screened_\@)
	movzwl	IN_CALL(RUNNING), %eax
	movl	BOARD(RIGHTS)(, %rax, 4), %r10d
	bit = 1
	.irp reg, POPPED
	.if \registers & bit
	SCREEN	\reg
	.endif
	bit = bit * 2
	.endr
	KEEP_ARGUMENTS
	movslq	IN_CALL(ERRAND), %r11
	JMP_NOSPEC r11
SYM_FUNC_END(bulkhead_screened_\@)
	.pushsection .rodata
	.quad	bulkhead_screened_\@
	.popsection
.endm

	.pushsection .rodata
	.balign	8
SYM_DATA_START(bulkhead_screened)
	.popsection
	set = 0
	.rept 64
	SCREENED set
	set = set + 1
	.endr

/* struct bulkhead_answer bulkhead_call_across(a0, a1, a2, a3, a4, address) */
SYM_FUNC_START(bulkhead_call_across)
	movq	%r9, %r10
	jmp	bulkhead_gate
SYM_FUNC_END(bulkhead_call_across)

/* void bulkhead_call_surely(argument, function), for a quick twin in C */
SYM_FUNC_START(bulkhead_call_surely)
	movq	%rsi, %r10
	jmp	bulkhead_gate_surely
SYM_FUNC_END(bulkhead_call_surely)

/* void bulkhead_start_over(stack, function) */
SYM_CODE_START(bulkhead_start_over)
	BULKHEAD_END_OF_STACK
	movq	%rdi, %rsp
	xorl	%ebp, %ebp
	CALL_NOSPEC rsi
	ud2
SYM_CODE_END(bulkhead_start_over)

#ifdef CONFIG_PREEMPTION
/* The compiler puts this in place of a module's preempt_schedule_thunk. It keeps all registers. */
SYM_FUNC_START(bulkhead_preempt)
	EACH	pushq, r11, r10, rax, PUSHED
	leaq	bulkhead_reschedule(%rip), %r10
	call	bulkhead_gate
	EACH	popq, POPPED, rax, r10, r11
	RET
SYM_FUNC_END(bulkhead_preempt)
#endif
