/* SPDX-License-Identifier: GPL-2.0 */
/*
 * How the gates guard their own returns, under the scope `all`. Otherwise these do nothing.
 * returns.S has the routines, and says how an address is passed.
 */

#include "entry/macros.S"

#define SHADOW	-SHADOW_DISTANCE(%rsp)

/* The stacks of exceptions, of the monitor and of the first task have none. */
.macro IF_UNSHADOWED scratch:req label:req
	movq	%rsp, \scratch
	subq	bulkhead_shadowed(%rip), \scratch
	shrq	$ARENA_SHIFT + BULKHEAD_GUARDS_CORE, \scratch
	jnz	\label
.endm

/* Puts the return address that lies at @offset into %r11, from the stack only if none was passed. */
.macro TAKE_RETURN offset:req
	subq	%r11, %rax
	subq	%rsp, %rax
	cmpq	$BULKHEAD_VOUCHER + \offset + 8, %rax
	cmovneq	\offset(%rsp), %r11
.endm

/* At a gate's start. It changes %rax and %r11. */
.macro KEEP_RETURN
#if BULKHEAD_GUARDS_GATES
	TAKE_RETURN 0
	IF_UNSHADOWED %rax, .Lkept_\@
	cmpq	%r11, SHADOW
	je	.Lkept_\@
	movq	%r10, %rax
	leaq	.Lwritten_\@(%rip), %r10
	jmp	bulkhead_write_shadow
.Lwritten_\@:
	movq	%rax, %r10
.Lkept_\@:
#endif
.endm

/* The rest come after that. */
.macro RETURN_AS_KEPT
#if BULKHEAD_GUARDS_GATES
	jmp	bulkhead_return_kept
#else
	RET
#endif
.endm

/* Leaves the call to the function in %r10. */
.macro PASS_ON
#if BULKHEAD_GUARDS_GATES
	movq	(%rsp), %r11
	IF_UNSHADOWED %rax, .Lknown_\@
	movq	SHADOW, %r11
.Lknown_\@:
	leaq	BULKHEAD_VOUCHER + 8(%rsp, %r11), %rax
#endif
	JMP_NOSPEC r10
.endm

/* Calls the function in %r11. */
.macro CALL_PASSING
#if BULKHEAD_GUARDS_GATES
	movq	%r11, %r10
	leaq	.Lback_\@(%rip), %r11
	leaq	BULKHEAD_VOUCHER(%rsp, %r11), %rax
	CALL_NOSPEC r10
.Lback_\@:
#else
	CALL_NOSPEC r11
#endif
.endm
