// The patterns that stubs.c copies. They keep every register but x30, and the flags.

#include "interface.h"

.macro ROUTINE name:req
	.globl	\name
	.hidden	\name
\name:
.endm

	.text
ROUTINE system_call
	mov	x8, x6
	svc	#0
	ret

	.section .rodata
	.balign	8
ROUTINE stub
	stp	x16, x17, [sp, #-16]!
	mov	x16, x30
	mov	x17, #0
	bl	.
	mov	x30, x16
	cbnz	x17, 1f
	ldp	x16, x17, [sp], #16
	b	.
1:	ldp	x16, x17, [sp], #16
	udf	#0
	b	.

// Takes the pointer in x16 and the request in x17. Returns the pointer, and zero if it is done.
// A thread takes a mailbox for each request, so a signal's handler may come at any time.
	.balign	8
ROUTINE ask
	stp	x0, x1, [sp, #-32]!
	stp	x2, x3, [sp, #16]
	// Threads have different stacks, and so mostly start at different mailboxes.
	mov	x0, sp
	ubfx	x0, x0, #23, #6
	mov	x3, #PAC_MAILBOXES
1:	ldr	x1, 5f
	add	x1, x1, x0, lsl #PAC_MAILBOX_SHIFT
2:	ldaxr	x2, [x1]
	cbnz	x2, 3f
	mov	x2, #PAC_TAKEN
	stxr	w0, x2, [x1]
	cbnz	w0, 2b
	add	x2, sp, #48
	stp	x16, x2, [x1, #8]
	stlr	x17, [x1]
6:	yield
	ldar	x2, [x1]
	tbnz	x2, #3, 6b
	ldr	x16, [x1, #8]
	stlr	xzr, [x1]
	eor	x17, x2, #PAC_DONE
	b	4f
3:	add	x0, x0, #1
	and	x0, x0, #PAC_MAILBOXES - 1
	sub	x3, x3, #1
	cbnz	x3, 1b
4:	ldp	x2, x3, [sp, #16]
	ldp	x0, x1, [sp], #32
	ret
	.balign	8
5:	.quad	0
ROUTINE ask_end

	.section .note.GNU-stack, "", @progbits
