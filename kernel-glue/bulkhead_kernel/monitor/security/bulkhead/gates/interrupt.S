/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What stands in for each handler of an interrupt or an exception. The entry code has saved all
 * registers, and %r10 leads to the handler's address.
 */

#include "entry/macros.S"

#define PF_PK		32
#define MODULES_START	(__START_KERNEL_map + KERNEL_IMAGE_SIZE)
#define PT_REGS_CX	(11 * 8)
#define PT_REGS_IP	(16 * 8)
/* An NMI returns by a second frame, above the first. */
#define NMI_IRET_IP	(PT_REGS_IP + 5 * 8)

/* Tests where the registers at %rdi were saved. It leaves @start in %rax, and changes %rcx and %rdx. */
.macro IF_OUTSIDE start:req last:req label:req
	leaq	\start(%rip), %rax
	movq	PT_REGS_IP(%rdi), %rdx
	subq	%rax, %rdx
	leaq	\last(%rip), %rcx
	subq	%rax, %rcx
	cmpq	%rcx, %rdx
	ja	\label
.endm

/*
 * From @start to @last, a gate has rights that nothing yet says are due. It starts again, at %rsi,
 * unless it is about to find that another MSR was written.
 */
.macro RESTART start:req last:req
	IF_OUTSIDE \start, \last, .Loutside_\@
	IF_MISWRITTEN PT_REGS_CX(%rdi), .Loutside_\@
	movq	%rax, %rsi
.Loutside_\@:
.endm

/* An absolute address could hold privileged bytes at some offset of KASLR. It changes %r11. */
.macro IF_HANDLER name:req jump:req label:req handler=%r10
	leaq	\name(%rip), %r11
	cmpq	%r11, \handler
	\jump	\label
.endm

/*
 * Moves the return address and the registers above it by a page, and goes on there. Any module can
 * write an exception stack's top page, and only the core the others. It changes %rcx and %r8.
 */
.macro MOVE_FRAME distance:req
	movq	%rsi, %r8
	movq	%rsp, %rsi
	leaq	\distance(%rsp), %rdi
	movl	$1 + REGS_WORDS, %ecx
	cld
	rep movsq
	addq	$\distance, %rsp
	leaq	8(%rsp), %rdi
	movq	%r8, %rsi
.endm

	.section .text..bulkhead, "ax"

/* The frame does not say who was interrupted, since a module can write it. The rights do. */
SYM_CODE_START(bulkhead_interrupt)
	UNWIND	UNWIND_CALLED
	IF_INACTIVE .Lhandle
	READ_INTERRUPTED_RIGHTS
	cmpl	ROOT(CORE_RIGHTS), %eax
	jne	1f
	CHECK_GS %ecx, %rcx, 2f
	cmpl	$0, RUNNING
	jne	2f
	testl	$PF_PK, %esi
	jz	.Lhandle
	IF_HANDLER exc_page_fault, je, 3f, (%r10)
.Lhandle:
	movq	(%r10), %r10
	JMP_NOSPEC r10
	/* The monitor handles its own faults. Anyone else with its rights has just forged them. */
1:	cmpl	$RIGHTS_MONITOR, %eax
	jne	3f
	THIS_CPU
	cmpl	$0, CPU_BUSY(%r11)
	jne	.Lhandle
2:	movl	$RIGHTS_MONITOR, %eax
3:	movq	%r10, %rdx
	movl	%eax, %ecx
	jmp	bulkhead_divert
SYM_CODE_END(bulkhead_interrupt)

/* Runs the handler in %r10 as the core, whoever is running. */
SYM_CODE_START_LOCAL(bulkhead_handle_here)
	OPEN_FRAME
	movl	RUNNING, %eax
	pushq	%rax
	pushq	%rdi
	movl	$0, RUNNING
	CALL_NOSPEC r10
	popq	%rdi
	popq	%rax
	movl	%eax, RUNNING
	CLOSE_FRAME
	RET
SYM_CODE_END(bulkhead_handle_here)

/* For a handler that has a stack of its own and may arrive anywhere, even inside the monitor. */
SYM_CODE_START(bulkhead_paranoid)
	IF_INACTIVE .Lhandle
	movq	(%r10), %r10
	/*
	 * A module cannot take a fault off its stack, and nothing of it is needed again. But if that was
	 * on the way into another handler, it is not known what that one came after.
	 */
	IF_HANDLER exc_double_fault, jne, 1f
	cmpl	$0, RUNNING
	je	1f
	cmpq	$MODULES_START, PT_REGS_IP(%rdi)
	jae	4f
	IF_OUTSIDE bulkhead_gate_if_lent, bulkhead_gates_end, 1f
4:	movq	%rdi, %rsi
	movl	$SERVICE_LEFT_STACK, %edi
	jmp	bulkhead_give_up
1:	READ_RIGHTS
	cmpl	ROOT(CORE_RIGHTS), %eax
	jne	6f
	MOVE_FRAME -PAGE_SIZE
	call	bulkhead_handle_here
	MOVE_FRAME PAGE_SIZE
	RET
6:	IF_HANDLER exc_debug, jne, 2f
	THIS_CPU
	cmpl	$0, CPU_STEPPING(%r11)
	je	2f
	movq	%rdi, %rsi
	movl	$SERVICE_STEPPED, %edi
	jmp	bulkhead_ask

2:	TAKE_CORE_RIGHTS
	/* Whoever jumps here must be on one of this CPU's exception stacks. */
	shlq	$CPU_SHIFT, %rcx
	addq	ROOT(CPUS), %rcx
	movq	%rsp, %rax
	subq	CPU_EXCEPTION_STACKS(%rcx), %rax
	cmpq	CPU_EXCEPTION_BYTES(%rcx), %rax
	jae	bulkhead_forged_rights
	pushq	$0
	popfq
	MOVE_FRAME -PAGE_SIZE
	IF_HANDLER exc_nmi, je, 3f
	IF_HANDLER exc_debug, je, 3f
#ifdef CONFIG_X86_MCE
	IF_HANDLER exc_machine_check, je, 3f
#endif
	leaq	exc_double_fault(%rip), %r10
3:	pushq	%r10
	call	bulkhead_handle_here
	popq	%r10
	movq	PT_REGS_IP(%rdi), %rsi
	RESTART	bulkhead_opening, bulkhead_opened
	RESTART	bulkhead_entering, bulkhead_entered
	RESTART	bulkhead_resuming, bulkhead_resumed
#if BULKHEAD_GUARDS_MODULES
	RESTART	bulkhead_shadowing, bulkhead_shadow_store
#endif
	RESTART_OTHERS
	movq	PT_REGS_IP(%rdi), %rax
	movq	%rsi, PT_REGS_IP(%rdi)
	IF_HANDLER exc_nmi, jne, 5f
	/* If a nested NMI has taken that frame, Linux fills it again from the first. */
	cmpxchgq %rsi, PAGE_SIZE + NMI_IRET_IP(%rdi)
5:	MOVE_FRAME PAGE_SIZE
	DUE_RIGHTS
	movl	%edx, %eax
	TAKE_DUE_RIGHTS
	RET
SYM_CODE_END(bulkhead_paranoid)
