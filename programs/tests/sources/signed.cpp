// Unwinds, jumps, forks and loads as programs do. With an argument it then changes a return
// address.

#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <execinfo.h>
#include <stdexcept>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline))

static jmp_buf Back;
static volatile int Steps;

APART void elsewhere() { _exit(write(1, "redirected\n", 11) != 11); }

APART void overflow() {
  char Text[16];
  asm volatile("" ::"r"(Text) : "memory");
  *((void *volatile *)__builtin_frame_address(0) + 1) = (void *)elsewhere;
  fflush(stdout);
  Steps = 0;
}

APART int descend(int Depth, void (*Last)()) {
  Depth ? (void)descend(Depth - 1, Last) : Last();
  return Steps = Steps + 1;
}

/// Adds a literal to a table's second word. Both are data that looks like `paciasp`.
extern "C" unsigned long among_code();
asm(".text; .type among_code, %function; among_code: .cfi_startproc;"
    "ldr w0, 1f; adr x1, 2f; ldr w1, [x1, 4]; add x0, x0, x1; ret;"
    "1: .word 0xd503233f; 2: .word 0, 0xd503233f; .cfi_endproc");

static void trace() {
  void *Frames[32];
  int Count = backtrace(Frames, 32), Plain = 0;
  for (int Index = 0; Index < Count; ++Index)
    Plain += !((unsigned long)Frames[Index] >> 48);
  printf("%d frames, %d plain\n", Count, Plain);
}

/// One address and one modifier, so only the key can make a difference.
static unsigned long signature(bool IsB) {
  register unsigned long Pointer asm("x17") = 0x1000, Modifier asm("x16") = 0;
  unsigned long All = 0;
  for (; Modifier < 4; ++Modifier, All = All << 16 | Pointer >> 48, Pointer = 0x1000)
    if (IsB)
      asm volatile("hint 10" : "+r"(Pointer) : "r"(Modifier));
    else
      asm volatile("hint 8" : "+r"(Pointer) : "r"(Modifier));
  return All;
}

int main(int Count, char **Words) {
  const char *Case = Count > 1 ? Words[1] : "";
  setvbuf(stdout, nullptr, _IONBF, 0);
  if (!strcmp(Case, "keys")) {
    printf("%lx %lx", signature(false), signature(true));
    std::thread([] { printf(" %lx", signature(false)); }).join();
    if (!fork())
      return printf(" %lx", signature(false)), execl("/proc/self/exe", "signed", "key", nullptr);
    return wait(nullptr) < 0;
  }
  if (!strcmp(Case, "key"))
    return printf(" %lx\n", signature(false)) < 0;
  if (!strcmp(Case, "load"))
    ((void (*)())dlsym(dlopen("./late.so", RTLD_NOW), "overflow"))();
  if (!setjmp(Back))
    descend(3, [] { longjmp(Back, 1); });
  try {
    descend(3, [] { throw std::runtime_error("thrown"); });
  } catch (const std::exception &Problem) {
    puts(Problem.what());
  }
  signal(SIGUSR1, [](int) { descend(2, trace); });
  descend(2, [] { raise(SIGUSR1); });
  std::thread([] { descend(4, trace); }).join();
  static bool IsChild;
  descend(2, [] { IsChild = !fork(), wait(nullptr); });
  printf("%d steps, data %lx\n", Steps, among_code());
  if (IsChild)
    return 0;
  if (!strcmp(Case, "smash"))
    overflow();
  return 0;
}
