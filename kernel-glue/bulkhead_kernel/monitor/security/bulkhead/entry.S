/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Every way into and out of the monitor, and every privileged instruction once a policy is loaded.
 *
 * Whoever jumps to a wrmsr chooses all registers. So what follows each one either is the monitor
 * itself, or checks against the monitor's own data before it touches the stack.
 */

#include <linux/linkage.h>
#include <asm/errno.h>
#include <asm/asm.h>
#include <asm/export.h>
#include <asm/extable_fixup_types.h>
#include <asm/nospec-branch.h>
#include <asm/percpu.h>
#include <asm/segment.h>

#include "entry.h"

#define PF_PK		32
#define NMI_MASK	0xf00000
#define PT_REGS_IP	(16 * 8)
#define CORE_RIGHTS	bulkhead_root + ROOT_CORE_RIGHTS(%rip)

/* Builds a struct bulkhead_regs below the return address. */
.macro SAVE_REGS
	pushq	%rbp
	movq	%rsp, %rbp
	pushfq
	.irp reg, rdi, rsi, rdx, rcx, r8, r9, rax, r10, rbx, r12, r13, r14, r15
	pushq	%\reg
	.endr
.endm

.macro POP_REGS
	.irp reg, r15, r14, r13, r12, rbx, r10, rax, r9, r8, rcx, rdx, rsi, rdi
	popq	%\reg
	.endr
.endm

.macro ENTER_MONITOR reason:req
	SAVE_REGS
	movl	$\reason, %esi
	jmp	enter_monitor
.endm

.macro IF_INACTIVE label:req
	cmpl	$0, bulkhead_root + ROOT_ACTIVE(%rip)
	je	\label
.endm

/* Puts this CPU's struct bulkhead_cpu into %r11. A jump to any swapgs would forge a GS base. */
.macro THIS_CPU
	movl	$__CPUNODE_SEG, %r11d
	lsl	%r11d, %r11d
	andl	$VDSO_CPUNODE_MASK, %r11d
	shlq	$CPU_SHIFT, %r11
	addq	bulkhead_root + ROOT_CPUS(%rip), %r11
.endm

.macro WRITE_RIGHTS
	movl	$MSR_PKRS, %ecx
	xorl	%edx, %edx
	wrmsr
.endm

.macro READ_RIGHTS
	movl	$MSR_PKRS, %ecx
	rdmsr
.endm

/* Puts the rights that this CPU should have into a register. */
.macro DUE_RIGHTS reg:req
	THIS_CPU
	movl	$RIGHTS_MONITOR, \reg
	cmpl	$0, CPU_BUSY(%r11)
	cmove	CPU_RIGHTS(%r11), \reg
.endm

/* Clears the zero flag if the write was not the one that was due. */
.macro TAKE_DUE_RIGHTS
	WRITE_RIGHTS
	DUE_RIGHTS %edx
	cmpl	%eax, %edx
.endm

.macro IF_ENFORCING label:req
	cmpb	$0, bulkhead_root + ROOT_ENFORCING(%rip)
	jne	\label
.endm

	.text
SYM_INNER_LABEL(bulkhead_entry_start, SYM_L_GLOBAL)
	int3

/* Takes the registers on the stack and the reason in %esi. It goes on where the monitor says. */
SYM_CODE_START_LOCAL(enter_monitor)
	cli
	movq	%rsp, %rdi
	movl	$RIGHTS_MONITOR, %eax
	WRITE_RIGHTS
.Lopening:
	cli
	cmpl	$RIGHTS_MONITOR, %eax
	jne	.Lforged_rights
	cld
	THIS_CPU
	movl	$1, CPU_BUSY(%r11)
.Lopen:
	rdgsbase %rax
	cmpq	CPU_GS_BASE(%r11), %rax
	je	1f
	movq	CPU_GS_BASE(%r11), %rax
	wrgsbase %rax
1:
	leaq	(1 << CPU_SHIFT)(%r11), %rsp
	movq	%r11, %rdx
	movq	%r11, %rbx
	call	bulkhead_dispatch

	movl	CPU_RIGHTS(%rbx), %eax
	movl	$0, CPU_BUSY(%rbx)
	TAKE_DUE_RIGHTS
	jne	.Lforged_rights
	/* Only an NMI can arrive while the stack pointer is in read-only memory. It has its own. */
	movq	%r11, %rsp
	POP_REGS
	movq	8(%rsp), %rbp
	movq	CPU_SP(%r11), %rsp
	pushq	(13 * 8)(%r11)
	movq	(15 * 8)(%r11), %r11
	popfq
	JMP_NOSPEC r11
.Lforged_rights:
	movl	$REASON_FORGED_RIGHTS, %esi
	jmp	enter_monitor
SYM_CODE_END(enter_monitor)

/* Stands for `wrmsr`. It keeps every register, but a safe one leaves 0 or an error in %eax. */
.macro CHECKED_WRMSR name:req is_safe:req
SYM_CODE_START(\name)
	cmpl	$MSR_PKRS, %ecx
	je	4f
1:	wrmsr
	cmpl	$MSR_PKRS, %ecx
	jne	2f
	IF_ENFORCING .Lforged_rights
2:
	.if \is_safe
	xorl	%eax, %eax
	.endif
3:	RET
4:	IF_INACTIVE 1b
	.irp reg, rdi, rsi, rdx, rcx, rax, r8, r9, r10, r11
	pushq	%\reg
	.endr
	movq	(9 * 8)(%rsp), %rdi
	call	bulkhead_ask_for_rights
	testq	%rax, %rax
	.irp reg, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi
	popq	%\reg
	.endr
	jz	1b
	.if \is_safe
	movl	$-EPERM, %eax
	_ASM_EXTABLE_TYPE(1b, 3b, EX_TYPE_WRMSR_SAFE)
	.else
	_ASM_EXTABLE_TYPE(1b, 3b, EX_TYPE_WRMSR)
	.endif
	RET
SYM_CODE_END(\name)
.endm

	CHECKED_WRMSR bulkhead_wrmsr 0
EXPORT_SYMBOL(bulkhead_wrmsr)
	CHECKED_WRMSR bulkhead_wrmsr_safe 1
EXPORT_SYMBOL(bulkhead_wrmsr_safe)

SYM_CODE_START(bulkhead_move_to_cr4)
	xorl	%eax, %eax
SYM_INNER_LABEL(bulkhead_cr4_unchecked, SYM_L_GLOBAL)
1:	movq	%rdi, %cr4
	movq	%rdi, %rdx
	orq	bulkhead_root + ROOT_CR4_PINS(%rip), %rdi
	cmpq	%rdi, %rdx
	je	2f
	cmpb	$0, bulkhead_root + ROOT_ENFORCING(%rip)
	je	3f
	movl	$1, %eax
	jmp	1b
SYM_INNER_LABEL(bulkhead_cr4_checked, SYM_L_GLOBAL)
2:	movl	$REASON_FORGED_CR4, %esi
	testl	%eax, %eax
	jnz	enter_monitor
3:	RET
SYM_CODE_END(bulkhead_move_to_cr4)

SYM_CODE_START(bulkhead_move_to_cr2)
	movq	%rdi, %cr2
	RET
SYM_CODE_END(bulkhead_move_to_cr2)

SYM_CODE_START_LOCAL(go_to_target)
	JMP_NOSPEC r10
SYM_CODE_END(go_to_target)

SYM_CODE_START(bulkhead_alloc_at_site)
	movq	%r8, %r9
	movq	%rcx, %r8
	movq	%rdx, %rcx
	movq	%rsi, %rdx
	movq	%rdi, %rsi
	movq	%r10, %rdi
	jmp	bulkhead_alloc
SYM_CODE_END(bulkhead_alloc_at_site)

SYM_CODE_START(bulkhead_allocate_gate)
	leaq	bulkhead_allocate(%rip), %r10
	jmp	bulkhead_gate
SYM_CODE_END(bulkhead_allocate_gate)

SYM_CODE_START(bulkhead_gate)
	IF_INACTIVE go_to_target
	SAVE_REGS
	cli
	movq	%rsp, %rdi
	call	bulkhead_shortcut
	movl	$REASON_CALL, %esi
	testq	%rax, %rax
	jz	enter_monitor
	movq	%rax, %r11
	POP_REGS
	popfq
	popq	%rbp
	JMP_NOSPEC r11
SYM_CODE_END(bulkhead_gate)
EXPORT_SYMBOL(bulkhead_gate)

SYM_CODE_START(bulkhead_do_nothing)
	RET
SYM_CODE_END(bulkhead_do_nothing)

#ifdef CONFIG_PREEMPTION
/* The compiler puts this in place of a module's preempt_schedule_thunk. It keeps all registers. */
SYM_CODE_START(bulkhead_preempt)
	pushq	%rbp
	movq	%rsp, %rbp
	.irp reg, rdi, rsi, rdx, rcx, rax, r8, r9, r10, r11
	pushq	%\reg
	.endr
	leaq	bulkhead_reschedule(%rip), %r10
	call	bulkhead_gate
	.irp reg, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi
	popq	%\reg
	.endr
	popq	%rbp
	RET
SYM_CODE_END(bulkhead_preempt)
EXPORT_SYMBOL(bulkhead_preempt)
#endif

/* The return address of every call that changed rights. It follows a byte for %pB to name. */
SYM_CODE_START(bulkhead_gate_return)
	int3
SYM_INNER_LABEL(bulkhead_return, SYM_L_GLOBAL)
	IF_INACTIVE 1f
	ENTER_MONITOR REASON_RETURN
1:	RET
SYM_CODE_END(bulkhead_gate_return)

SYM_CODE_START(bulkhead_ask)
	ENTER_MONITOR REASON_SERVICE
SYM_CODE_END(bulkhead_ask)

/* Stands in for the handler in %r10, with its arguments. The entry code has saved all registers. */
SYM_CODE_START(bulkhead_interrupt)
	IF_INACTIVE go_to_target
	READ_RIGHTS
	cmpl	CORE_RIGHTS, %eax
	je	2f
	/* The monitor handles its own faults. Anyone else with its rights has just forged them. */
	cmpl	$RIGHTS_MONITOR, %eax
	jne	1f
	THIS_CPU
	cmpl	$0, CPU_BUSY(%r11)
	jne	go_to_target
	jmp	1f
2:
	/* The core needs the monitor only for a key fault, and cannot have it inside an NMI. */
	cmpq	$exc_page_fault, %r10
	jne	go_to_target
	testl	$PF_PK, %esi
	jz	go_to_target
	testl	$NMI_MASK, PER_CPU_VAR(__preempt_count)
	jnz	go_to_target
1:	ENTER_MONITOR REASON_INTERRUPT
SYM_CODE_END(bulkhead_interrupt)

/*
 * The same for a handler that has a stack of its own and may arrive anywhere, even inside the
 * monitor. It stays on that stack, and leaves the monitor's state alone.
 */
SYM_CODE_START(bulkhead_paranoid)
	IF_INACTIVE go_to_target
	READ_RIGHTS
	cmpl	CORE_RIGHTS, %eax
	je	go_to_target
	THIS_CPU
	cmpq	$exc_debug, %r10
	jne	1f
	cmpl	$0, CPU_STEPPING(%r11)
	je	1f
	ENTER_MONITOR REASON_STEPPED
1:
	/* The monitor has its rights but has not yet said so, and would not get them back. */
	cmpq	$.Lopening, PT_REGS_IP(%rdi)
	jb	2f
	cmpq	$.Lopen, PT_REGS_IP(%rdi)
	jae	2f
	movl	$1, CPU_BUSY(%r11)
2:
	movl	CORE_RIGHTS, %eax
	WRITE_RIGHTS
	cmpl	CORE_RIGHTS, %eax
	jne	2b
	cmpq	$exc_nmi, %r10
	je	3f
	cmpq	$exc_debug, %r10
	je	3f
#ifdef CONFIG_X86_MCE
	cmpq	$exc_machine_check, %r10
	je	3f
#endif
	movq	$exc_double_fault, %r10
3:
	pushq	%rbp
	movq	%rsp, %rbp
	CALL_NOSPEC r10
	popq	%rbp
4:	DUE_RIGHTS %eax
	TAKE_DUE_RIGHTS
	jne	4b
	RET
SYM_CODE_END(bulkhead_paranoid)
SYM_INNER_LABEL(bulkhead_entry_end, SYM_L_GLOBAL)
	int3

.macro SWITCH instruction:vararg
	\instruction
	ret
	.balign SWITCH_SIZE, 0xcc
.endm

/* This is no code here. privileged.c copies it. */
	.section .rodata, "a"
	.balign SWITCH_SIZE
SYM_DATA_START(bulkhead_switches)
	SWITCH sgdt (%rdi)
	SWITCH sidt (%rdi)
	SWITCH lgdt (%rdi)
	SWITCH lidt (%rdi)
	SWITCH lldt %di
	SWITCH ltr %di
	SWITCH movq %rdi, %cr0
	SWITCH movq %rdi, %cr3
SYM_DATA_END_LABEL(bulkhead_switches, SYM_L_GLOBAL, bulkhead_switches_end)
