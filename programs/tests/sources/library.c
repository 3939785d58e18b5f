// Uses the library by hand. `library NAME` runs one case, and prints what it saw.

#define _GNU_SOURCE
#include <bulkhead.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 12
#define GROUPS 1024
#define MUST(fact) ((fact) ? (void)0 : (printf("line %d: %m\n", __LINE__), exit(1)))

static int group, probe[2];
static char *memory;
static pthread_barrier_t turn;

/// Linux answers by this thread's rights, and a refusal ends nothing.
static int can_read(const void *at) {
  char byte;
  return syscall(SYS_write, probe[1], at, 1) == 1 && read(probe[0], &byte, 1) == 1;
}

static int can_write(void *at) {
  int zero = open("/dev/zero", O_RDONLY), can = syscall(SYS_read, zero, at, 1) == 1;
  return close(zero), can;
}

static void show(const char *when) {
  printf("%s %c%c\n", when, can_read(memory) ? 'r' : '-', can_write(memory) ? 'w' : '-');
  fflush(stdout);
}

static void make(int outside) {
  MUST((group = bh_group("test", outside)) > 0 && (memory = bh_alloc(group, 100)));
}

static pthread_t start(void *(*run)(void *), intptr_t argument) {
  pthread_t thread;
  MUST(!pthread_create(&thread, NULL, run, (void *)argument));
  return thread;
}

static void nesting(void) {
  make(BH_NONE);
  show("before");
  MUST(!bh_begin(group, BH_WRITE) && !bh_begin(group, BH_READ));
  show("twice");
  MUST(!bh_end(group));
  show("once");
  MUST(!bh_end(group) && bh_end(group) && errno == EINVAL);
  show("after");
  MUST(!bh_begin(group, BH_READ));
  show("reading");
}

/// Shows its rights whenever the first thread lets it.
static void *watch(void *times) {
  for (intptr_t left = (intptr_t)times; left--;) {
    pthread_barrier_wait(&turn);
    show("other");
    pthread_barrier_wait(&turn);
  }
  return NULL;
}

static void let_other_look(void) { pthread_barrier_wait(&turn), pthread_barrier_wait(&turn); }

static void *read_shared(void *unused) {
  pthread_barrier_wait(&turn);
  printf("older reads %d\n", *(volatile char *)memory);
  MUST(!bh_begin(group, BH_WRITE));
  show("older, open");
  return unused;
}

static void older_thread(void) {
  if (!strcmp(getenv("BULKHEAD_BACKEND") ?: "", "smap"))
    bh_init(NULL);
  pthread_t watcher = start(watch, 2);
  make(BH_NONE);
  let_other_look();
  MUST(!bh_begin(group, BH_WRITE));
  let_other_look();
  pthread_join(watcher, NULL), bh_end(group);

  pthread_t reader = start(read_shared, 0);
  MUST((group = bh_group("shared", BH_READ)) > 0 && (memory = bh_alloc(group, 1)));
  bh_begin(group, BH_WRITE), *memory = 7, bh_end(group);
  pthread_barrier_wait(&turn), pthread_join(reader, NULL);
}

static void newer_thread(void) {
  make(BH_NONE);
  MUST(!bh_begin(group, BH_WRITE));
  pthread_t watcher = start(watch, 1);
  show("first");
  MUST(!bh_end(group));
  let_other_look(), pthread_join(watcher, NULL);
}

static sigjmp_buf back;

static void on_signal(int number) {
  show("handler");
  MUST(!bh_begin(group, BH_READ));
  show("handler, open");
  MUST(!bh_end(group));
  if (number == SIGUSR2)
    siglongjmp(back, 1);
}

static void handler(void) {
  signal(SIGUSR1, on_signal);
  make(BH_NONE);
  signal(SIGUSR2, on_signal);
  MUST(!bh_begin(group, BH_WRITE));
  raise(SIGUSR1);
  show("returned");
  if (!sigsetjmp(back, 1))
    raise(SIGUSR2);
  show("jumped");
  MUST(!bh_end(group) && !bh_begin(group, BH_WRITE));
  show("again");
}

static void *hold_other(void *other) {
  MUST(!bh_begin((intptr_t)other, BH_WRITE));
  let_other_look();
  return NULL;
}

static void child(void) {
  make(BH_NONE);
  int other = bh_group("other", BH_NONE), status;
  char *others = bh_alloc(other, 1);
  pthread_t holder = start(hold_other, other);
  pthread_barrier_wait(&turn);
  for (int is_open = 0; is_open < 2; is_open++) {
    if (is_open)
      bh_begin(group, BH_WRITE), memory[1] = 1;
    if (!fork()) {
      show("child");
      if (is_open)
        memory[1] = 2, bh_end(group), show("child, closed");
      exit(can_read(others));
    }
    MUST(wait(&status) > 0 && !status);
  }
  printf("parent has %d\n", memory[1]);
  pthread_barrier_wait(&turn), pthread_join(holder, NULL);
}

static void others(void) {
  make(BH_NONE);
  MUST(system("exit 3") == 3 << 8);
  closefrom(probe[1] + 1);
  fflush(stdout);
  execl(program_invocation_name, "library", "nesting", NULL);
}

static int groups[GROUPS];
static long *cells[GROUPS];

static void *use_many(void *argument) {
  unsigned number = (intptr_t)argument, seed = number;
  for (int round = 0; round < 2 * GROUPS / THREADS; round++) {
    int own = (number + THREADS * round) % (GROUPS / THREADS * THREADS), other;
    own = round == 1 && number < GROUPS % THREADS ? GROUPS - 1 - number : own;
    do
      other = rand_r(&seed) % GROUPS;
    while (other == own);
    MUST(!bh_begin(groups[own], BH_WRITE));
    MUST(*cells[own] == own);
    MUST(!can_read(cells[other]) || !strcmp(bh_backend(), "mprotect"));
    sched_yield();
    MUST(*(volatile long *)cells[own] == own && !bh_end(groups[own]));
    MUST(!can_read(cells[own]) || !strcmp(bh_backend(), "mprotect"));
  }
  return NULL;
}

static void many(void) {
  pthread_t threads[THREADS];
  for (int index = 0; index < GROUPS; index++) {
    char name[16];
    sprintf(name, "%d", index);
    MUST((groups[index] = bh_group(name, BH_NONE)) > 0);
    MUST((cells[index] = bh_alloc(groups[index], sizeof(long))));
    MUST(!bh_begin(groups[index], BH_WRITE));
    *cells[index] = index, bh_end(groups[index]);
  }
  for (int index = 0; index < THREADS; index++)
    threads[index] = start(use_many, index);
  for (int index = 0; index < THREADS; index++)
    pthread_join(threads[index], NULL);
  for (int index = 0; index < GROUPS; index++)
    MUST(!can_read(cells[index]));
  struct bh_counts counts;
  bh_stats(&counts);
  printf("evicted %d\n", counts.evictions > GROUPS);
}

static void exhaustion(void) {
  int count = 0;
  char name[] = "a";
  for (; !bh_begin(groups[count] = bh_group(name, BH_NONE), BH_READ); name[0]++)
    count++;
  printf("%d held, then %s\n", count, strerrorname_np(errno));
  MUST(!bh_end(groups[0]) && !bh_begin(groups[count], BH_READ));
}

static void protect_with(struct bh_options options) {
  MUST(!bh_init(&options));
  make(BH_NONE);
  pthread_t watcher = start(watch, 3);
  struct bh_counts before, after;
  bh_stats(&before);
  for (int outside = BH_WRITE; outside >= BH_NONE; outside--) {
    MUST(!bh_protect(group, outside));
    let_other_look();
  }
  bh_stats(&after), pthread_join(watcher, NULL);
  printf("signals %d, mprotects %d\n", after.signals > 0, after.mprotects > before.mprotects);
}

static void protect(void) { protect_with((struct bh_options){0}); }
static void protect_by_signal(void) { protect_with((struct bh_options){1, 100}); }

static void *sleep_through(void *wake) {
  show("before");
  pthread_barrier_wait(&turn);
  printf("woken %s\n",
         poll(&(struct pollfd){(intptr_t)wake, POLLIN}, 1, -1) == 1 ? "late" : "early");
  show("after");
  return NULL;
}

static void protect_asleep(void) {
  int wake[2];
  struct bh_counts before, after;
  make(BH_READ);
  MUST(!pipe(wake));
  pthread_t sleeper = start(sleep_through, wake[0]);
  pthread_barrier_wait(&turn), bh_stats(&before);
  MUST(!bh_protect(group, BH_NONE) && write(wake[1], "", 1) == 1);
  pthread_join(sleeper, NULL), bh_stats(&after);
  printf("signals %lu, mprotects %lu\n", after.signals, after.mprotects - before.mprotects);
}

static void protect_in_use(void) {
  make(BH_NONE);
  pthread_t holder = start(hold_other, group);
  pthread_barrier_wait(&turn);
  puts(bh_protect(group, BH_READ) ? strerrorname_np(errno) : "changed");
  pthread_barrier_wait(&turn), pthread_join(holder, NULL);
  // Its end has let go of the group.
  MUST(!bh_protect(group, BH_READ));
}

/// Linux marks what a core dump leaves out.
static void dumping(void) {
  char line[512], *start = NULL, *end = NULL;
  make(BH_NONE);
  for (FILE *maps = fopen("/proc/self/smaps", "r"); fgets(line, sizeof(line), maps);)
    if (!strncmp(line, "VmFlags", 7) && start <= memory && memory < end)
      puts(strstr(line, " dd") ? "left out" : "dumped");
    else if (strchr(line, '-'))
      sscanf(line, "%p-%p", (void **)&start, (void **)&end);
}

static void execute_only(void) {
  MUST((group = bh_group("code", BH_EXECUTE)) > 0 && (memory = bh_map(group, 1)));
  MUST(!bh_begin(group, BH_WRITE));
  memcpy(memory, "\xb8\x2a\0\0\0\xc3", 6);
  MUST(!bh_end(group));
  show("with a key");
  for (char name[] = "a"; name[0] < 'z'; name[0]++)
    bh_begin(bh_group(name, BH_NONE), BH_READ), bh_end(bh_group(name, BH_NONE));
  show("evicted");
  printf("returns %d\n", ((int (*)(void))memory)());
}

/// Random sizes, against a copy in ordinary memory.
static void heap(void) {
  char *blocks[64] = {0};
  size_t sizes[64] = {0};
  unsigned seed = 1;
  make(BH_NONE);
  MUST(!bh_begin(group, BH_WRITE));
  for (int round = 0; round < 2000; round++) {
    int index = rand_r(&seed) % 64;
    char *old = blocks[index];
    size_t had = sizes[index], size = 1 + rand_r(&seed) % (round % 50 ? 600 : 200000);
    for (size_t at = 0; at < had; at += 7)
      MUST(old[at] == (char)(index + 1));
    if (old && round % 3) {
      free(old);
      // The first word of a block links it, and lies before what was handed out.
      for (size_t at = 0; at < had; at += 7)
        MUST(!((volatile char *)old)[at]);
      old = NULL, had = 0;
    }
    char *block = old         ? realloc(old, size)
                  : round % 5 ? bh_alloc(group, size)
                              : bh_map(group, size);
    MUST(block && (uintptr_t)block % (old || round % 5 ? 16 : 4096) == 0);
    MUST(block[0] == (had ? index + 1 : 0) && (old || !block[size - 1]));
    memset(blocks[index] = block, index + 1, sizes[index] = size);
  }
  MUST(!bh_end(group) && !bh_alloc(group, -1) && errno == ENOMEM && !bh_alloc(99, 1));
  for (int index = 0; index < 64; index++)
    MUST(!can_read(blocks[index]));
  puts("whole");
}

static volatile int ticks;

static void on_tick(int number) {
  (void)number;
  MUST(!can_read(memory));
  bh_free(bh_alloc(group, 8));
  ticks++;
}

static void storm(void) {
  make(BH_NONE);
  signal(SIGALRM, on_tick);
  while (ticks < 100) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + ticks * 7}, NULL);
    for (int seen = ticks; seen == ticks;) {
      MUST(!bh_begin(group, BH_WRITE));
      memory[0]++;
      MUST(!bh_end(group));
      if (!getitimer(ITIMER_REAL, &(struct itimerval){0}) && rand() % 64 == 0)
        break;
    }
  }
  puts("survived");
}

static void view(void) {
  make(BH_READ);
  bh_begin(group, BH_WRITE), *memory = 5, bh_end(group);
  printf("%d %d\n", *(volatile const char *)bh_view(memory), *(volatile char *)memory);
  fflush(stdout);
  *(volatile char *)memory = 6;
}

/// The first region of the arena has the library's tables.
static void tables(void) {
  make(BH_NONE);
  *(volatile char *)((uintptr_t)memory - ((uintptr_t)group << 33) + 8192) = 0;
  puts("written");
}

static void other_ways(void) {
  make(BH_NONE);
  char byte;
  struct iovec to = {&byte, 1}, from = {memory, 1};
  printf("writev %ld\n", syscall(SYS_writev, probe[1], &from, 1));
  printf("process_vm_readv %ld\n", process_vm_readv(getpid(), &to, 1, &from, 1, 0));
}

static void open_keys(void) {
  make(BH_NONE);
  for (int key = 1; key < 16; key++)
    pkey_set(key, 0);
  show("opened");
}

static void set_flags(void) {
  make(BH_NONE);
  asm volatile("add $-128, %%rsp; pushfq; orl $0x40000, (%%rsp); popfq; sub $-128, %%rsp" ::: "cc");
  show("popf");
  asm volatile("stac");
  show("stac");
}

static void return_with_flags(void) {
  make(BH_NONE);
  asm volatile("mov %%rsp, %%rdx; add $-128, %%rsp; mov %%ss, %%eax; push %%rax; push %%rdx;"
               "push $0x202; mov %%cs, %%eax; push %%rax; lea 1f(%%rip), %%rax; push %%rax;"
               "iretq; 1:" ::
                   : "rax", "rdx", "cc", "memory");
  puts("returned");
}

static void write_control(void) {
  make(BH_NONE);
  asm volatile("mov %%cr4, %%rax; mov %%rax, %%cr4" ::: "rax");
  puts("written");
}

static void make_code(void) {
  make(BH_NONE);
  char *code = mmap(NULL, 4096, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *code = '\xc3';
  ((void (*)(void))code)();
  puts("ran");
}

static void on_crash(int number) { siglongjmp(back, number); }

static void own_faults(void) {
  make(BH_NONE);
  signal(SIGSEGV, on_crash), signal(SIGFPE, on_crash), signal(SIGILL, on_crash);
  char *fixed = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (volatile int kind = 0, zero = 0; kind < 4; kind++) {
    int number = sigsetjmp(back, 1);
    if (number)
      printf("%s ", sigabbrev_np(number));
    else if (kind < 2)
      *(volatile char *)(kind ? fixed : (char *)8) = 1;
    else if (kind == 2)
      zero = kind / zero;
    else
      __builtin_trap();
  }
  fflush(stdout);
  *(volatile char *)memory = 1;
}

#define CASE(name) {#name, name}

int main(int count, char **words) {
  static const struct {
    const char *name;
    void (*run)(void);
  } cases[] = {CASE(nesting),        CASE(older_thread),
               CASE(newer_thread),   CASE(handler),
               CASE(child),          CASE(others),
               CASE(many),           CASE(exhaustion),
               CASE(protect),        CASE(protect_by_signal),
               CASE(execute_only),   CASE(heap),
               CASE(storm),          CASE(view),
               CASE(tables),         CASE(other_ways),
               CASE(open_keys),      CASE(set_flags),
               CASE(make_code),      CASE(own_faults),
               CASE(protect_asleep), CASE(protect_in_use),
               CASE(dumping),        CASE(return_with_flags),
               CASE(write_control)};
  MUST(count == 2 && !pipe(probe) && !pthread_barrier_init(&turn, NULL, 2));
  for (size_t index = 0; index < sizeof(cases) / sizeof(*cases); index++)
    if (!strcmp(words[1], cases[index].name))
      return cases[index].run(), 0;
  return 2;
}
