// Chooses the back end, reserves the memory, and takes in a policy's plan.

#include "runtime.h"

#include <stddef.h>
#include <sys/random.h>

struct settings bh_config;
__thread struct thread self;
struct bh_counts counts;

_Static_assert(offsetof(struct settings, shadow) == CONFIG_SHADOW, "layout.h");
_Static_assert(offsetof(struct settings, view) == CONFIG_VIEW, "layout.h");
_Static_assert(offsetof(struct settings, backend) == CONFIG_BACKEND, "layout.h");
_Static_assert(offsetof(struct settings, own_bits) == CONFIG_OWN_BITS, "layout.h");

static const char *const names[] = {[PKEYS] = "pkeys", [SMAP] = "smap", [MPROTECT] = "mprotect"};

static const char *setting(const char *name) { return secure_getenv(name) ?: ""; }

static void seal(bool is_sealed) {
  if (mprotect(&config, sizeof(config), is_sealed ? PROT_READ : PROT_READ | PROT_WRITE))
    bh_stop("cannot protect its settings: %m");
}

/// Returns address space that lies apart from all else, so that no overrun leads into it.
void *reserve(size_t size, int protection) {
  static uintptr_t next;
  if (!next && getrandom(&next, sizeof(next), GRND_INSECURE) > 0)
    next = (1ul << 44) + (next % 4096 << 30);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *start = mmap((void *)next, size + (2ul << 30), PROT_NONE, flags, -1, 0);
  next += size + (2ul << 30);
  if (start == MAP_FAILED ||
      mprotect(start = (char *)((uintptr_t)start + (1 << 30) & -(1ul << 30)), size, protection))
    bh_stop("cannot reserve %zu GiB of address space: %m. Lift `ulimit -v`", size >> 30);
  madvise(start, size, MADV_DONTDUMP);
  return start;
}

static void give_own_key(void *start, size_t size) {
  int protection = PROT_READ | PROT_WRITE;
  if (config.backend == PKEYS ? pkey_mprotect(start, size, protection, config.own_key)
                              : mprotect(start, size, protection))
    bh_stop("cannot map its tables: %m");
}

/// This comes before the program's own code, which must not run twice. A file that was linked
/// without us can start even earlier, and then calls it.
__attribute__((constructor)) static void read_settings(int count, char **arguments) {
  static bool is_done;
  (void)count;
  if (is_done)
    return;
  is_done = true;
  const char *asked = setting("BULKHEAD_BACKEND");
  for (int backend = PKEYS; backend <= MPROTECT; backend++)
    if (!strcmp(asked, names[backend]))
      config.backend = backend;
  if (!config.backend && *asked)
    bh_stop("BULKHEAD_BACKEND is %s, and not pkeys, smap or mprotect", asked);
  config.is_audit = !strcmp(setting("BULKHEAD_MODE"), "audit");
  config.has_stats = *setting("BULKHEAD_STATS");
  snprintf(config.log, PATH_MAX, "%s", setting("BULKHEAD_LOG"));
  if (*setting("BULKHEAD_FOLDER") && !realpath(setting("BULKHEAD_FOLDER"), config.folder))
    bh_stop("%s: %m", setting("BULKHEAD_FOLDER"));
  if (config.backend == SMAP && !*config.folder)
    bh_stop("smap needs rewritten code. Start the program with `bulkhead run`");
  if (*config.folder && config.backend != MPROTECT && arguments)
    run_the_copy(arguments);
}

static void set_up(void) {
  struct tables *tables = config.tables = reserve(ARENA_SIZE, PROT_NONE);
  if (mprotect(tables, sizeof(*tables), PROT_READ | PROT_WRITE))
    bh_stop("cannot map its tables: %m");
  tables->group_count = 1;
  if (config.backend == PKEYS && !take_keys())
    bh_stop("this CPU or kernel has no protection keys to spare. Choose another back end");
  if (!config.backend && (config.backend = take_keys() ? PKEYS : MPROTECT) == MPROTECT)
    fputs("bulkhead: no protection keys, so mprotect opens a group to all threads\n", stderr);
  give_own_key(tables, sizeof(*tables));
  if (*config.folder && config.backend == PKEYS)
    search_code();
  if (*config.folder)
    filter_system_calls();
  start_heap();
  prepare_reports();
  catch_signals();
}

static void add_shadow(void) {
  size_t size = 1ul << SHADOW_BITS;
  char *shadow = reserve(size, PROT_READ);
  if (config.backend != MPROTECT)
    give_own_key(shadow, size);
  apply();
  config.shadow = shadow;
  config.view = (char *)((uintptr_t)shadow | (config.backend == SMAP ? VIEW_BITS : 0));
}

static void adopt(const char *plan) {
  const char *line = strchr(plan, '\n') + 1;
  memcpy(config.digest, plan, line - plan);
  for (int index = 0; *line; index++, line = strchr(line, '\n') + 1) {
    char name[sizeof(group_at(0)->name)] = "";
    memcpy(name, line + 1, strcspn(line + 1, "\n"));
    int group = config.planned[index] = find_group(name, *line == 'r' ? BH_READ : BH_NONE);
    if (group < 0 || (config.backend == PKEYS && !find_key(group)))
      bh_stop("no key is left for the group %s", name);
    group_at(group)->is_pinned = true;
    plan_key(index, group_at(group)->key);
  }
}

static void place(const struct bh_global *global) {
  // The host makes a guest's system calls, and they must not run into a group from below.
  bool needs_guard = config.backend == SMAP && !config.is_audit;
  if (enclose(config.planned[global->group], global->start, global->size) ||
      (needs_guard && mprotect(global->start, PAGE, PROT_NONE)))
    bh_stop("cannot put a global into its group: %m");
  madvise(global->start, global->size, MADV_DONTDUMP);
}

void bh_start(char **arguments, const char *plan, int has_shadow, struct bh_global *first,
              struct bh_global *end) {
  static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&starting);
  seal(false);
  read_settings(0, arguments);
  if (!config.tables)
    set_up();
  if (config.machine && (first != end || (has_shadow && !config.shadow)))
    bh_stop("under smap, only the first file to start can have globals in groups");
  if (plan && *config.digest && strncmp(plan, config.digest, strlen(config.digest)))
    bh_stop("the program's files were built with different policies. Build them again");
  enter();
  if (plan && !*config.digest)
    adopt(plan);
  for (; first != end; first++)
    place(first);
  leave();
  if (has_shadow && !config.shadow)
    add_shadow();
  if (config.backend == SMAP && !config.machine)
    enter_guest();
  seal(true);
  pthread_mutex_unlock(&starting);
}

static void start_plainly(void) { bh_start(NULL, NULL, 0, NULL, NULL); }

void start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_plainly);
}

int bh_init(const struct bh_options *options) {
  struct bh_options given = options ? *options : (struct bh_options){0};
  if (given.eviction_rate > 100)
    return failure(EINVAL);
  start();
  if (given.may_signal) {
    struct sigaction sync = {.sa_sigaction = on_sync, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigfillset(&sync.sa_mask);
    NEXT(sigaction)(SYNC_SIGNAL, &sync, NULL);
  }
  enter();
  config.tables->options = given;
  leave();
  return 0;
}

const char *bh_backend(void) {
  start();
  return names[config.backend];
}

void bh_stats(struct bh_counts *copy) { *copy = counts; }

__attribute__((destructor)) static void print_stats(void) {
  if (config.has_stats && config.tables)
    dprintf(2, "bulkhead: %lu evictions, %lu mprotects, %lu signals, %lu exits\n", counts.evictions,
            counts.mprotects, counts.signals, counts.exits);
}
