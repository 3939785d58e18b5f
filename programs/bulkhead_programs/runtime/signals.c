// Stands between the program and its signal handlers, so that each starts with every group closed,
// and so that a fault comes to us first.

#include "runtime.h"

/// What the program has asked for, where Linux has one of our handlers.
static struct sigaction actions[NSIG];
static bool is_catching;

static bool has_handler(const struct sigaction *action) {
  return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static bool is_ours(int number) { return is_catching && (number == SIGSEGV || number == SIGTRAP); }

/// Linux would end the process in silence at a fault that is blocked.
static void spare_ours(sigset_t *set) {
  sigdelset(set, SIGSEGV);
  sigdelset(set, SIGTRAP);
  struct sigaction sync;
  if (sigismember(set, SYNC_SIGNAL) && config.backend == PKEYS &&
      !NEXT(sigaction)(SYNC_SIGNAL, NULL, &sync) && sync.sa_sigaction == on_sync)
    sigdelset(set, SYNC_SIGNAL);
}

void end_by(int number) {
  uint64_t only = 1ul << (number - 1);
  NEXT(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &only, NULL, sizeof(only));
  raise(number);
}

/// Sends the signal again, to arrive once `leave` unblocks it.
static void defer(int number, siginfo_t *info, ucontext_t *context) {
  uint64_t only = 1ul << (number - 1);
  int saved = errno;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &only, NULL, sizeof(only));
  sigaddset(&context->uc_sigmask, number);
  self.deferred |= only;
  syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
  errno = saved;
}

void pass_on(int number, siginfo_t *info, void *context) {
  struct sigaction action = actions[number];
  bool is_fault = info->si_code > 0 && (number == SIGSEGV || number == SIGBUS || number == SIGTRAP);
  if (self.is_inside && !is_fault)
    return defer(number, info, context);
  if (action.sa_handler == SIG_IGN && !is_fault)
    return;
  if (self.is_inside || !has_handler(&action))
    return end_by(number);
  if (action.sa_flags & SA_RESETHAND)
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  unsigned seen = changes;
  struct suspended earlier = suspend();
  action.sa_sigaction(number, info, context);
  resume(earlier);
  if (seen != changes)
    apply_to(context);
}

EXPORTED int sigaction(int number, const struct sigaction *wanted, struct sigaction *earlier) {
  struct sigaction had, given;
  if (NEXT(sigaction)(number, NULL, &had))
    return -1;
  if (had.sa_sigaction == pass_on || had.sa_sigaction == on_fault || had.sa_sigaction == on_trap)
    had = actions[number];
  if (wanted) {
    given = *wanted;
    if (is_ours(number) || has_handler(wanted)) {
      actions[number] = given;
      given.sa_sigaction = !is_ours(number) ? pass_on : number == SIGSEGV ? on_fault : on_trap;
      given.sa_flags = (given.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
      spare_ours(&given.sa_mask);
    }
    if (NEXT(sigaction)(number, &given, NULL))
      return -1;
  }
  if (earlier)
    *earlier = had;
  return 0;
}

static sighandler_t install(int number, sighandler_t handler, int flags) {
  struct sigaction wanted = {.sa_handler = handler, .sa_flags = flags}, earlier;
  return sigaction(number, &wanted, &earlier) ? SIG_ERR : earlier.sa_handler;
}

EXPORTED sighandler_t signal(int number, sighandler_t handler) {
  return install(number, handler, SA_RESTART);
}

/// What `signal` means under strict ISO C.
EXPORTED sighandler_t __sysv_signal(int number, sighandler_t handler) {
  return install(number, handler, SA_RESETHAND | SA_NODEFER);
}

EXPORTED int pthread_sigmask(int how, const sigset_t *set, sigset_t *earlier) {
  sigset_t given;
  if (set && how != SIG_UNBLOCK) {
    given = *set, set = &given;
    spare_ours(&given);
  }
  return NEXT(pthread_sigmask)(how, set, earlier);
}

EXPORTED int sigprocmask(int how, const sigset_t *set, sigset_t *earlier) {
  int error = pthread_sigmask(how, set, earlier);
  return error ? failure(error) : 0;
}

void catch_signals(void) {
  struct sigaction action;
  is_catching = true;
  for (int number = 1; number < NSIG; number++)
    if (!sigaction(number, NULL, &action) && (is_ours(number) || has_handler(&action)))
      sigaction(number, &action, NULL);
  // The loader is not safe in a handler, so it is asked now.
  pthread_sigmask(SIG_BLOCK, NULL, &action.sa_mask);
}
