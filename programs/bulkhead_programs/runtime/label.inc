// A name that the library's C can use.
.macro LABEL name:req
	.globl	\name
	.hidden	\name
\name:
.endm
