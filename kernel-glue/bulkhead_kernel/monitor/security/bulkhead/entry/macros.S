/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What all of the monitor's assembly is made of. The other files include this.
 *
 * Whoever jumps to a write of rights chooses all registers. So what follows each one either is the
 * monitor itself, or checks against the monitor's own data before it stores anything.
 */

#include <linux/linkage.h>
#include <asm/ibt.h>
#include <asm/nospec-branch.h>
#include <asm/percpu.h>
#include <asm/processor-flags.h>
#include <asm/segment.h>

#include "linux/port.h"
#include "state/layout.h"
#include "keys/rights.S"

#define ROOT(member)	bulkhead_root + ROOT_##member(%rip)
#define BOARD(table)	bulkhead_switchboard + BOARD_##table
#define ROUTE(member)	BOARD(ROUTES) + ROUTE_##member(, %r11, 8)
#define RUNNING		PER_CPU_VAR(bulkhead_running)
#define RUNNING_PARTY	PER_CPU_VAR(bulkhead_running + 2)
#define TOP		PER_CPU_VAR(bulkhead_top)

/* Linux patches the returns that objtool has listed. With IBT, that reads every file. */
#if BULKHEAD_RETHUNK && !defined(CONFIG_X86_KERNEL_IBT) && !defined(READ_BY_OBJTOOL)
#undef RET
.macro RET
.Lreturn_\@:
	jmp	__x86_return_thunk
	.pushsection .return_sites, "a"
	.long	.Lreturn_\@ - .
	.popsection
.endm
#endif

/* From here on, the caller's frame is found so. */
.macro UNWIND kind:req
.Lmark_\@:
	.pushsection .bulkhead.marks, "a"
	.balign	8
	.quad	.Lmark_\@, \kind
	.popsection
.endm

.macro OPEN_FRAME
	pushq	%rbp
	UNWIND	UNWIND_PUSHED
	movq	%rsp, %rbp
	UNWIND	UNWIND_FRAME
.endm

.macro CLOSE_FRAME
	popq	%rbp
	UNWIND	UNWIND_CALLED
.endm

.macro IF_INACTIVE label:req
	cmpl	$0, ROOT(ACTIVE)
	je	\label
.endm

/* The CPU's number comes from the GDT, since a jump to any swapgs would forge a GS base. */
.macro CPU_NUMBER number:req
	lsl	bulkhead_cpu_selector(%rip), \number
	andl	$VDSO_CPUNODE_MASK, \number
.endm

/* Puts this CPU's struct bulkhead_cpu into %r11. */
.macro THIS_CPU
	CPU_NUMBER %r11d
	shlq	$CPU_SHIFT, %r11
	addq	ROOT(CPUS), %r11
.endm

/* Leaves the CPU's number in a register that is given in both widths. It changes %rdx. */
.macro CHECK_GS number:req wide:req otherwise=bulkhead_forged_rights
	CPU_NUMBER \number
	rdgsbase %rdx
	cmpq	BOARD(GS_BASES)(, \wide, 8), %rdx
	jne	\otherwise
.endm

.macro TAKE_CORE_RIGHTS
	movl	ROOT(CORE_RIGHTS), %eax
	WRITE_RIGHTS
	cmpl	ROOT(CORE_RIGHTS), %eax
	jne	bulkhead_forged_rights
	CHECK_GS %ecx, %rcx
.endm

/*
 * Puts the rights that this CPU should have into %edx. It changes %rcx and %r11. The core can write
 * bulkhead_running, so a module's rights are due only if its own stack says that it runs here.
 */
.macro DUE_RIGHTS
	CHECK_GS %ecx, %rcx
	movl	%ecx, %r11d
	shlq	$CPU_SHIFT, %r11
	addq	ROOT(CPUS), %r11
	cmpq	$0, CPU_BUSY(%r11)
	jne	.Lspecial_\@
	movl	ROOT(CORE_RIGHTS), %edx
	movzwl	RUNNING, %r11d
	testl	%r11d, %r11d
	jz	.Ldue_\@
	movl	BOARD(RIGHTS)(, %r11, 4), %edx
	shlq	$STACK_SLOT_SHIFT, %r11
	addq	ROOT(HEADS), %r11
	cmpq	%rcx, (%r11)
	je	.Ldue_\@
	movl	$RIGHTS_NONE, %edx
	jmp	.Ldue_\@
.Lspecial_\@:
	/* It is in the monitor, or else stepping. */
	movl	$RIGHTS_MONITOR, %edx
	cmpl	$0, CPU_BUSY(%r11)
	cmove	CPU_RIGHTS(%r11), %edx
.Ldue_\@:
.endm

/* Takes the rights in %eax, if they are due. */
.macro TAKE_DUE_RIGHTS
	WRITE_RIGHTS
	DUE_RIGHTS
	cmpl	%eax, %edx
	jne	bulkhead_forged_rights
.endm
