/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The shadow stack. gate.S includes this. A stack's shadow lies at a fixed distance below it, under
 * the monitor's key, and has each guarded frame's return address where the stack has.
 *
 * A guarded caller passes that address in %r11, and vouches for it with the sum of it, %rsp and
 * BULKHEAD_VOUCHER in %rax. From there on it is only in registers and in the shadow, so each of these
 * routines goes on by a jump. A function calls one of the first two, with its next address in %r10.
 */

/* A CPU that needs retpolines has no safe jump. It gets a `ret`, right after the address is stored. */
.macro GO_BACK to:req
#ifdef CONFIG_MITIGATION_RETPOLINE
	ALTERNATIVE "jmp .Ljump_\@", "", X86_FEATURE_RETPOLINE
	pushq	\to
	RET
.Ljump_\@:
	ANNOTATE_RETPOLINE_SAFE
#endif
	notrack jmp *\to
	int3
.endm

SYM_CODE_START(bulkhead_keep_stacked)
	UNWIND	UNWIND_CALLED
	movq	8(%rsp), %r11
	jmp	.Lkeep
SYM_CODE_END(bulkhead_keep_stacked)

SYM_CODE_START(bulkhead_keep_passed)
	TAKE_RETURN 8
.Lkeep:
	popq	%rax
	IF_UNSHADOWED %rax, .Lgo_on
	/* The last call at this depth has often come from the same place. */
	cmpq	%r11, SHADOW
	jne	bulkhead_write_shadow
.Lgo_on:
	GO_BACK	%r10
SYM_CODE_END(bulkhead_keep_passed)

#define PUSHED_BYTES	(7 * 8)
#define SLOT_TO_WRITE	PUSHED_BYTES - SHADOW_DISTANCE(%rsp)

/* Writes %r11 to the shadow, and goes on at %r10. It changes only %r11. */
SYM_CODE_START_LOCAL(bulkhead_write_shadow)
	OPEN_FRAME
	pushfq
	.irp reg, rax, rcx, rdx, rsi, rdi
	pushq	%\reg
	.endr
	movq	%r11, %rsi
	cli
	IF_INACTIVE .Lkeyless
SYM_INNER_LABEL(bulkhead_shadowing, SYM_L_GLOBAL)
	movl	$RIGHTS_MONITOR, %eax
	WRITE_RIGHTS
	cmpl	$RIGHTS_MONITOR, %eax
	jne	bulkhead_forged_rights
	/* Up to the store, an NMI starts this again, provided that %ecx is as it was written. */
	CHECK_GS %r11d, %r11
	leaq	SLOT_TO_WRITE, %rdx
	subq	bulkhead_shadowed(%rip), %rdx
	shrq	$STACK_SLOT_SHIFT, %rdx
	movzwl	RUNNING, %edi
	testl	%edi, %edi
	jnz	1f
	/* The core writes only among its own stacks, which follow the arena. */
	movl	ROOT(CORE_RIGHTS), %eax
	shrq	$ARENA_SHIFT - STACK_SLOT_SHIFT, %rdx
	cmpq	$1, %rdx
#if BULKHEAD_GUARDS_CORE
	je	bulkhead_shadow_store
#endif
	jmp	bulkhead_forged_rights
	/* A module writes only in its own slot, whose head says that it runs here. */
1:	cmpq	%rdi, %rdx
	jne	bulkhead_forged_rights
	movl	BOARD(RIGHTS)(, %rdi, 4), %eax
	shlq	$STACK_SLOT_SHIFT, %rdi
	addq	ROOT(HEADS), %rdi
	cmpq	%r11, (%rdi)
	jne	bulkhead_forged_rights
SYM_INNER_LABEL(bulkhead_shadow_store, SYM_L_GLOBAL)
	movq	%rsi, SLOT_TO_WRITE
	TAKE_DUE_RIGHTS
2:	.irp reg, rdi, rsi, rdx, rcx, rax
	popq	%\reg
	.endr
	popfq
	CLOSE_FRAME
	GO_BACK	%r10
	UNWIND	UNWIND_FRAME
.Lkeyless:
	movq	%rsi, SLOT_TO_WRITE
	jmp	2b
SYM_CODE_END(bulkhead_write_shadow)

/* These stand for `ret`. The second is for a function that has held the address in %r11. */
SYM_CODE_START(bulkhead_return_kept)
	UNWIND	UNWIND_CALLED
	IF_UNSHADOWED %r10, .Lby_the_stack
	movq	SHADOW, %r11
SYM_INNER_LABEL(bulkhead_return_held, SYM_L_GLOBAL)
	cmpq	(%rsp), %r11
	jne	.Lchanged
.Lto_the_caller:
	popq	%r10
	GO_BACK	%r11

.Lchanged:
	IF_UNSHADOWED %r10, .Lby_the_stack
	IF_INACTIVE .Lby_the_stack
	OPEN_FRAME
	.irp reg, rbx, rax, rdx
	pushq	%\reg
	.endr
	movq	%r11, %rbx
	movl	$SERVICE_CHANGED_RETURN, %edi
	movq	%r11, %rdx
	call	bulkhead_ask
	movq	%rbx, %r11
	testq	%rax, %rax
	.irp reg, rdx, rax, rbx
	popq	%\reg
	.endr
	CLOSE_FRAME
	jnz	.Lto_the_caller
.Lby_the_stack:
	RET
SYM_CODE_END(bulkhead_return_kept)
