// The guest's signal handlers. Each runs within a handler of the host's, so that masks, restarts
// and default actions stay Linux's.

#include "machine.h"

#define SA_RESTORER 0x04000000
#define RED_ZONE 128
#define FLAG_DIRECTION 0x400
/// What a handler may change: the status flags, DF, and the two that an audit steps by.
#define OPEN_FLAGS (0xcd5 | FLAG_TRAP | FLAG_AC)

/// It starts as Linux's does, for unwinders.
struct frame {
  uint64_t return_address;
  ucontext_t context;
  siginfo_t info;
  char vectors[sizeof(struct kvm_xsave)];
};

// clang-format off
#define REGISTERS(X) \
  X(R8, r8) X(R9, r9) X(R10, r10) X(R11, r11) X(R12, r12) X(R13, r13) X(R14, r14) X(R15, r15) \
  X(RDI, rdi) X(RSI, rsi) X(RBP, rbp) X(RBX, rbx) X(RDX, rdx) X(RAX, rax) X(RCX, rcx) X(RSP, rsp) \
  X(RIP, rip) X(EFL, rflags)
// clang-format on

static bool is_on(const stack_t *stack, uint64_t address) {
  return is_within((void *)address - 1, stack->ss_sp, stack->ss_size);
}

void forget_exception(struct cpu *cpu) {
  CONTROL(cpu->descriptor, KVM_SET_VCPU_EVENTS, &(struct kvm_vcpu_events){0});
}

static void on_signal(int number, siginfo_t *info, void *argument) {
  struct cpu *cpu = this_cpu();
  struct kvm_regs *regs = &REGS(cpu);
  struct action action = the.actions[number];
  ucontext_t *host = argument;
  unsigned reason = cpu->run.exit_reason;
  uint64_t top = regs->rsp - RED_ZONE;
  stack_t *other = &cpu->other_stack;
  if (action.flags & SA_ONSTACK && other->ss_size && !is_on(other, regs->rsp))
    top = (uintptr_t)other->ss_sp + other->ss_size;
  struct frame *frame = (void *)((top - sizeof(*frame) & -16) - 8);
  if (is_closed((uintptr_t)frame, sizeof(*frame), false))
    bh_stop("smap: a signal's frame would lie in a group");

  // An exception that was on its way comes again once the handler has returned.
  forget_exception(cpu);
  frame->return_address = action.restorer, frame->info = *info;
  frame->context = (ucontext_t){.uc_mcontext.fpregs = (void *)frame->vectors};
  memcpy(&frame->context.uc_sigmask, &host->uc_sigmask, sizeof(uint64_t));
  greg_t *saved = frame->context.uc_mcontext.gregs;
#define SAVE(name, member) saved[REG_##name] = regs->member;
  REGISTERS(SAVE)
  saved[REG_ERR] = cpu->error_code;
  CONTROL(cpu->descriptor, KVM_GET_XSAVE, frame->vectors);
  regs->rip = action.handler, regs->rsp = (uintptr_t)frame;
  regs->rdi = number, regs->rsi = (uintptr_t)&frame->info, regs->rdx = (uintptr_t)&frame->context;
  regs->rflags &= ~(FLAG_AC | FLAG_TRAP | FLAG_DIRECTION);

  struct delivery delivery = {(uintptr_t)frame, is_on(other, top) ? other : NULL, cpu->delivery};
  cpu->delivery = &delivery;
  CALL(SYS_rt_sigprocmask, SIG_SETMASK,
       &(uint64_t){*(uint64_t *)&host->uc_sigmask | action.mask |
                   (action.flags & SA_NODEFER ? 0 : 1ul << (number - 1))},
       NULL, sizeof(uint64_t));
  serve(cpu);
  cpu->delivery = delivery.outer;
  memcpy(&host->uc_sigmask, &frame->context.uc_sigmask, sizeof(uint64_t));
  cpu->run.exit_reason = reason, cpu->run.kvm_dirty_regs = KVM_SYNC_X86_REGS;
  cpu->handled++;
}

/// It leaves all signals blocked for the host's handler, whose return sets the mask.
bool end_handler(struct cpu *cpu) {
  struct kvm_regs *regs = &REGS(cpu);
  struct frame *frame = (void *)(regs->rsp - 8);
  if (is_closed((uintptr_t)frame, sizeof(*frame), false))
    bh_stop("smap: a signal's frame would lie in a group");
  CALL(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){-1}, NULL, sizeof(uint64_t));
  greg_t *saved = frame->context.uc_mcontext.gregs;
#define RESTORE(name, member) regs->member = saved[REG_##name];
  REGISTERS(RESTORE)
  regs->rflags = (regs->rflags & OPEN_FLAGS) | 2;
  CONTROL(cpu->descriptor, KVM_SET_XSAVE, frame->vectors);
  if (cpu->delivery && cpu->delivery->frame == (uintptr_t)frame)
    return true;
  cpu->delivery = NULL;
  CALL(SYS_rt_sigprocmask, SIG_SETMASK, &frame->context.uc_sigmask, NULL, sizeof(uint64_t));
  serve_afresh(cpu + 1);
}

bool has_left_handler(struct cpu *cpu) {
  struct delivery *delivery = cpu->delivery;
  uint64_t top = REGS(cpu).rsp;
  return delivery &&
         (top > delivery->frame + 8 || (delivery->stack && !is_on(delivery->stack, top)));
}

long set_action(long number, const struct action *wanted, struct action *earlier) {
  struct action had, given;
  long error = CALL(SYS_rt_sigaction, number, NULL, &had, sizeof(had.mask));
  if (error)
    return error;
  if (had.handler == (uintptr_t)on_signal)
    had = the.actions[number];
  if (wanted && (given = *wanted).handler > (uintptr_t)SIG_IGN) {
    the.actions[number] = given;
    given.handler = (uintptr_t)on_signal, given.restorer = (uintptr_t)end_of_handler;
    given.flags = (given.flags | SA_SIGINFO | SA_RESTORER) & ~(SA_ONSTACK | SA_NODEFER);
    // No other may come while the registers are half exchanged.
    given.mask = -1;
  }
  if (wanted && (error = CALL(SYS_rt_sigaction, number, &given, NULL, sizeof(given.mask))))
    return error;
  if (earlier)
    *earlier = had;
  return 0;
}

void take_over_handlers(void) {
  struct action action;
  for (int number = 1; number < NSIG; number++)
    if (!set_action(number, NULL, &action) && action.handler > (uintptr_t)SIG_IGN)
      set_action(number, &action, NULL);
}

long set_other_stack(struct cpu *cpu, const stack_t *wanted, stack_t *earlier) {
  stack_t had = cpu->other_stack;
  had.ss_flags = !had.ss_size ? SS_DISABLE : is_on(&had, REGS(cpu).rsp) ? SS_ONSTACK : 0;
  if (wanted && had.ss_flags == SS_ONSTACK)
    return -EPERM;
  if (wanted)
    cpu->other_stack = wanted->ss_flags & SS_DISABLE ? (stack_t){0} : *wanted;
  if (earlier)
    *earlier = had;
  return 0;
}

/// As in Linux, a fault that is blocked or ignored ends the process.
void send_fault(int number, int code, uint64_t address) {
  struct action action;
  uint64_t mask, only = 1ul << (number - 1);
  CALL(SYS_rt_sigprocmask, SIG_UNBLOCK, &only, &mask, sizeof(mask));
  if (mask & only || (set_action(number, NULL, &action), action.handler == (uintptr_t)SIG_IGN))
    set_action(number, &(struct action){0}, NULL);
  siginfo_t info = {.si_signo = number, .si_code = code};
  info.si_addr = (void *)address;
  CALL(SYS_rt_tgsigqueueinfo, CALL(SYS_getpid), CALL(SYS_gettid), number, &info);
}
