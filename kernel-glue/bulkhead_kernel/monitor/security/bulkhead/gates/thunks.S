/* SPDX-License-Identifier: GPL-2.0 */
/* Moves arguments between registers and C's structs. Nothing here changes rights. */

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

/* What a gate calls in place of a function whose arguments are checked. The call's frame is above. */
SYM_FUNC_START(bulkhead_checked)
	offset = 8 + CALL_OUTGOING
	.irp reg, POPPED
	movq	%\reg, offset(%rsp)
	offset = offset + 8
	.endr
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
