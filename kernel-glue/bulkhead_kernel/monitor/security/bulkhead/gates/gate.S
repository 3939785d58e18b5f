/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The gates. A module hands the CPU only to the core or the monitor, so bulkhead_running, which no
 * module can write, says who has it. tests/models/gate.pml has these steps.
 *
 * A gate takes no lock, and writes only its own CPU's memory and the two stacks. Until it changes
 * rights it does its caller's bookkeeping, which a hostile caller can skip. After that it believes
 * only the switchboard. Within a gate, %r13 has the flags, and %r14 and %r15 two arguments or the
 * result.
 */

#include "gates/guard.S"

#define NMI_MASK	0xf00000
#define COUNT		PER_CPU_VAR(__preempt_count)

.macro SAVE_REGS
	OPEN_FRAME
	.irp reg, rbx, r12, r13, r14, r15
	pushq	%\reg
	.endr
.endm

.macro RESTORE_WITH_RESULT
	movq	%r14, %rax
	movq	%r15, %rdx
	.irp reg, r15, r14, r13, r12, rbx
	popq	%\reg
	.endr
	CLOSE_FRAME
.endm

.macro TAKE_FLAGS
	pushfq
	popq	%r13
	cli
.endm

/* Only whether interrupts are on is the other side's to say. */
.macro GIVE_FLAGS
	andl	$X86_EFLAGS_IF, %r13d
	pushq	%r13
	popfq
.endm

/* Puts the caller's party into %eax, and the first place that its route may have into %r11. */
.macro FIRST_PLACE
	movzwl	RUNNING_PARTY, %eax
	leal	(%r10, %rax), %r11d
	imull	$ROUTE_HASH, %r11d, %r11d
	shrl	$16, %r11d
	andl	$ROUTE_MASK, %r11d
.endm

/* Goes on with the route's way in %eax, unless it has seen to the call itself. */
.macro FIND_ROUTE
.Lplace_\@:
	cmpl	ROUTE(ADDRESS), %r10d
	jne	.Lnext_\@
	cmpw	ROUTE(SOURCE), %ax
	jne	.Lnext_\@
	movzwl	ROUTE(WAY), %eax
	cmpl	$WAY_JUMP, %eax
	jne	.Lfound_\@
	movslq	ROUTE(ERRAND), %r10
	PASS_ON
.Lnext_\@:
	IF_INACTIVE bulkhead_pass_on
	addl	$ROUTE_WORDS, %r11d
	andl	$ROUTE_MASK, %r11d
	/* The top bits count the probes. */
	addl	$1 << (32 - ROUTE_PROBE_BITS), %eax
	jnc	.Lplace_\@
	jmp	bulkhead_no_route
.Lfound_\@:
.endm

/*
 * Takes the rights of the stack that bulkhead_running names. Leaves its slot in %rbx, and the CPU's
 * number in %r10. Until the stack's head has that number, an NMI starts this again.
 */
.macro TAKE_MODULE_RIGHTS
	movzwl	RUNNING, %ebx
	movl	BOARD(RIGHTS)(, %rbx, 4), %eax
	WRITE_RIGHTS
	CHECK_GS %r10d, %r10
	movzwl	RUNNING, %ebx
	cmpl	BOARD(RIGHTS)(, %rbx, 4), %eax
	jne	bulkhead_forged_rights
.endm

.macro SLOT_TO_HEAD
	shlq	$STACK_SLOT_SHIFT, %rbx
	addq	ROOT(HEADS), %rbx
.endm

	.section .text..bulkhead, "ax"

/* Each of the next four calls the function in %r10. This one is for the core's own code. */
SYM_CODE_START(bulkhead_gate_if_lent)
	UNWIND	UNWIND_CALLED
	cmpl	$0, RUNNING
	jne	bulkhead_gate
	JMP_NOSPEC r10
SYM_INNER_LABEL(bulkhead_pass_on, SYM_L_GLOBAL)
	PASS_ON
SYM_CODE_END(bulkhead_gate_if_lent)

/* It passes arguments on the stack too. */
SYM_CODE_START(bulkhead_gate_wide)
	KEEP_RETURN
	FIRST_PLACE
	FIND_ROUTE
	cmpl	$WAY_QUICK, %eax
	je	.Lquick
SYM_INNER_LABEL(bulkhead_gate_slowly, SYM_L_GLOBAL)
	xorl	%r11d, %r11d
	cmpl	$0, RUNNING
	jne	bulkhead_leave
	jmp	bulkhead_cross_from_core
SYM_CODE_END(bulkhead_gate_wide)

/* struct pt_regs *bulkhead_relay(regs, error_code, handler) */
SYM_CODE_START(bulkhead_relay)
	movq	%rdx, %r10
	KEEP_RETURN
	jmp	bulkhead_gate_slowly
SYM_CODE_END(bulkhead_relay)

/* For a quick twin that has given up. */
SYM_CODE_START(bulkhead_gate_surely)
	KEEP_RETURN
	FIRST_PLACE
	FIND_ROUTE
	jmp	bulkhead_leave
SYM_CODE_END(bulkhead_gate_surely)

SYM_CODE_START(bulkhead_gate)
	KEEP_RETURN
	FIRST_PLACE
	cmpl	ROUTE(ADDRESS), %r10d
	jne	.Lother_way
	cmpw	ROUTE(WAY), %ax
	jne	.Lother_way
	/* A module calls the core by the route in %r11, or if that is not its own by bulkhead_cross(). */
SYM_INNER_LABEL(bulkhead_leave, SYM_L_GLOBAL)
	SAVE_REGS
	TAKE_FLAGS
	movq	%rcx, %r14
	movq	%rdx, %r15
	movq	%rsp, %rbx
	orq	$STACK_SLOT_SIZE - 1, %rbx
	movq	%rsp, 1 - STACK_HEAD_SIZE(%rbx)
	UNWIND	UNWIND_ACROSS
	TAKE_CORE_RIGHTS
	andl	$ROUTE_MASK, %r11d
	movzwl	RUNNING_PARTY, %eax
	cmpw	ROUTE(CALLER), %ax
	jne	.Lcross
	movl	RUNNING, %ebx
	movq	TOP, %rsp
	movl	$0, RUNNING
	movq	PER_CPU_VAR(bulkhead_counts), %rax
	incq	(%rax, %r11, 2)
	movq	ROUTE(ERRAND), %rax
	movq	%rax, CALL_ERRAND(%rsp)
	movslq	ROUTE(CALLEE), %r11
	GIVE_FLAGS
	movq	%r14, %rcx
	movq	%r15, %rdx
	CALL_PASSING
	TAKE_FLAGS
.Lresume:
	movq	%rax, %r14
	movq	%rdx, %r15
	movl	%ebx, RUNNING
SYM_INNER_LABEL(bulkhead_resuming, SYM_L_GLOBAL)
	TAKE_MODULE_RIGHTS
	SLOT_TO_HEAD
	/* Only a stack that has stopped at a gate has an address here. */
	movq	(%rbx), %rsp
	testq	%rsp, %rsp
	jns	bulkhead_forged_rights
SYM_INNER_LABEL(bulkhead_resumed, SYM_L_GLOBAL)
	movq	%r10, (%rbx)
	UNWIND	UNWIND_FRAME
	GIVE_FLAGS
	RESTORE_WITH_RESULT
	RETURN_AS_KEPT

.Lcross:
	UNWIND	UNWIND_ACROSS
	testl	%eax, %eax
	jz	bulkhead_forged_rights
	movl	RUNNING, %ebx
	movq	TOP, %rsp
	movl	$0, RUNNING
	pushq	$0
	popfq
	/* A struct bulkhead_request. */
	.irp reg, r13, r10, r9, r8, r14, r15, rsi, rdi
	pushq	%\reg
	.endr
	movq	%rsp, %rdi
	movl	%ebx, %esi
	call	bulkhead_cross
	movq	REQUEST_FLAGS(%rsp), %r13
	jmp	.Lresume

.Lother_way:
	UNWIND	UNWIND_CALLED
	FIND_ROUTE
	cmpl	$WAY_ENTER, %eax
	je	bulkhead_enter_directly
	cmpl	$WAY_QUICK, %eax
	je	.Lquick
	cmpl	$WAY_CROSS, %eax
	jb	bulkhead_leave
	jmp	bulkhead_gate_slowly
.Lquick:
	movslq	ROUTE(QUICK), %r11
	JMP_NOSPEC r11
SYM_CODE_END(bulkhead_gate)

/*
 * Runs the body of the route at %r10 on the stack in %ebx, with interrupts off before and after.
 * %r11 is the route's index, or negative for the CPU's own. %r12 is 0, or leads to stack arguments.
 */
SYM_CODE_START_LOCAL(bulkhead_enter)
	/* A struct bulkhead_call. */
	pushq	%rbp
	UNWIND	UNWIND_ACROSS
	.irp reg, r9, r8, rcx, rdx, rsi, rdi
	pushq	%\reg
	.endr
	pushq	ROUTE_ERRAND(%r10)
	pushq	ROUTE_ADDRESS(%r10)
	pushq	%rbx
	movl	COUNT, %eax
	movl	%eax, 4(%rsp)
	pushq	%r13
	pushq	TOP
	pushq	$-1
	subq	$CALL_ERRAND, %rsp
	movq	%rsp, TOP
	movq	%rcx, %r14
	movq	%rdx, %r15
	movl	%ebx, RUNNING
SYM_INNER_LABEL(bulkhead_entering, SYM_L_GLOBAL)
	TAKE_MODULE_RIGHTS
	movl	%r11d, %eax
	andl	$ROUTE_MASK, %eax
	leaq	BOARD(ROUTES)(, %rax, 8), %rax
	testl	%r11d, %r11d
	js	.Lown_route
1:	movzwl	BOARD(OWNERS)(, %rbx, 2), %edx
	cmpw	ROUTE_TARGET(%rax), %dx
	jne	bulkhead_forged_rights
	SLOT_TO_HEAD
	cmpq	$STACK_FREE, (%rbx)
	jne	bulkhead_forged_rights
	leaq	-BULKHEAD_ARGUMENT_BYTES(%rbx), %rsp
	jmp	bulkhead_entered
.Lown_route:
	movq	%r10, %rax
	shlq	$CPU_SHIFT, %rax
	addq	ROOT(CPUS), %rax
	addq	$CPU_ROUTE, %rax
	jmp	1b
SYM_INNER_LABEL(bulkhead_entered, SYM_L_GLOBAL)
	movq	%r10, (%rbx)
	/* The counts of notes follow it. */
	movq	$0, HEAD_FAULTS_OFF(%rbx)
	movslq	ROUTE_ERRAND(%rax), %r11
	testq	%r12, %r12
	jz	2f
	xchgq	%r12, %rsi
	movq	%rdi, %rax
	movq	%rsp, %rdi
	movl	$BULKHEAD_ARGUMENT_BYTES / 8, %ecx
	cld
	rep movsq
	movq	%rax, %rdi
	movq	%r12, %rsi
2:	GIVE_FLAGS
	movq	%r14, %rcx
	movq	%r15, %rdx
	CALL_PASSING

SYM_INNER_LABEL(bulkhead_return, SYM_L_GLOBAL)
	leaq	BULKHEAD_ARGUMENT_BYTES + STACK_HEAD_SIZE(%rsp), %r11
	testl	$STACK_SLOT_SIZE - 1, %r11d
	jnz	.Lfalse_return
	TAKE_FLAGS
	movq	%rax, %r14
	movq	%rdx, %r15
	movq	$STACK_FREE, -STACK_HEAD_SIZE(%r11)
	TAKE_CORE_RIGHTS
	cmpl	$0, RUNNING
	je	bulkhead_forged_rights
	movq	TOP, %rsp
	movl	$0, RUNNING
	movl	COUNT, %eax
	xorl	CALL_COUNT(%rsp), %eax
	testl	$CONTEXT_BITS, %eax
	jnz	.Ldoubtful
	cmpb	$0, CALL_HAS_CREDS(%rsp)
	jne	.Ldoubtful
.Lclose:
	addq	$CALL_OUTER, %rsp
	popq	TOP
	movl	8(%rsp), %ebx
	addq	$10 * 8, %rsp
	CLOSE_FRAME
	RET

.Ldoubtful:
	UNWIND	UNWIND_ACROSS
	pushq	$0
	popfq
	call	bulkhead_judge_return
	jmp	.Lclose

/* void bulkhead_unwind(result, flags), for the core, ends the innermost call. */
SYM_INNER_LABEL(bulkhead_unwind, SYM_L_GLOBAL)
	movq	%rdi, %r14
	xorl	%r15d, %r15d
	movl	%esi, %r13d
	movq	TOP, %rsp
	jmp	.Lclose

.Lfalse_return:
	UNWIND	UNWIND_CALLED
	IF_INACTIVE bulkhead_do_nothing
	movl	$SERVICE_FALSE_RETURN, %edi
	movq	(%rsp), %rdx
	jmp	bulkhead_ask
SYM_CODE_END(bulkhead_enter)

/* The core calls a module by the route in %r11, on a stack from this CPU's supply. */
SYM_CODE_START_LOCAL(bulkhead_enter_directly)
	testl	$NMI_MASK, COUNT
	jnz	bulkhead_cross_from_core
	SAVE_REGS
	TAKE_FLAGS
	movzwl	ROUTE(TARGET), %eax
	cmpl	$NOBODY, %eax
	je	2f
	movq	bulkhead_supplies(%rip), %r12
	movq	(%r12, %rax, 8), %r12
	movl	%gs:(%r12), %eax
	subl	$1, %eax
	jb	2f
	movl	%eax, %gs:(%r12)
	movl	%gs:SUPPLY_STACKS(%r12, %rax, 4), %ebx
	movq	PER_CPU_VAR(bulkhead_counts), %rax
	incq	(%rax, %r11, 2)
	pushq	%r12
	xorl	%r12d, %r12d
	leaq	ROUTE(ADDRESS), %r10
	call	bulkhead_enter
	popq	%r12
	movl	%gs:(%r12), %eax
	cmpl	$SUPPLY_SIZE, %eax
	jae	3f
	movl	%ebx, %gs:SUPPLY_STACKS(%r12, %rax, 4)
	incl	%gs:(%r12)
1:	GIVE_FLAGS
	RESTORE_WITH_RESULT
	RETURN_AS_KEPT
	UNWIND	UNWIND_FRAME
2:	GIVE_FLAGS
	.irp reg, r15, r14, r13, r12, rbx
	popq	%\reg
	.endr
	CLOSE_FRAME
	jmp	bulkhead_cross_from_core
	UNWIND	UNWIND_FRAME
3:	pushq	$0
	popfq
	movl	%ebx, %edi
	call	bulkhead_give_stack
	jmp	1b
SYM_CODE_END(bulkhead_enter_directly)

#if BULKHEAD_GUARDS_MODULES
#include "gates/returns.S"
#endif

/* struct bulkhead_answer bulkhead_enter_for(request, route, index, stack, stack_arguments) */
SYM_CODE_START(bulkhead_enter_for)
	UNWIND	UNWIND_CALLED
	SAVE_REGS
	pushq	%rdi
	movq	%rsi, %r10
	movl	%edx, %r11d
	movl	%ecx, %ebx
	movq	%r8, %r12
	movq	REQUEST_FLAGS(%rdi), %r13
	movq	40(%rdi), %r9
	movq	32(%rdi), %r8
	movq	24(%rdi), %rcx
	movq	16(%rdi), %rdx
	movq	8(%rdi), %rsi
	movq	(%rdi), %rdi
	call	bulkhead_enter
	popq	%rdi
	movq	%r13, REQUEST_FLAGS(%rdi)
	pushq	$0
	popfq
	RESTORE_WITH_RESULT
	RET
SYM_INNER_LABEL(bulkhead_gates_end, SYM_L_GLOBAL)
	int3
SYM_CODE_END(bulkhead_enter_for)
