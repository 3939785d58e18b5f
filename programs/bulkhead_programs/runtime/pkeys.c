// Protection keys as a cache: any number of groups take turns on them.
//
// A key has an `outside`, as a group has, which every thread's PKRU grants. Raising that is free,
// since a thread that lags is brought up to date at its first fault. Lowering it needs them all.

#include "runtime.h"

#include <cpuid.h>
#include <dirent.h>
#include <sys/ioctl.h>
#include <sys/single_threaded.h>

#define DENY_ACCESS 0x55555555u
#define XSAVE_PKRU 9
#define XSAVE_HEADER 512
/// The others are kept for groups that are closed outside.
#define MOST_RAISED 6

#define NARROW _IO('b', 1)

_Atomic unsigned changes;
static unsigned answers;

uint32_t key_bits(int key, int right) {
  return !key ? 0 : (right == BH_WRITE ? 3u : right) << 2 * key;
}

bool take_keys(void) {
  int keys[16], count = 0;
  while (count < 15 && (keys[count] = pkey_alloc(0, PKEY_DISABLE_ACCESS)) > 0)
    count++;
  if (count < 3) {
    while (count)
      pkey_free(keys[--count]);
    return false;
  }
  config.own_key = keys[0], config.execute_key = keys[1];
  config.own_bits = key_bits(config.own_key, BH_WRITE);
  while (count)
    config.all_bits |= key_bits(keys[--count], BH_WRITE);
  config.tables->closed = config.all_bits & ~key_bits(config.own_key, BH_READ);
  config.tables->has_module = !access(SYNC_DEVICE, R_OK);
  unsigned size, unused;
  __cpuid_count(0xd, XSAVE_PKRU, size, config.pkru_offset, unused, unused);
  return true;
}

static uint32_t planned_bits(uint32_t rights) {
  return config.planned_bits[0][(uint8_t)rights] | config.planned_bits[1][(uint8_t)(rights >> 8)] |
         config.planned_bits[2][(uint8_t)(rights >> 16)];
}

void plan_key(int index, int key) {
  for (int byte = 0; byte < 256; byte++)
    config.planned_bits[index / 4][byte] |= key_bits(key, byte >> index % 4 * 2 & ACCESS);
  config.planned_closed = config.tables->closed;
}

static uint32_t due(uint32_t pkru) {
  uint32_t opened =
      self.opened | planned_bits(self.derived) | (self.is_inside ? config.own_bits : 0);
  return (pkru & ~config.all_bits) | (config.tables->closed & ~opened);
}

static uint32_t get(void) {
  uint32_t pkru, unused;
  asm volatile("rdpkru" : "=a"(pkru), "=d"(unused) : "c"(0) : "memory");
  return pkru;
}

static void put(uint32_t pkru) { asm volatile("wrpkru" ::"a"(pkru), "c"(0), "d"(0) : "memory"); }

/// For bh_open. The plan's groups keep their keys, so only those bits change.
void switch_planned(uint32_t earlier) {
  unsigned seen = changes;
  uint32_t pkru = get();
  put((pkru | planned_bits(earlier) & config.planned_closed & ~self.opened) &
      ~planned_bits(self.derived));
  if (seen != changes)
    write_pkru();
}

void write_pkru(void) {
  unsigned seen;
  do {
    seen = changes;
    uint32_t pkru = get();
    // A handler starts like that, and so does a thread that is older than the keys.
    if (pkru & config.own_bits & DENY_ACCESS)
      put(pkru = (pkru | config.own_bits) & ~(config.own_bits & DENY_ACCESS));
    if (due(pkru) != pkru)
      put(due(pkru));
    asm volatile("" ::: "memory");
  } while (seen != changes);
}

void patch_pkru(ucontext_t *context) {
  char *saved = (char *)context->uc_mcontext.fpregs;
  uint64_t *present = (uint64_t *)(saved + XSAVE_HEADER);
  uint32_t *pkru = (uint32_t *)(saved + config.pkru_offset);
  write_pkru();
  *pkru = due(*present >> XSAVE_PKRU & 1 ? *pkru : 0);
  *present |= 1 << XSAVE_PKRU;
  greg_t *next = &context->uc_mcontext.gregs[REG_RIP];
  if (is_within((void *)*next, shadow_keyed, shadow_keyed_end - shadow_keyed))
    *next = (greg_t)shadow_keyed;
}

void on_sync(int number, siginfo_t *info, void *context) {
  (void)number;
  patch_pkru(context);
  __atomic_store_n(&answers, info->si_value.sival_int, __ATOMIC_SEQ_CST);
}

/// A thread that blocks the signal, or has ended and is still listed, is given a second.
static bool interrupt(pid_t thread) {
  static unsigned serial;
  siginfo_t info = {.si_signo = SYNC_SIGNAL, .si_code = SI_QUEUE};
  info.si_value.sival_int = ++serial;
  COUNT(signals);
  syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, SYNC_SIGNAL, &info);
  for (int tries = 0; tries < 10000; tries++) {
    if (__atomic_load_n(&answers, __ATOMIC_SEQ_CST) == serial || tgkill(getpid(), thread, 0))
      return true;
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 100000}, NULL);
  }
  return false;
}

/// A thread that starts meanwhile brings itself up to date.
static bool interrupt_all(void) {
  char entries[1024] __attribute__((aligned(8)));
  int folder = open("/proc/self/task", O_RDONLY | O_CLOEXEC);
  bool is_whole = true;
  for (ssize_t size; is_whole && (size = getdents64(folder, entries, sizeof(entries)));) {
    is_whole = size > 0;
    for (char *at = entries; is_whole && at < entries + size;
         at += ((struct dirent64 *)at)->d_reclen) {
      pid_t thread = atoi(((struct dirent64 *)at)->d_name);
      is_whole = !thread || thread == gettid() || interrupt(thread);
    }
  }
  close(folder);
  return is_whole;
}

/// The module cannot start a write of the shadow stack again, as the signal's handler does.
static bool has_module(void) { return config.tables->has_module && !config.shadow; }

static bool narrow_all(uint32_t bits) {
  int device = has_module() ? open(SYNC_DEVICE, O_RDONLY | O_CLOEXEC) : -1;
  bool is_done = device >= 0 && !ioctl(device, NARROW, (unsigned long)bits);
  if (device >= 0)
    close(device);
  return is_done || (config.tables->options.may_signal && interrupt_all());
}

static bool can_lower(void) {
  return __libc_single_threaded || has_module() || config.tables->options.may_signal;
}

static void grant(int key, int outside) {
  struct tables *tables = config.tables;
  tables->keys[key].outside = outside;
  tables->closed = (tables->closed | key_bits(key, BH_WRITE)) & ~key_bits(key, outside);
}

/// A signal's frame can hold the old rights even in the only thread.
static bool change_outside(int key, int outside) {
  int earlier = config.tables->keys[key].outside;
  if (outside < earlier && !can_lower())
    return false;
  grant(key, outside);
  changes += outside != earlier;
  // A system call cannot fault to catch up, so those who allow signals get them here too.
  if (outside > earlier && config.tables->options.may_signal)
    interrupt_all();
  if (outside >= earlier || __libc_single_threaded ||
      narrow_all(config.tables->closed & key_bits(key, BH_WRITE)))
    return true;
  grant(key, earlier);
  return false;
}

static void evict(struct group *group) {
  config.tables->keys[group->key].group = 0;
  group->key = 0;
  retag(group);
  COUNT(evictions);
}

/// Returns the key that can serve a group and has been unused for the longest, or 0.
static int least_used(int outside) {
  struct tables *tables = config.tables;
  int best = 0, raised = 0;
  for (int key = 1; key < 16; key++)
    raised += tables->keys[key].outside != BH_NONE;
  for (int key = 1; key < 16; key++) {
    struct group *user = group_at(tables->keys[key].group);
    int has = tables->keys[key].outside;
    bool is_ours = config.all_bits >> 2 * key & 1;
    bool fits = has == outside || can_lower() || (has < outside && (has || raised < MOST_RAISED));
    if (is_ours && key != config.own_key && key != config.execute_key && fits && !user->holders &&
        !user->is_pinned &&
        (!best || user->last_use < group_at(tables->keys[best].group)->last_use))
      best = key;
  }
  return best;
}

bool find_key(int number) {
  struct group *group = group_at(number);
  if (group->key)
    return true;
  int key = least_used(group->outside & ACCESS);
  if (key && config.tables->keys[key].group)
    evict(group_at(config.tables->keys[key].group));
  if (!key || !change_outside(key, group->outside & ACCESS))
    return false;
  config.tables->keys[key].group = number;
  group->key = key, group->last_use = ++config.tables->clock;
  retag(group);
  return true;
}

int protect_with_key(int number, int outside) {
  struct tables *tables = config.tables;
  struct group *group = group_at(number);
  bool needs_retag = (outside ^ group->outside) & BH_EXECUTE;
  if (!group->key && can_lower()) {
    tables->misses += tables->options.eviction_rate;
    if ((group->holders || tables->misses >= 100) && find_key(number))
      tables->misses %= 100;
  }
  if (group->key && can_lower() && change_outside(group->key, outside & ACCESS)) {
    group->outside = outside, group->last_use = ++tables->clock;
    if (needs_retag)
      retag(group);
    return 0;
  }
  if (group->holders)
    return EBUSY;
  group->outside = outside;
  group->key ? evict(group) : retag(group);
  return 0;
}
