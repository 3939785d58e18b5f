// Leaves functions in every way that it may, and then in one that it may not.

#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <thread>
#include <ucontext.h>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline))

static jmp_buf Back;
static ucontext_t Main, Other;
static volatile int Steps;

APART __attribute__((force_align_arg_pointer)) void elsewhere() {
  _exit(write(1, "redirected\n", 11) != 11);
}

APART void overflow() {
  char Text[16];
  void **Slot = (void **)__builtin_frame_address(0) + 1;
  asm volatile("" : "+r"(Slot) : "r"(Text) : "memory");
  *Slot = (void *)elsewhere;
  fflush(stdout);
}

APART void leaf() { *((void *volatile *)__builtin_frame_address(0) + 1) = (void *)elsewhere; }

APART double mean(int Count, ...) {
  va_list Rest;
  va_start(Rest, Count);
  double Sum = 0;
  for (int Left = Count; Left--;)
    Sum += va_arg(Rest, double);
  va_end(Rest);
  return Sum / Count;
}

APART int descend(int Depth, int How) {
  if (Depth)
    return descend(Depth - 1, How) + Steps;
  if (How == 1)
    longjmp(Back, 1);
  if (How == 2)
    throw How;
  if (How == 3)
    raise(SIGUSR1);
  if (How == 4)
    swapcontext(&Other, &Main);
  return Steps = Steps + 1;
}

int main(int Count, char **Words) {
  static char Stacks[2][1 << 16];
  stack_t Spare = {Stacks[0], 0, sizeof(Stacks[0])};
  struct sigaction Action = {};
  Action.sa_handler = [](int) { descend(3, 0); }, Action.sa_flags = SA_ONSTACK;
  sigaltstack(&Spare, nullptr), sigaction(SIGUSR1, &Action, nullptr);
  if (!setjmp(Back))
    descend(5, 1);
  try {
    descend(4, 2);
  } catch (int) {
    descend(6, 3);
  }
  std::thread([] { descend(9, 0); }).join();
  getcontext(&Other);
  Other.uc_stack = {Stacks[1], 0, sizeof(Stacks[1])}, Other.uc_link = &Main;
  makecontext(&Other, [] { descend(2, 4); }, 0);
  swapcontext(&Main, &Other), descend(2, 0), swapcontext(&Main, &Other);
  printf("%d steps, mean %.1f\n", Steps, mean(2, 1.0, 2.0));
  fflush(stdout);
  if (Count > 1)
    strcmp(Words[1], "leaf") ? overflow() : leaf(); // the call
  return 0;
}
