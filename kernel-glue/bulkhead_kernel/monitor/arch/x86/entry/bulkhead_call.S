/* SPDX-License-Identifier: GPL-2.0 */
/* Calls an interrupt's or exception's handler, with the core's rights. entry_64.S includes this. */

.macro BULKHEAD_CALL wrapper:req handler:req
#ifdef CONFIG_BULKHEAD
	leaq	\handler(%rip), %r10
	call	\wrapper
#else
	call	\handler
#endif
.endm
