// An auditor for the dynamic loader, which patches each file as it is mapped. It has no C library,
// and so needs no sysroot to be built and no second libc to run.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "interface.h"

#define EXPORTED __attribute__((visibility("default")))

enum { IOCTL = 29, OPENAT = 56, CLOSE = 57, LSEEK = 62, WRITE = 64, READLINKAT = 78, EXIT = 94 };
enum {
  SET_AFFINITY = 122,
  GET_AFFINITY = 123,
  SIGACTION = 134,
  MUNMAP = 215,
  MMAP = 222,
  MPROTECT = 226
};
enum { READABLE = 1, WRITABLE = 2, EXECUTABLE = 4, HERE = -100 };
enum { SHARED = 1, PRIVATE = 2, ANONYMOUS = 0x20, NO_REPLACE = 0x100000, CLOSE_ON_EXEC = 0x80000 };

struct header {
  uint8_t ident[16];
  uint16_t type, machine;
  uint32_t version;
  uint64_t entry, segments, sections;
  uint32_t flags;
  uint16_t size, segment_size, segment_count, section_size, section_count, names;
};

struct segment {
  uint32_t type, flags;
  uint64_t offset, address, physical, size, memory_size, align;
};

/// The start of the loader's `struct link_map`.
struct file {
  uintptr_t bias;
  const char *name;
  const void *dynamic;
  struct file *next, *previous;
};

/// A file on disk, mapped whole.
struct image {
  const struct header *header;
  size_t size;
};

#define CALL(...) CALL_(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define CALL_(number, a, b, c, d, e, f, ...)                                                       \
  system_call((long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f), number)
long system_call(long a, long b, long c, long d, long e, long f, long number);

// start.c
extern uintptr_t page_size;
extern bool is_audit;
extern const char *log_path;
extern struct file *first_file;
__attribute__((noreturn)) void stop(const char *subject, const char *message);
/// Its header is null if it cannot be read.
struct image open_image(const struct file *file);

// patch.c
/// Leaves out the functions that hold one of some addresses, which end with a zero.
void patch_file(const struct file *file, const uintptr_t *running);
void make_executable(void *start, size_t size);

// stubs.c
void join_service(void);
/// Returns room for so many stubs within a branch's reach of some code, or null.
uint32_t *open_stubs(uintptr_t start, uintptr_t end, size_t count);
/// Returns what takes the place of an instruction: a branch to a new stub, or the trap itself.
uint32_t add_stub(uint32_t *stubs, uint32_t *site, uint32_t trap);
void close_stubs(uint32_t *stubs);
/// Returns the instruction that a trap stands for, which is itself unless it is in a stub.
const uint32_t *site_of(const uint32_t *trap);

// failure.c
void catch_failures(void);
