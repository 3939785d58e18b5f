// Decides on an access that the CPU or Linux has stopped, and lets it through in audit.

#include "runtime.h"

#define BY_WRITE 2
#define BY_FETCH 16

static bool is_own(const void *address) {
  return is_within(address, config.tables, sizeof(*config.tables)) ||
         is_within(address, config.shadow, 1ul << SHADOW_BITS) ||
         is_within(address, &config, sizeof(config));
}

/// Returns the group of an address, and holds it if the access may go on. Otherwise it does not
/// return: the process ends.
int judge(const void *address, int right, const char *call, const void *from) {
  char name[sizeof(group_at(0)->name)];
  enter();
  int group = group_of(address);
  bool is_allowed = !group || has_right(group, right);
  strcpy(name, group_at(group)->name);
  leave();
  if (!is_allowed)
    report(right == BH_WRITE ? "write" : "read", name, call, from);
  if (!is_allowed && !config.is_audit)
    end_by(SIGSEGV);
  if (group)
    bh_await(group, is_allowed ? right : BH_WRITE);
  return group;
}

void on_fault(int number, siginfo_t *info, void *argument) {
  ucontext_t *context = argument;
  greg_t *registers = context->uc_mcontext.gregs;
  const char *from = (char *)registers[REG_RIP];
  int right = registers[REG_ERR] & BY_WRITE ? BH_WRITE : BH_READ, saved = errno;
  bool is_access = info->si_code == SEGV_ACCERR || info->si_code == SEGV_PKUERR;
  if (info->si_code == SI_KERNEL && *config.folder && (uint8_t)*from == HLT)
    bh_stop("the code at %p could write the rights, so `bulkhead run` has disabled it", from);
  if (!is_access || registers[REG_ERR] & BY_FETCH)
    return pass_on(number, info, context);
  if (from == shadow_store && config.backend == MPROTECT) {
    // A handler has closed the page meanwhile.
    syscall(SYS_mprotect, (uintptr_t)info->si_addr & -PAGE, PAGE, PROT_READ | PROT_WRITE);
  } else if (is_own(info->si_addr) && right == BH_READ && config.backend == PKEYS) {
    apply_to(context);
  } else if (is_own(info->si_addr)) {
    report(right == BH_WRITE ? "write" : "read", NULL, NULL, from);
    end_by(SIGSEGV);
  } else if (!self.is_inside && judge(info->si_addr, right, NULL, from)) {
    self.stepping++;
    registers[REG_EFL] |= FLAG_TRAP;
    apply_to(context);
  } else {
    pass_on(number, info, context);
  }
  errno = saved;
}

void release_last(int count) {
  int saved = errno;
  enter();
  while (count--)
    release(self.depth - 1);
  leave();
  errno = saved;
}

void on_trap(int number, siginfo_t *info, void *argument) {
  ucontext_t *context = argument;
  if (!self.stepping)
    return pass_on(number, info, context);
  release_last(self.stepping);
  self.stepping = 0;
  context->uc_mcontext.gregs[REG_EFL] &= ~FLAG_TRAP;
  apply_to(context);
}
