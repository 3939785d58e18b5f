// What the loader calls.

#include "loader.h"

#define AT_PAGESZ 6
#define AT_BASE 7
#define MOST_FRAMES 32

uintptr_t page_size;
bool is_audit;
const char *log_path;
struct file *first_file;
static uintptr_t loader_bias;

void stop(const char *subject, const char *message) {
  const char *parts[] = {"bulkhead: ", subject, ": ", message, ".\n"};
  for (const char **part = parts; part < parts + 5; part++) {
    size_t length = 0;
    while ((*part)[length])
      length++;
    CALL(WRITE, 2, *part, length);
  }
  for (;;)
    CALL(EXIT, 2);
}

static const char *after(const char *text, const char *prefix) {
  while (*prefix && *text == *prefix)
    text++, prefix++;
  return *prefix ? NULL : text;
}

__attribute__((constructor)) static void start(int count, char **arguments, char **environment) {
  bool has_service = false;
  (void)count, (void)arguments;
  for (; *environment; environment++) {
    is_audit |= !!after(*environment, "BULKHEAD_MODE=audit");
    has_service |= !!after(*environment, "BULKHEAD_SIGNER=core");
    log_path = after(*environment, "BULKHEAD_LOG=") ?: log_path;
  }
  // The loader may have dropped some variables, and left their places.
  while (!*environment)
    environment++;
  for (uintptr_t *pair = (uintptr_t *)environment; *pair; pair += 2)
    if (*pair == AT_PAGESZ || *pair == AT_BASE)
      *(*pair == AT_BASE ? &loader_bias : &page_size) = pair[1];
  if (has_service)
    join_service();
  catch_failures();
}

struct image open_image(const struct file *file) {
  long descriptor = CALL(OPENAT, HERE, *file->name ? file->name : "/proc/self/exe", CLOSE_ON_EXEC);
  long size = CALL(LSEEK, descriptor, 0, 2),
       at = CALL(MMAP, 0, size, READABLE, PRIVATE, descriptor);
  CALL(CLOSE, descriptor);
  return (struct image){at < 0 ? NULL : (void *)at, size};
}

EXPORTED unsigned la_version(unsigned version) { return version; }

EXPORTED unsigned la_objopen(struct file *file, long name_space, uintptr_t *cookie) {
  // The loader holds its lock.
  static uintptr_t running[MOST_FRAMES + 1];
  uintptr_t *frame = __builtin_frame_address(0);
  (void)name_space, (void)cookie;
  first_file = first_file ?: file;
  // The loader's functions that are running have not signed the addresses that they will return to.
  int depth = 0;
  for (; file->bias == loader_bias && frame && depth < MOST_FRAMES; depth++)
    running[depth] = frame[1], frame = (uintptr_t *)frame[0];
  running[depth] = 0;
  if (!after(file->name, "linux-vdso"))
    patch_file(file, running);
  return 0;
}
