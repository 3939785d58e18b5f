// `client tls|memcached SERVERS REQUESTS PID` sends requests to the socket `socket`, between two
// markers. It prints the nanoseconds for which that process ran meanwhile.

#include <glob.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define WARM_UP 20

static void must(int fact, const char *what) {
  if (!fact)
    fprintf(stderr, "client: %s failed\n", what), exit(1);
}

/// On arm64 no plugin counts, and the module's own counts are printed.
static void mark(void) {
#ifdef __x86_64__
  asm volatile(".byte 0x0f, 0x1f, 0x80; .ascii \"BULK\"");
#else
  must(!system("cd /sys/module/bulkhead_pac/parameters && echo counts $(cat traps served)"), "cat");
#endif
}

static int connected(void) {
  struct sockaddr_un address = {AF_UNIX, "socket"};
  int link = socket(AF_UNIX, SOCK_STREAM, 0);
  must(!connect(link, (struct sockaddr *)&address, sizeof(address)), "connect");
  return link;
}

/// A full handshake and one page, from each server in turn.
static void fetch(int server) {
  static SSL_CTX *context;
  char text[512];
  SSL *tls = SSL_new(context = context ?: SSL_CTX_new(TLS_client_method()));
  int link = connected();
  sprintf(text, "s%d", server);
  must(SSL_set_fd(tls, link) && SSL_set_tlsext_host_name(tls, text) && SSL_connect(tls) > 0, "TLS");
  must(SSL_write(tls, "GET / HTTP/1.0\r\n\r\n", 18) > 0, "the request");
  must(SSL_read(tls, text, sizeof(text)) > 0 && !memcmp(text + 9, "200", 3), "the answer");
  SSL_free(tls), close(link);
}

/// Sets or gets 100 bytes, in turn.
static void use_cache(int number) {
  static int link;
  char text[512];
  link = link ?: connected();
  int size = number % 2 ? sprintf(text, "get k%d\r\n", number / 2)
                        : sprintf(text, "set k%d 0 0 100\r\n%0100d\r\n", number / 2, number);
  must(write(link, text, size) == size && read(link, text, sizeof(text)) > 0, "the request");
  must(!memcmp(text, number % 2 ? "VALUE" : "STORE", 5), "the answer");
}

static long run_time(const char *process) {
  char pattern[64];
  glob_t tasks;
  long sum = 0, each;
  usleep(1000);
  snprintf(pattern, sizeof(pattern), "/proc/%s/task/*/schedstat", process);
  must(!glob(pattern, 0, NULL, &tasks), pattern);
  for (char **path = tasks.gl_pathv; *path; path++) {
    FILE *file = fopen(*path, "r");
    must(file && fscanf(file, "%ld", &each) == 1, *path);
    sum += each, fclose(file);
  }
  return sum;
}

int main(int count, char **words) {
  must(count == 5, "reading the arguments");
  int servers = atoi(words[2]), requests = atoi(words[3]);
  long before = 0;
  for (int number = 0; number < WARM_UP + requests; number++) {
    if (number == WARM_UP) {
      before = run_time(words[4]);
      mark();
    }
    strcmp(words[1], "tls") ? use_cache(number) : fetch(number % servers);
  }
  mark();
  printf("ran %ld\n", run_time(words[4]) - before);
}
