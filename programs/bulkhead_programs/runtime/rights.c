// What each thread has open, through a signal, a fork and its own start and end.

#include "runtime.h"

#include <sched.h>
#include <threads.h>

static pthread_key_t ending;

static bool has_any_open(void) { return self.derived || self.is_inside || self.depth > self.floor; }

void apply(void) {
  if (config.backend == PKEYS && config.tables)
    write_pkru();
  else if (config.backend != SMAP || !config.machine)
    return;
  else if (has_any_open())
    asm volatile("stac" ::: "memory");
  else
    asm volatile("clac" ::: "memory");
}

void apply_to(ucontext_t *context) {
  greg_t *flags = &context->uc_mcontext.gregs[REG_EFL];
  if (config.backend == PKEYS)
    patch_pkru(context);
  else if (config.backend == SMAP)
    *flags = has_any_open() ? *flags | FLAG_AC : *flags & ~FLAG_AC;
}

/// Signals wait until `leave`, so that their handlers can call the library.
void enter(void) {
  self.is_inside = true;
  apply();
  pthread_mutex_lock(&config.tables->lock);
}

void leave(void) {
  pthread_mutex_unlock(&config.tables->lock);
  self.is_inside = false;
  apply();
  if (self.deferred) {
    uint64_t signals = __atomic_exchange_n(&self.deferred, 0, __ATOMIC_SEQ_CST);
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &signals, NULL, sizeof(signals));
  }
}

static void count(int group, int right, int by) {
  if (config.backend == MPROTECT && right) {
    int number = errno;
    group_at(group)->open[right] += by;
    retag(group_at(group));
    errno = number;
  }
}

static void count_derived(uint32_t rights, int by) {
  for (int index = 0; rights; index++, rights >>= 2)
    count(config.planned[index], rights & BH_WRITE ?: rights & BH_READ, by);
}

static void count_held(int first, int end, int by) {
  for (; first < end; first++)
    count(self.held[first].group, self.held[first].right, by);
}

static void recount_keys(void) {
  uint32_t opened = 0;
  for (int index = self.floor; index < self.depth; index++)
    opened |= key_bits(group_at(self.held[index].group)->key, self.held[index].right);
  self.opened = opened;
}

bool has_right(int group, int right) {
  int most = group_at(group)->outside & ACCESS;
  for (int index = 0; index < MOST_PLANNED; index++)
    if (config.planned[index] == group)
      most |= self.derived >> 2 * index & ACCESS;
  for (int index = self.floor; index < self.depth; index++)
    if (self.held[index].group == group)
      most |= self.held[index].right;
  return most >= right;
}

int hold(int number, int right) {
  if (!is_group(number) || (right != BH_READ && right != BH_WRITE))
    return EINVAL;
  if (self.depth == MOST_HELD)
    return EOVERFLOW;
  struct group *group = group_at(number);
  if (config.backend == PKEYS && right > (group->outside & ACCESS) && !find_key(number))
    return EAGAIN;
  if (!self.is_known)
    self.is_known = !pthread_setspecific(ending, &self);
  group->holders++;
  group->last_use = ++config.tables->clock;
  self.held[self.depth].group = number, self.held[self.depth].right = right;
  self.depth++;
  count(number, right, 1);
  recount_keys();
  return 0;
}

void hold_or_wait(int group, int right) {
  int error;
  for (int tries = 0; (error = hold(group, right)) == EAGAIN && tries < 10000; tries++) {
    pthread_mutex_unlock(&config.tables->lock);
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
    pthread_mutex_lock(&config.tables->lock);
  }
  if (error)
    bh_stop("cannot open a group: %s", error == EAGAIN ? "all keys stay held" : strerror(error));
}

void release(int index) {
  group_at(self.held[index].group)->holders--;
  if (index < self.floor)
    self.floor--;
  else
    count_held(index, index + 1, -1);
  for (self.depth--; index < self.depth; index++)
    self.held[index] = self.held[index + 1];
  recount_keys();
}

int bh_begin(int group, int right) {
  start(), enter();
  int error = hold(group, right);
  leave();
  return error ? failure(error) : 0;
}

void bh_await(int group, int right) {
  enter();
  hold_or_wait(group, right);
  leave();
}

int bh_end(int group) {
  int index = self.depth - 1;
  while (index >= 0 && self.held[index].group != group)
    index--;
  if (index < 0)
    return failure(EINVAL);
  enter();
  release(index);
  leave();
  return 0;
}

uint32_t bh_open(uint32_t rights) {
  uint32_t earlier = self.derived;
  if (rights == earlier || !config.tables)
    return earlier;
  if (config.backend == MPROTECT) {
    enter();
    count_derived(self.derived = rights, 1);
    count_derived(earlier, -1);
    leave();
  } else {
    self.derived = rights;
    config.backend == PKEYS ? switch_planned(earlier) : apply();
  }
  return earlier;
}

static void move_floor(int floor) {
  if (floor == self.floor)
    return apply();
  enter();
  count_held(floor, self.floor, 1);
  count_held(self.floor, floor, -1);
  self.floor = floor;
  recount_keys();
  leave();
}

struct suspended suspend(void) {
  struct suspended earlier = {bh_open(0), self.floor, self.stepping};
  self.stepping = 0;
  move_floor(self.depth);
  return earlier;
}

void resume(struct suspended earlier) {
  move_floor(earlier.floor < self.floor ? earlier.floor : self.floor);
  bh_open(earlier.derived);
  self.stepping = earlier.stepping;
}

struct beginning {
  void *(*run)(void *), *argument;
};

static void *begin_thread(void *given) {
  struct beginning beginning = *(struct beginning *)given;
  free(given);
  apply();
  return beginning.run(beginning.argument);
}

// A new thread gets its creator's rights from the CPU.
EXPORTED int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                            void *(*run)(void *), void *argument) {
  struct beginning *beginning = malloc(sizeof(*beginning));
  if (!beginning)
    return EAGAIN;
  *beginning = (struct beginning){run, argument};
  struct suspended earlier = suspend();
  pthread_t made, *result = is_grouped(thread) ? &made : thread;
  int error = NEXT(pthread_create)(result, attributes, begin_thread, beginning);
  resume(earlier);
  if (error)
    free(beginning);
  else if (result == &made)
    *thread = made;
  return error;
}

EXPORTED int thrd_create(thrd_t *thread, thrd_start_t run, void *argument) {
  int error = pthread_create(thread, NULL, (void *(*)(void *))(void *)run, argument);
  return !error ? thrd_success : error == ENOMEM ? thrd_nomem : thrd_error;
}

static void end_thread(void *unused) {
  (void)unused;
  enter();
  while (self.depth)
    release(self.depth - 1);
  self.is_known = false;
  leave();
}

/// The other threads are gone, and so is what they had open.
static void start_child(void) {
  struct tables *tables = config.tables;
  for (int number = 1; number < tables->group_count; number++) {
    struct group *group = group_at(number);
    group->holders = group->open[BH_READ] = group->open[BH_WRITE] = 0;
  }
  for (int index = 0; index < self.depth; index++)
    group_at(self.held[index].group)->holders++;
  count_held(self.floor, self.depth, 1);
  count_derived(self.derived, 1);
  for (int number = 1; number < tables->group_count && config.backend == MPROTECT; number++)
    retag(group_at(number));
  leave();
}

/// The lock is held across the call itself. Handlers of pthread_atfork may use the library, and
/// the first to be registered is the nearest to that call.
static void before_fork(void) { config.tables ? enter() : (void)0; }
static void after_fork(void) { config.tables ? leave() : (void)0; }
static void in_child(void) { config.tables ? start_child() : (void)0; }

__attribute__((constructor)) static void watch_threads(void) {
  if (pthread_key_create(&ending, end_thread) || pthread_atfork(before_fork, after_fork, in_child))
    bh_stop("cannot watch the threads");
}
