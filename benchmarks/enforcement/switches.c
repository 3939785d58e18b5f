// Makes system calls, and then opens and closes a group, each many times between two markers.

#include <unistd.h>

#define MARK asm volatile(".byte 0x0f, 0x1f, 0x80; .ascii \"BULK\"" ::: "memory")
#define TIMES 2000

volatile int secret;

__attribute__((noinline)) static void touch(void) { secret = 1; }

int main(void) {
  getppid(), touch();
  MARK;
  for (int n = 0; n < TIMES; n++)
    getppid();
  MARK;
  MARK;
  for (int n = 0; n < TIMES; n++)
    touch();
  MARK;
}
