/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The way between a process's root and the kernel's. Entry code calls it where it would load CR3.
 *
 * No check can follow such a load, and none can follow the write of a process's PKRU. So the door,
 * one page, can run only on a process's root, where no module ever is. It ends with the load that
 * leads in. The load that leads out has a page to itself, which a CPU maps only while it uses it.
 *
 * Keys do not bind on a process's root, so PKRU always changes there.
 */

#include <asm/alternative.h>
#include <asm/asm-offsets.h>
#include <asm/bulkhead/keys.h>
#include <asm/cpufeatures.h>

#include "entry/macros.S"

#define PROCESS_ROOT	PAGE_SIZE
#define PROCESS_PCID	(1 << X86_CR3_PTI_PCID_USER_BIT)
#define LOAD_SIZE	3

#define IF_NOT(feature, label)	ALTERNATIVE __stringify(jmp label), "", X86_FEATURE_##feature

/* A process's root has no return thunk, and these calls come before the predictor is untrained. */
.macro PLAIN_RET
	ANNOTATE_UNRET_SAFE
	ret
	int3
.endm

.macro SAVE_SCRATCH
	pushq	%rax
	pushq	%rcx
	pushq	%rdx
.endm

.macro RESTORE_SCRATCH
	popq	%rdx
	popq	%rcx
	popq	%rax
.endm

.macro COME_IN name:req pkru:req
SYM_CODE_START_NOALIGN(\name)
	SAVE_SCRATCH
	IF_NOT(BULKHEAD_PKU, .Lload)
	READ_RIGHTS
	movl	%eax, \pkru
	jmp	.Ltake_rights
SYM_CODE_END(\name)
.endm

	.section .text..bulkhead_door, "ax"
	.balign	PAGE_SIZE
SYM_INNER_LABEL(bulkhead_door, SYM_L_GLOBAL)
	COME_IN	bulkhead_from_process BULKHEAD_PROCESS_PKRU
	/* An NMI may come while PKRU is half way, and GS is anyone's. */
	COME_IN	bulkhead_from_anywhere %r13d

/* %r11 leads to the entry of the page at %rdx, which held %rcx. */
SYM_CODE_START_LOCAL_NOALIGN(bulkhead_go_out)
	movq	%rcx, (%r11)
	IF_NOT(PCID, .Lforgotten)
	invlpg	(%rdx)
.Lforgotten:
	IF_NOT(BULKHEAD_PKU, .Lgiven)
	movl	16(%rbp), %eax
	WRITE_RIGHTS
.Lgiven:
	popq	%r11
	RESTORE_SCRATCH
	popq	%rbp
	PLAIN_RET

.Ltake_rights:
	/* The core's take their place when a policy loads. */
	movl	$RIGHTS_MONITOR, %eax
SYM_INNER_LABEL(bulkhead_door_rights_end, SYM_L_GLOBAL)
	WRITE_RIGHTS
.Lload:
	movq	%cr3, %rax
	ALTERNATIVE "", __stringify(btsq $X86_CR3_PCID_NOFLUSH_BIT, %rax), X86_FEATURE_PCID
	andq	$~(PROCESS_ROOT | PROCESS_PCID), %rax
	jmp	.Llast
	.org	bulkhead_door + PAGE_SIZE - LOAD_SIZE, 0xcc
.Llast:
	movq	%rax, %cr3
	RESTORE_SCRATCH
	PLAIN_RET
SYM_CODE_END(bulkhead_go_out)

	.section .text..bulkhead, "ax"

/* Above the return address are the PKRU to go on with, and the CR3 that Linux would load. */
SYM_CODE_START(bulkhead_to_process)
	UNWIND	UNWIND_CALLED
	OPEN_FRAME
	SAVE_SCRATCH
	pushq	%r11
	call	bulkhead_exiting
	jmp	bulkhead_go_out

SYM_INNER_LABEL(bulkhead_exiting, SYM_L_GLOBAL)
	IF_INACTIVE 1f
	movl	$RIGHTS_MONITOR, %eax
	WRITE_RIGHTS
	cmpl	$RIGHTS_MONITOR, %eax
	jne	bulkhead_forged_rights
	CHECK_GS %r11d, %r11
	cmpl	$0, RUNNING
	jne	bulkhead_forged_rights
	jmp	2f
1:	CPU_NUMBER %r11d
2:	movq	%cr3, %rax
	orq	$PROCESS_ROOT, %rax
	IF_NOT(PCID, .Lwhole)
	/* Only whether to flush is the core's to say. */
	movq	24(%rbp), %rdx
	shrq	$X86_CR3_PCID_NOFLUSH_BIT, %rdx
	shlq	$X86_CR3_PCID_NOFLUSH_BIT, %rdx
	orq	$PROCESS_PCID, %rdx
	orq	%rdx, %rax
.Lwhole:
	leaq	bulkhead_exits(%rip), %rdx
	movq	(%rdx, %r11, 8), %rdx
	/* The next page is the table that maps it. */
	movl	%edx, %r11d
	shrl	$PAGE_SHIFT - 3, %r11d
	andl	$PAGE_SIZE - 8, %r11d
	leaq	PAGE_SIZE(%rdx, %r11), %r11
	/* An NMI leaves by the same page, and so puts back what it has found. */
	movq	bulkhead_exit_entry(%rip), %rcx
SYM_INNER_LABEL(bulkhead_exited, SYM_L_GLOBAL)
	xchgq	%rcx, (%r11)
	JMP_NOSPEC rdx
SYM_CODE_END(bulkhead_to_process)

	.section .rodata, "a"
	.balign	PAGE_SIZE
SYM_DATA_START(bulkhead_exit_page)
	ENDBR
	movq	%rax, %cr3
	ret
	.balign	PAGE_SIZE, 0xcc
SYM_DATA_END(bulkhead_exit_page)
