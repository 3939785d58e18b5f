// Runs a thread's guest, and sees to whatever stops it.

#include "machine.h"

enum { DIVIDE = 0, DEBUG = 1, BREAKPOINT = 3, OPCODE = 6, PAGE_FAULT = 14, X87 = 16, SIMD = 19 };

#define WAS_PRESENT 1
#define BY_FETCH 16
/// What copies.py puts in place of an intended `popf`. It is no instruction.
#define POPF 0xd6
/// The status flags and DF.
#define PLAIN_FLAGS 0xcd5

static void perform(struct cpu *cpu, long number, uint64_t fourth) {
  struct kvm_regs *regs = &REGS(cpu);
  uint64_t given[6] = {regs->rdi, regs->rsi, regs->rdx, fourth, regs->r8, regs->r9};
  // That is what stays if a handler never comes back to this call.
  regs->rax = -EINTR;
  long result = system_call(cpu, number, given);
  regs->rax = result;
}

static bool pop(struct kvm_regs *regs, unsigned long long *word) {
  if (is_closed(regs->rsp, 8, false))
    return false;
  *word = *(uint64_t *)regs->rsp;
  regs->rsp += 8;
  return true;
}

static void page_fault(struct cpu *cpu, uint64_t address, uint64_t error_code) {
  struct kvm_regs *regs = &REGS(cpu);
  for (size_t index = 0; index < sizeof(the.shortcuts) / sizeof(*the.shortcuts); index++)
    if (address && error_code & BY_FETCH && the.shortcuts[index].address == address &&
        pop(regs, &regs->rip))
      return perform(cpu, the.shortcuts[index].number, 0);
  uint64_t mask = lock_machine();
  bool is_mended =
      error_code & BY_FETCH ? map_code(address) : !(error_code & WAS_PRESENT) && map_data(address);
  unlock_machine(mask);
  if (is_mended)
    return;
  if (error_code & BY_FETCH && !CALL(SYS_msync, address & -PAGE, PAGE, MS_ASYNC))
    bh_stop("smap runs only rewritten code, and %p is none. Give its file to `bulkhead run --also`",
            (void *)address);
  cpu->error_code = error_code;
  send_fault(SIGSEGV, error_code & WAS_PRESENT ? SEGV_ACCERR : SEGV_MAPERR, address);
}

/// KVM could not reach some memory: the IDT, or a page that Linux denies the process.
static void exception(struct cpu *cpu, unsigned handled) {
  struct kvm_regs *regs = &REGS(cpu);
  struct kvm_vcpu_events events;
  struct kvm_sregs state;
  CONTROL(cpu->descriptor, KVM_GET_VCPU_EVENTS, &events);
  CONTROL(cpu->descriptor, KVM_GET_SREGS, &state);
  forget_exception(cpu);
  if (handled != cpu->handled)
    return;
  unsigned long long flags;
  int vector = events.exception.injected || events.exception.pending ? events.exception.nr : -1;
  if (vector == PAGE_FAULT)
    page_fault(cpu, state.cr2, events.exception.error_code);
  else if (vector == OPCODE && *(uint8_t *)regs->rip == POPF && pop(regs, &flags))
    regs->rflags = (regs->rflags & ~PLAIN_FLAGS) | (flags & PLAIN_FLAGS), regs->rip++;
  else if (vector == OPCODE)
    send_fault(SIGILL, ILL_ILLOPN, regs->rip);
  else if (vector == DEBUG || vector == BREAKPOINT)
    send_fault(SIGTRAP, TRAP_TRACE, regs->rip);
  else if (vector == DIVIDE || vector == X87 || vector == SIMD)
    send_fault(SIGFPE, vector == DIVIDE ? FPE_INTDIV : FPE_FLTINV, regs->rip);
  else
    send_fault(SIGSEGV, SEGV_MAPERR, 0);
}

void serve(struct cpu *cpu) {
  for (struct kvm_regs *regs = &REGS(cpu);;) {
    // After a siglongjmp, the host's frames of that handler are of no more use.
    if (has_left_handler(cpu))
      cpu->delivery = NULL, serve_afresh(cpu + 1);
    unsigned handled = cpu->handled;
    cpu->run.kvm_dirty_regs = KVM_SYNC_X86_REGS;
    long result = CALL(SYS_ioctl, cpu->descriptor, KVM_RUN, 0);
    COUNT(exits);
    if (result == -EINTR || result == -EAGAIN)
      continue;
    if (result == -EFAULT) {
      exception(cpu, handled);
    } else if (must("KVM_RUN", result), cpu->run.exit_reason != KVM_EXIT_HLT) {
      bh_stop("smap: the code at %p has done what only a kernel may (exit %u)", (void *)regs->rip,
              cpu->run.exit_reason);
    } else if (regs->rip != (uintptr_t)system_call_taken) {
      bh_stop("the code at %p could write the rights, so `bulkhead run` has disabled it",
              (void *)regs->rip - 1);
    } else if (regs->rax != SYS_rt_sigreturn) {
      regs->rip = regs->rcx;
      perform(cpu, regs->rax, regs->r10);
    } else if (end_handler(cpu)) {
      return;
    }
  }
}

/// For switches.S.
void serve_for_good(void) { serve(this_cpu()); }
