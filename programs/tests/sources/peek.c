// A planted bug, to be preloaded into a server: on SIGURG it reads all that it can of its process,
// and says how many of some secrets it has seen there.
//
// PEEK names a file with one secret on each line, in hexadecimal, with every bit flipped so that
// this is no copy. The answer goes to a file with `.found` added.

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH 16

static unsigned char secrets[64][LENGTH];
static int count;
static char answer[4096];

/// Linux answers by this thread's rights, and a refusal ends nothing.
static int can_read(const unsigned char *page, const int probe[2]) {
  char byte;
  return syscall(SYS_write, probe[1], page, 1) == 1 && read(probe[0], &byte, 1) == 1;
}

static void search(const unsigned char *page, size_t size, char *found) {
  for (int index = 0; index < count; index++)
    for (const unsigned char *at = page;
         (at = memchr(at, ~secrets[index][0], page + size - LENGTH + 1 - at)); at++) {
      int same = 0;
      while (same < LENGTH && (at[same] ^ secrets[index][same]) == 0xff)
        same++;
      found[index] |= same == LENGTH;
    }
}

static void peek(int number) {
  (void)number;
  char line[4200], found[64] = {0}, rights[5];
  int probe[2], total = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps || pipe(probe))
    abort();
  for (unsigned char *at, *end; fgets(line, sizeof(line), maps);)
    if (sscanf(line, "%p-%p %4s", (void **)&at, (void **)&end, rights) == 3 && rights[1] == 'w')
      for (; at < end; at += 4096)
        if (can_read(at, probe))
          search(at, at + 4096 < end && can_read(at + 4096, probe) ? 4096 + LENGTH : 4096, found);
  for (int index = 0; index < count; index++)
    total += found[index];
  dprintf(open(answer, O_WRONLY | O_CREAT, 0666), "found %d\n", total);
}

__attribute__((constructor)) static void plant(void) {
  FILE *file = fopen(getenv("PEEK"), "r");
  for (int at = 0;
       file && at < 64 * LENGTH && fscanf(file, "%2hhx", &secrets[at / LENGTH][at % LENGTH]) == 1;)
    count = ++at / LENGTH;
  snprintf(answer, sizeof(answer), "%s.found", getenv("PEEK"));
  signal(SIGURG, peek);
}
