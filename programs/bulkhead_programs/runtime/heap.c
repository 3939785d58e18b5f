// A heap in each group. Free blocks are zero but for their link, and are kept by size.

#include "runtime.h"

#include <malloc.h>

#define IN_USE 0x6b6c7562
#define LARGE (64 * 1024)

/// It comes right before what the caller gets, and so is in the group too.
struct header {
  uint32_t state, size_class;
  /// From the start of the block to the end of this.
  size_t offset;
};

/// Four sizes for each doubling.
static size_t class_size(unsigned size_class) {
  return (size_t)(4 + size_class % 4) << (size_class / 4 + 4);
}

static char *take(struct group *group, char *start, unsigned size_class) {
  char *block = group->free[size_class];
  if (block) {
    group->free[size_class] = *(void **)block;
    *(void **)block = NULL;
    return block;
  }
  size_t end = group->used + class_size(size_class), mapped = whole_pages(end + end / 8);
  if (mapped >> REGION_BITS)
    return NULL;
  if (end > group->mapped) {
    if (tag(group, start + group->mapped, mapped - group->mapped))
      return NULL;
    group->mapped = mapped;
  }
  block = start + group->used;
  group->used = end;
  return block;
}

/// Returns whether `close_heap` has to release the group.
static bool open_heap(int group) {
  enter();
  if (!is_group(group) || has_right(group, BH_WRITE))
    return false;
  hold_or_wait(group, BH_WRITE);
  apply();
  return true;
}

static void close_heap(bool is_held) {
  if (is_held)
    release(self.depth - 1);
  leave();
}

static void *allocate(int group, size_t size, size_t alignment) {
  if (!config.tables || group <= 0 || group >= MOST_GROUPS || alignment & (alignment - 1))
    return errno = EINVAL, NULL;
  if ((size | alignment) >> (REGION_BITS - 1))
    return errno = ENOMEM, NULL;
  if (alignment < sizeof(struct header))
    alignment = sizeof(struct header);
  unsigned size_class = 0;
  while (class_size(size_class) < size + alignment)
    size_class++;
  bool is_held = open_heap(group), is_known = is_group(group);
  char *block = is_known ? take(group_at(group), region(group), size_class) : NULL, *memory = NULL;
  if (block) {
    memory = (char *)((uintptr_t)block + alignment & -alignment);
    ((struct header *)memory)[-1] = (struct header){IN_USE, size_class, memory - block};
  }
  close_heap(is_held);
  if (!memory)
    errno = is_known ? ENOMEM : EINVAL;
  return memory;
}

static struct header checked_header(int group, void *memory) {
  struct header *header = (struct header *)memory - 1;
  size_t used = group_at(group)->used;
  if (!is_within(header, region(group), used) || header->state != IN_USE ||
      header->size_class >= SIZE_CLASSES || header->offset > class_size(header->size_class) ||
      header->offset > (size_t)((char *)memory - region(group)))
    bh_stop("%p is no live allocation of the group %s", memory, group_at(group)->name);
  return *header;
}

static bool is_in_arena(const void *memory) { return is_within(memory, config.tables, ARENA_SIZE); }

static void wipe(char *block, size_t size) {
  char *first = (char *)whole_pages((uintptr_t)block), *end = block + size;
  char *last = end - (uintptr_t)end % PAGE;
  if (size >= LARGE && !madvise(first, last - first, MADV_DONTNEED))
    explicit_bzero(block, first - block), explicit_bzero(last, end - last);
  else
    explicit_bzero(block, size);
}

void bh_free(void *memory) {
  if (!memory)
    return;
  if (!is_in_arena(memory) || !bh_group_of(memory))
    bh_stop("%p is not from a group's heap", memory);
  int group = bh_group_of(memory), number = errno;
  bool is_held = open_heap(group);
  struct header header = checked_header(group, memory);
  char *block = (char *)memory - header.offset;
  wipe(block, class_size(header.size_class));
  *(void **)block = group_at(group)->free[header.size_class];
  group_at(group)->free[header.size_class] = block;
  close_heap(is_held);
  errno = number;
}

void *bh_alloc(int group, size_t size) { return allocate(group, size, 0); }

void *bh_map(int group, size_t size) {
  return allocate(group, size >> REGION_BITS ? size : whole_pages(size), PAGE);
}

void bh_unmap(void *memory) { bh_free(memory); }

// Any library may free or resize what a group's heap gave.

EXPORTED size_t malloc_usable_size(void *memory) {
  if (!is_in_arena(memory))
    return NEXT(malloc_usable_size)(memory);
  int group = bh_group_of(memory);
  bool is_held = open_heap(group);
  struct header header = checked_header(group, memory);
  close_heap(is_held);
  return class_size(header.size_class) - header.offset;
}

/// One comparison sends most of `free` on: the C library's heap lies above the arena. This is out
/// of reach until the next function is known, and while any thread wipes.
#define OUT_OF_REACH (1ul << 47)
static _Atomic uintptr_t lowest_plain = OUT_OF_REACH;
static void (*next_free)(void *);

void start_heap(void) {
  next_free = NEXT(free);
  lowest_plain += (uintptr_t)config.tables + ARENA_SIZE - OUT_OF_REACH;
}

void bh_wiping(int by) { self.wiping += by, lowest_plain += by * OUT_OF_REACH; }

__attribute__((noinline)) static void free_slowly(void *memory) {
  if (is_in_arena(memory))
    return bh_free(memory);
  if (self.wiping)
    explicit_bzero(memory, malloc_usable_size(memory));
  NEXT(free)(memory);
}

EXPORTED void free(void *memory) {
  if ((uintptr_t)memory >= lowest_plain)
    next_free(memory);
  else if (memory)
    free_slowly(memory);
}

/// Group 0 is the C library's heap.
static void *move(int group, void *memory, size_t size) {
  size_t had = memory ? malloc_usable_size(memory) : 0;
  int from = is_in_arena(memory) ? bh_group_of(memory) : 0;
  if (memory && !size)
    return free(memory), NULL;
  if (memory && from == group && size <= had)
    return memory;
  void *moved = group ? bh_alloc(group, size) : malloc(size);
  if (!moved || !memory)
    return moved;
  if (from)
    bh_await(from, BH_READ);
  if (group)
    bh_await(group, BH_WRITE);
  memcpy(moved, memory, size < had ? size : had);
  bh_end(group), bh_end(from);
  free(memory);
  return moved;
}

EXPORTED void *realloc(void *memory, size_t size) {
  if (is_in_arena(memory))
    return move(bh_group_of(memory), memory, size);
  return self.wiping ? move(0, memory, size) : NEXT(realloc)(memory, size);
}

// `bulkhead cc` calls these at a group's allocation sites, with the group's place in the plan.

static size_t product(size_t count, size_t size) {
  return __builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size;
}

EXPORTED void *bh_site_aligned_alloc(int index, size_t alignment, size_t size) {
  return allocate(config.planned[index], size, alignment);
}

EXPORTED void *bh_site_malloc(int index, size_t size) {
  return bh_site_aligned_alloc(index, 0, size);
}

EXPORTED void *bh_site_new(int index, size_t size) {
  void *memory = bh_site_malloc(index, size);
  if (!memory)
    bh_stop("a group has no room for %zu more bytes", size);
  return memory;
}

EXPORTED void *bh_site_calloc(int index, size_t count, size_t size) {
  return bh_site_malloc(index, product(count, size));
}

EXPORTED void *bh_site_realloc(int index, void *memory, size_t size) {
  return move(config.planned[index], memory, size);
}

EXPORTED void *bh_site_reallocarray(int index, void *memory, size_t count, size_t size) {
  return bh_site_realloc(index, memory, product(count, size));
}

EXPORTED int bh_site_posix_memalign(int index, void **memory, size_t alignment, size_t size) {
  void *made = bh_site_aligned_alloc(index, alignment, size);
  return made ? (*memory = made, 0) : errno;
}

EXPORTED char *bh_site_strndup(int index, const char *text, size_t most) {
  size_t length = strnlen(text, most);
  char *copy = bh_site_malloc(index, length + 1);
  if (copy) {
    bh_await(config.planned[index], BH_WRITE);
    memcpy(copy, text, length);
    bh_end(config.planned[index]);
  }
  return copy;
}

EXPORTED char *bh_site_strdup(int index, const char *text) {
  return bh_site_strndup(index, text, SIZE_MAX);
}
