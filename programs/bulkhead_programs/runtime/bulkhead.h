// Protected groups: memory that only the code which opens it can reach. docs/library.md is the
// manual. A function that fails returns -1 or NULL, and sets errno.

#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Rights. BH_EXECUTE can be added to what a group allows outside, and holds for every thread.
enum { BH_NONE, BH_READ, BH_WRITE, BH_EXECUTE = 4 };

struct bh_options {
  /// bh_protect may interrupt every thread with SIGRTMAX, in place of calling mprotect.
  int may_signal;
  /// Of a hundred bh_protect on groups without a key, how many take one from another group.
  unsigned eviction_rate;
};

/// For the whole process.
struct bh_counts {
  unsigned long evictions, mprotects, signals, exits;
};

/// Optional: the first bh_group does it with zeros.
int bh_init(const struct bh_options *options);
/// "pkeys", "smap" or "mprotect".
const char *bh_backend(void);

/// Returns the group of that name, which is made if it is new.
int bh_group(const char *name, int outside);
/// Changes what every thread may do without bh_begin.
int bh_protect(int group, int outside);

/// Opens a group to this thread, until the matching bh_end. Calls nest, 32 deep at most.
int bh_begin(int group, int right);
int bh_end(int group);

/// Zeroed memory in a group, which need not be open. free and realloc take it too.
void *bh_alloc(int group, size_t size);
/// Wipes the memory.
void bh_free(void *memory);
/// The same in whole pages.
void *bh_map(int group, size_t size);
void bh_unmap(void *memory);

/// Returns the address at which memory that is readable outside is quickest to read.
const void *bh_view(const void *memory);

void bh_stats(struct bh_counts *counts);

#ifdef __cplusplus
}
#endif
