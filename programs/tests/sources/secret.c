// Its one secret is a global. `echo` has a bug: it believes the length that it is given.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char greeting[16] = "hello";
char secret[32] = "unset";

static void load(const char *text) { snprintf(secret, sizeof(secret), "%s", text); }

static int checksum(const char *text) {
  int sum = 0;
  while (*text)
    sum += *text++;
  return sum;
}

static void echo(long start, long length) {
  for (volatile char *at = greeting + start; length--; at++)
    putchar(*at ? *at : '.'); // over-read
}

static void echo_by_library(long start, long length) {
  char copy[64];
  fwrite(memcpy(copy, greeting + start, length), 1, length, stdout); // by memcpy
}

static void echo_by_kernel(long start, long length) {
  if (write(1, greeting + start, length) < 0) // by write
    perror("write");
}

int main(int count, char **words) {
  load("swordfish");
  secret[0] = 'S';
  printf("%d\n", checksum(secret));
  fflush(stdout);
  long distance = secret - greeting, length = 8 + count - 1;
  if (count > 1 && !strcmp(words[1], "loop"))
    echo(distance, length);
  if (count > 1 && !strcmp(words[1], "library"))
    echo_by_library(distance, length);
  if (count > 1 && !strcmp(words[1], "kernel"))
    echo_by_kernel(distance, length);
  return 0;
}
