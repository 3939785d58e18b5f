// What libbulkhead exports only for `bulkhead cc` and the takeovers.

#pragma once

#include "bulkhead.h"

#include <stdint.h>

/// Policies have no more, so that each group of one keeps a key.
#define MOST_PLANNED 12

/// A global, in whole pages that follow one of padding.
struct bh_global {
  char *start;
  uint64_t size, group;
};

/// Takes a line for the policy's digest, and one for each group: `n` or `r`, and its name.
void bh_start(char **arguments, const char *plan, int has_shadow, struct bh_global *first,
              struct bh_global *end);
/// Gives this thread two bits of rights for each group of the plan. Returns those that it had.
uint32_t bh_open(uint32_t rights);

/// Makes a group even if the name is taken. bh_retire lets a later one have its place.
int bh_fresh_group(const char *name, int outside);
void bh_retire(int group);
/// Puts pages that are mapped already into a group.
int bh_enclose(int group, void *start, size_t size);
/// Returns 0 for memory that is from no group's heap.
int bh_group_of(const void *memory);
/// As bh_begin, but waits for a key, and ends the process if it cannot go on.
void bh_await(int group, int right);
/// While the sum is positive, this thread's free and realloc wipe all memory.
void bh_wiping(int by);
__attribute__((noreturn, format(printf, 1, 2))) void bh_stop(const char *format, ...);
