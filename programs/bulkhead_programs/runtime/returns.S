// The write of the shadow stack, which is the library's so that no other file can change rights.

#include <asm/unistd.h>

#include "label.inc"
#include "layout.h"

.macro SAVE registers:vararg
	.irp register, \registers
	pushq	%\register
	.cfi_adjust_cfa_offset 8
	.endr
.endm

.macro RESTORE registers:vararg
	.irp register, \registers
	popq	%\register
	.cfi_adjust_cfa_offset -8
	.endr
.endm

// Takes the slot in %r10.
.macro PROTECT_PAGE protection:req
	movl	$__NR_mprotect, %eax
	movq	%r10, %rdi
	andq	$-PAGE, %rdi
	movl	$PAGE, %esi
	movl	$\protection, %edx
	syscall
.endm

	.text
// Writes %r11 to the shadow of the word above its own return address.
	.globl	bh_write_shadow
	.type	bh_write_shadow, @function
bh_write_shadow:
	.cfi_startproc
	leaq	8(%rsp), %r10
	SAVE	rax, rcx, rdx, rsi
	movq	bh_config@GOTPCREL(%rip), %rsi
	shlq	$64 - SHADOW_BITS, %r10
	shrq	$64 - SHADOW_BITS, %r10
	addq	CONFIG_SHADOW(%rsi), %r10
	cmpl	$SMAP, CONFIG_BACKEND(%rsi)
	je	.Lsmap
	ja	.Lmprotect
	// Whoever changes the thread's rights from here to the end starts this part again.
LABEL shadow_keyed
	movq	bh_config@GOTPCREL(%rip), %rsi
	movl	CONFIG_OWN_BITS(%rsi), %esi
	xorl	%ecx, %ecx
	rdpkru
	notl	%esi
	xchgl	%eax, %esi
	andl	%esi, %eax
	wrpkru
	movq	%r11, (%r10)
	movl	%esi, %eax
	wrpkru
LABEL shadow_keyed_end
.Ldone:
	.cfi_remember_state
	RESTORE	rsi, rdx, rcx, rax
	ret
	.cfi_restore_state
.Lsmap:
	pushfq
	popq	%rax
	stac
	movq	%r11, (%r10)
	testl	$FLAG_AC, %eax
	jnz	.Ldone
	clac
	jmp	.Ldone
.Lmprotect:
	SAVE	rdi, r8
	movq	%r11, %r8
	PROTECT_PAGE 3
LABEL shadow_store
	movq	%r8, (%r10)
	PROTECT_PAGE 1
	RESTORE	r8, rdi
	jmp	.Ldone
	.cfi_endproc

// Takes the true address in %r11. If the report comes back, the function's result must be whole.
	.globl	bh_changed_return
	.type	bh_changed_return, @function
bh_changed_return:
	.cfi_startproc
	.cfi_undefined rip
	SAVE	rbp, rax, rdx
	movq	%rsp, %rbp
	subq	$512, %rsp
	andq	$-16, %rsp
	fxsave	(%rsp)
	movq	%r11, %rdi
	call	changed_return
	fxrstor	(%rsp)
	movq	%rbp, %rsp
	RESTORE	rdx, rax, rbp
	ret
	.cfi_endproc

	.section .note.GNU-stack, "", @progbits
