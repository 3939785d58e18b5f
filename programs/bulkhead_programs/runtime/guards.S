// What the kernel's filter for returns calls, here for programs. `bulkhead cc` links it into each
// file, so that no call goes through the PLT. Only %r10, %r11 and the flags may change.

#include "layout.h"

.macro ROUTINE name:req
	.globl	\name
	.hidden	\name
	.type	\name, @function
\name:
.endm

// Puts the shadow of the stack's word at @offset into %r10, or leaves for a label if there is none.
.macro READ_SHADOW offset:req otherwise:req
	movq	bh_config@GOTPCREL(%rip), %r11
	movq	CONFIG_VIEW(%r11), %r11
	testq	%r11, %r11
	jz	\otherwise
	leaq	\offset(%rsp), %r10
	shlq	$64 - SHADOW_BITS, %r10
	shrq	$64 - SHADOW_BITS, %r10
	movq	(%r11, %r10), %r10
.endm

	.text
ROUTINE bulkhead_keep_stacked
	.cfi_startproc
	READ_SHADOW 8, 1f
	movq	8(%rsp), %r11
	// The last call at this depth has often come from the same place.
	cmpq	%r10, %r11
	je	1f
	jmp	*bh_write_shadow@GOTPCREL(%rip)
1:	ret
	.cfi_endproc

// These stand for `ret`. The second is for a leaf, which has held the address in %r11.
ROUTINE bulkhead_return_kept
	.cfi_startproc
	READ_SHADOW 0, 1f
	movq	%r10, %r11
ROUTINE bulkhead_return_held
	cmpq	(%rsp), %r11
	jne	2f
1:	ret
2:	jmp	*bh_changed_return@GOTPCREL(%rip)
	.cfi_endproc

	.section .note.GNU-stack, "", @progbits
