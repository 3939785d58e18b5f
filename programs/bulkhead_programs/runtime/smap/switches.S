// Where a thread changes stacks or sides.

#include <asm/unistd.h>

#include "../label.inc"

/// Offsets in struct kvm_regs.
#define REGS_RSP 48
#define REGS_RIP 128

	.text
LABEL host_call
	movq	%rdi, %rax
	movq	%rsi, %rdi
	movq	%rdx, %rsi
	movq	%rcx, %rdx
	movq	%r8, %r10
	movq	%r9, %r8
	movq	8(%rsp), %r9
	syscall
	ret

LABEL become_guest
	.irp register, rbx, rbp, r12, r13, r14, r15, rax
	pushq	%\register
	.endr
	stmxcsr	(%rsp)
	fnstcw	4(%rsp)
	leaq	1f(%rip), %rax
	movq	%rax, REGS_RIP(%rdi)
	movq	%rsp, REGS_RSP(%rdi)
	movq	%rsi, %rdi
LABEL serve_afresh
	movq	%rdi, %rsp
.Lserve:
	xorl	%ebp, %ebp
	call	serve_for_good
1:	ldmxcsr	(%rsp)
	fldcw	4(%rsp)
	.irp register, rax, r15, r14, r13, r12, rbp, rbx
	popq	%\register
	.endr
	ret

LABEL start_thread
	movq	%rcx, %r10
	movl	$__NR_clone, %eax
	syscall
	testq	%rax, %rax
	jz	.Lserve
	ret

// Another thread may have this stack as soon as the word is zero.
LABEL end_thread
	movl	$0, (%rdi)
	movq	%rsi, %rdi
	movl	$__NR_exit, %eax
	syscall

LABEL end_of_handler
	movl	$__NR_rt_sigreturn, %eax
	syscall

// The guest's `syscall` leads here. Unlike `out`, `hlt` leaves KVM nothing to finish later.
LABEL system_call_entry
	.cfi_startproc simple
	.cfi_def_cfa rsp, 0
	.cfi_register rip, rcx
	hlt
LABEL system_call_taken
	jmp	system_call_entry
	.cfi_endproc

	.section .note.GNU-stack, "", @progbits
