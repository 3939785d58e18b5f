// Protects the code that an unchanged JIT makes. Such a program has mprotect turn an area between
// writable and executable, and any thread can write it in between. Here only the one that asked
// can.

#include "../private.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_AREAS 2048

/// Each has a group of its own, so that opening one opens no other.
static struct area {
  char *start;
  size_t size;
  int group;
} areas[MOST_AREAS];
static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct area *find(char *start, size_t size) {
  for (struct area *area = areas; area < areas + count; area++)
    if (start < area->start + area->size && area->start < start + size)
      return area;
  return NULL;
}

static void add(char *start, size_t size, const char *name) {
  int group = count < MOST_AREAS ? bh_fresh_group(name, BH_READ | BH_EXECUTE) : -1;
  if (group < 0 || bh_enclose(group, start, size))
    bh_stop("cannot put another area of code into the group %s", name);
  areas[count++] = (struct area){start, size, group};
}

static void drop(struct area *area) {
  while (!bh_end(area->group))
    ;
  bh_retire(area->group);
  *area = areas[--count];
}

int mprotect(void *start, size_t size, int protection) {
  const char *name = secure_getenv("BULKHEAD_CODE");
  bool is_code = protection == (PROT_READ | PROT_EXEC);
  Dl_info file;
  if (!name || (!is_code && !__atomic_load_n(&count, __ATOMIC_ACQUIRE)))
    return syscall(SYS_mprotect, start, size, protection);
  if (is_code)
    bh_backend();
  pthread_mutex_lock(&lock);
  struct area *area = find(start, size);
  int result = 0;
  if (!area && is_code && !dladdr(start, &file))
    add(start, size, name);
  else if (!area)
    result = syscall(SYS_mprotect, start, size, protection);
  else if ((char *)start < area->start || (char *)start + size > area->start + area->size)
    bh_stop("the program changes the protection of more than one area of code at once");
  else if (bh_end(area->group), protection & PROT_WRITE)
    bh_await(area->group, BH_WRITE);
  pthread_mutex_unlock(&lock);
  return result;
}

int munmap(void *start, size_t size) {
  pthread_mutex_lock(&lock);
  for (struct area *area; (area = find(start, size));) {
    if (area->start < (char *)start || area->start + area->size > (char *)start + size)
      bh_stop("the program unmaps a part of an area of code");
    drop(area);
  }
  pthread_mutex_unlock(&lock);
  return syscall(SYS_munmap, start, size);
}
