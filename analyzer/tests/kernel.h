// The few kernel idioms that the tests' C needs, compiled to the same IR as the kernel's own.

#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64, size_t;

#define NULL ((void *)0)
#define noinline __attribute__((noinline))
#define container_of(p, type, member) ((type *)((char *)(p) - __builtin_offsetof(type, member)))

#define EXPORT_SYMBOL(name)                                                                        \
  static void *keep_##name __attribute__((used, section(".discard.addressable"))) = &name;         \
  asm(".section \"___ksymtab+" #name "\", \"a\"\n__ksymtab_" #name ":\n.long " #name               \
      " - .\n.previous")
#define module_init(function) int init_module(void) __attribute__((alias(#function)))
#define module_exit(function) void cleanup_module(void) __attribute__((alias(#function)))

void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);

void *__kmalloc(size_t, unsigned);
void *kmalloc_large(size_t, unsigned);
void *kmalloc_trace(void *, unsigned, size_t);
void kfree(const void *);
extern void *kmalloc_caches[14];

static inline __attribute__((always_inline)) void *kmalloc(size_t size, unsigned flags) {
  if (!__builtin_constant_p(size))
    return __kmalloc(size, flags);
  return size > 8192 ? kmalloc_large(size, flags) : kmalloc_trace(kmalloc_caches[3], flags, size);
}

struct list_head {
  struct list_head *next, *prev;
};

static inline void list_add(struct list_head *entry, struct list_head *head) {
  entry->next = head->next;
  entry->prev = head;
  head->next->prev = entry;
  head->next = entry;
}

typedef struct {
  int counter;
} atomic_t;

static inline void atomic_inc(atomic_t *v) { asm volatile("lock; incl %0" : "+m"(v->counter)); }

// Both take the word as an input, and only one of them writes it.
static inline void set_bit(long bit, volatile u64 *word) {
  asm volatile("lock; btsq %1, %0" : : "m"(*word), "Ir"(bit) : "memory");
}

static inline int test_bit(long bit, const volatile u64 *word) {
  _Bool was;
  asm volatile("btq %2, %1" : "=@ccc"(was) : "m"(*word), "Ir"(bit) : "memory");
  return was;
}

static inline void writel(u32 value, volatile void *address) {
  asm volatile("movl %0, %1" : : "r"(value), "m"(*(volatile u32 *)address) : "memory");
}

extern u64 this_cpu_off;
#define DEFINE_PER_CPU(type, name) __attribute__((section(".data..percpu"))) type name
#define this_cpu_inc(variable) asm volatile("incq %%gs:%0" : "+m"(variable))
#define this_cpu_ptr(pointer)                                                                      \
  ({                                                                                               \
    u64 moved;                                                                                     \
    asm("add %%gs:%1, %0" : "=r"(moved) : "m"(this_cpu_off), "0"(pointer));                        \
    (typeof(pointer))moved;                                                                        \
  })

struct task_struct {
  u64 flags;
  u32 __state;
};

extern struct task_struct *current_task;

static inline struct task_struct *get_current(void) {
  struct task_struct *task;
  asm("movq %%gs:%P1, %0" : "=r"(task) : "p"(&current_task));
  return task;
}

struct sk_buff {
  u32 len;
  char cb[48] __attribute__((aligned(8)));
  u8 *data;
  void (*destructor)(struct sk_buff *);
};

struct net_device {
  char name[16];
  u32 flags, mtu;
  u64 state;
};

static inline void *netdev_priv(const struct net_device *dev) { return (char *)dev + 32; }
