/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Calls an interrupt's or exception's handler, with the core's rights. entry_64.S includes this.
 * A module can choose %r10 too, so that leads to a table of the handlers, and not to one of them.
 */

.macro BULKHEAD_CALL wrapper:req handler:req
	/* No module may have one of these run for it. */
	.ifc \wrapper, bulkhead_paranoid
	.pushsection .rodata, "a"
	.else
	.pushsection .bulkhead.handlers, "a"
	.endif
	.balign 8
.Lhandler_\@:
	.quad	\handler
	.popsection
	leaq	.Lhandler_\@(%rip), %r10
	call	\wrapper
.endm
