// The state of the runtime, and what its files call of each other.

#pragma once

#pragma GCC visibility push(default)
#include "private.h"
#pragma GCC visibility pop

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "layout.h"

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(what) __atomic_add_fetch(&counts.what, 1, __ATOMIC_RELAXED)
/// The function that one of ours stands in for.
#define NEXT(name)                                                                                 \
  ({                                                                                               \
    static void *next;                                                                             \
    (__typeof__(&name))(next ? next : (next = dlsym(RTLD_NEXT, #name)));                           \
  })

/// The arena has a region for each group's heap. The first holds `struct tables`.
#define MOST_GROUPS 4096
#define REGION_BITS 33
#define ARENA_SIZE ((size_t)MOST_GROUPS << REGION_BITS)
#define MOST_RANGES 8192
#define MOST_HELD 32
#define SIZE_CLASSES 120
#define ACCESS (BH_READ | BH_WRITE)
/// What a disabled instruction becomes.
#define HLT 0xf4
#define SYNC_SIGNAL SIGRTMAX
#define SYNC_DEVICE "/dev/bulkhead-sync"

/// It is read-only but while the runtime starts.
struct settings {
  char *shadow, *view;
  int backend;
  /// The bits in PKRU of the key for the tables and the shadow, and of all our keys.
  uint32_t own_bits, all_bits;
  int own_key, execute_key, pkru_offset;
  struct tables *tables;
  /// What smap/ keeps from its guest.
  struct machine *machine;
  bool is_audit, has_stats;
  char digest[65];
  /// The plan's groups; their bits in PKRU when closed; and those that each byte of rights clears.
  int planned[MOST_PLANNED];
  uint32_t planned_closed, planned_bits[MOST_PLANNED / 4][256];
  /// That of `bulkhead run`, the audit log, and the program's file. Each may be empty.
  char folder[PATH_MAX], log[PATH_MAX], program[PATH_MAX];
} __attribute__((aligned(PAGE)));

struct group {
  char name[64];
  int outside;
  bool is_retired, is_viewed, is_pinned;
  /// Calls of bh_begin that have not ended, and how many of them are in force, by right.
  int holders, open[BH_WRITE + 1];
  /// What its pages have now. Key 0 is none.
  int protection, key;
  uint64_t last_use;
  /// The bytes of its region that have been handed out, and that are mapped.
  size_t used, mapped;
  void *free[SIZE_CLASSES];
  struct range *ranges;
};

/// Pages of a group outside the arena. One that is not in use has no size.
struct range {
  char *start;
  size_t size;
  int group;
  struct range *next;
};

/// Only code between `enter` and `leave` can write these, except under mprotect.
struct tables {
  pthread_mutex_t lock;
  struct bh_options options;
  /// The optional module is loaded.
  bool has_module;
  int group_count, range_count;
  uint64_t clock, misses;
  /// Our keys' bits in the PKRU of a thread that has nothing open.
  uint32_t closed;
  struct {
    int group, outside;
  } keys[16];
  struct range ranges[MOST_RANGES];
  struct group groups[MOST_GROUPS];
};

struct thread {
  /// The argument of the last bh_open. It comes first, since compiled code reads it to save a call.
  uint32_t derived;
  /// The bits in PKRU that `held` clears.
  uint32_t opened;
  /// A signal's handler starts with the entries below the floor out of force.
  int depth, floor;
  struct {
    short group, right;
  } held[MOST_HELD];
  /// How many of the last entries end with the instruction that is being stepped.
  int stepping;
  int wiping;
  bool is_inside, is_known;
  /// The signals that came while it was inside.
  uint64_t deferred;
};

/// What a signal's handler or a new thread must not inherit.
struct suspended {
  uint32_t derived;
  int floor, stepping;
};

EXPORTED extern struct settings bh_config;
#define config bh_config
EXPORTED extern __thread struct thread bh_thread;
#define self bh_thread
extern struct bh_counts counts;
/// How often the rights of all threads have changed.
extern _Atomic unsigned changes;

static inline struct group *group_at(int group) { return &config.tables->groups[group]; }
static inline char *region(int group) {
  return (char *)config.tables + ((size_t)group << REGION_BITS);
}
static inline bool is_within(const void *address, const void *start, size_t size) {
  return start && (uintptr_t)address - (uintptr_t)start < size;
}
static inline size_t whole_pages(size_t size) { return (size + PAGE - 1) & -(size_t)PAGE; }
static inline int failure(int number) { return errno = number, -1; }

// start.c
void start(void);
void *reserve(size_t size, int protection);

// rights.c. All but the first four are for use between `enter` and `leave`.
void enter(void);
void leave(void);
struct suspended suspend(void);
void resume(struct suspended earlier);
/// Gives the CPU, or a signal's frame, the rights that `self` says.
void apply(void);
void apply_to(ucontext_t *context);
/// Returns 0 or the number of an error.
int hold(int group, int right);
void hold_or_wait(int group, int right);
void release(int index);
bool has_right(int group, int right);

// groups.c. All but the first are for use between `enter` and `leave`.
bool is_grouped(const void *memory);
bool is_group(int group);
int find_group(const char *name, int outside);
int group_of(const void *memory);
int enclose(int group, char *start, size_t size);
/// Gives some or all of a group's pages the protection and key that are due.
int tag(struct group *group, void *start, size_t size);
void retag(struct group *group);

// heap.c
void start_heap(void);

// pkeys.c
bool take_keys(void);
uint32_t key_bits(int key, int right);
bool find_key(int group);
int protect_with_key(int group, int outside);
void plan_key(int index, int key);
void switch_planned(uint32_t earlier);
void write_pkru(void);
void patch_pkru(ucontext_t *context);
void on_sync(int number, siginfo_t *info, void *context);

// signals.c
void catch_signals(void);
void pass_on(int number, siginfo_t *info, void *context);
void end_by(int number);

// faults.c
int judge(const void *address, int right, const char *call, const void *from);
void release_last(int count);
void on_fault(int number, siginfo_t *info, void *context);
void on_trap(int number, siginfo_t *info, void *context);

// report.c
void report(const char *kind, const char *group, const char *call, const void *from);
void prepare_reports(void);

// code.c
void search_code(void);
void filter_system_calls(void);
void run_the_copy(char **arguments);

// returns.S
extern const char shadow_store[], shadow_keyed[], shadow_keyed_end[];

// smap/
void enter_guest(void);
#define VIEW_BITS 0xffff800000000000
