// The table of groups, and the protection of their pages.

#include "runtime.h"

bool is_group(int group) {
  return group > 0 && group < config.tables->group_count && !group_at(group)->is_retired;
}

static int protection_for(int right) {
  return right == BH_WRITE ? PROT_READ | PROT_WRITE : right == BH_READ ? PROT_READ : PROT_NONE;
}

static int due_protection(const struct group *group) {
  int right = group->outside & ACCESS, execute = group->outside & BH_EXECUTE ? PROT_EXEC : 0;
  if (config.backend == SMAP || group->key)
    return PROT_READ | PROT_WRITE | execute;
  if (config.backend == MPROTECT && group->open[BH_WRITE])
    return PROT_READ | PROT_WRITE;
  if (config.backend == MPROTECT && group->open[BH_READ] && !right)
    right = BH_READ;
  return protection_for(right) | execute;
}

int tag(struct group *group, void *start, size_t size) {
  int protection = group->protection = due_protection(group);
  // x86 can read what it can run, unless a key forbids that.
  int key = group->key ?: protection == PROT_EXEC ? config.execute_key : 0;
  COUNT(mprotects);
  // The takeover of generated code stands in for the C library's function.
  return config.backend == PKEYS ? syscall(SYS_pkey_mprotect, start, size, protection, key)
                                 : syscall(SYS_mprotect, start, size, protection);
}

void retag(struct group *group) {
  if (config.backend != PKEYS && group->protection == due_protection(group))
    return;
  bool has_failed =
      group->mapped && tag(group, region(group - config.tables->groups), group->mapped);
  for (struct range *range = group->ranges; range; range = range->next)
    has_failed |= tag(group, range->start, range->size);
  if (has_failed)
    bh_stop("cannot change the rights to the group %s: %m", group->name);
}

static bool is_valid(int outside) {
  return !(outside & ~(ACCESS | BH_EXECUTE)) && (outside & ACCESS) != ACCESS;
}

static int add_group(const char *name, int outside) {
  if (!is_valid(outside) || !*name || strlen(name) >= sizeof(group_at(0)->name))
    return failure(EINVAL);
  if (config.backend == SMAP && outside & BH_EXECUTE)
    return failure(ENOTSUP);
  int number = 1;
  while (number < config.tables->group_count &&
         !(group_at(number)->is_retired && group_at(number)->outside == outside))
    number++;
  if (number == MOST_GROUPS)
    return failure(ENOSPC);
  config.tables->group_count += number == config.tables->group_count;
  struct group *group = group_at(number);
  strcpy(group->name, name);
  group->outside = outside, group->is_retired = false;
  return number;
}

int find_group(const char *name, int outside) {
  for (int number = 1; number < config.tables->group_count; number++)
    if (is_group(number) && !strcmp(group_at(number)->name, name))
      return number;
  return add_group(name, outside);
}

int group_of(const void *memory) {
  if (is_within(memory, config.tables, ARENA_SIZE)) {
    int number = ((char *)memory - region(0)) >> REGION_BITS;
    return is_within(memory, region(number), group_at(number)->mapped) ? number : 0;
  }
  for (int index = 0; index < config.tables->range_count; index++) {
    struct range *range = &config.tables->ranges[index];
    if (is_within(memory, range->start, range->size))
      return range->group;
  }
  return 0;
}

int enclose(int number, char *start, size_t size) {
  struct tables *tables = config.tables;
  struct group *group = group_at(number);
  int index = 0;
  while (index < tables->range_count && tables->ranges[index].size)
    index++;
  if (index == MOST_RANGES)
    return failure(ENOSPC);
  if (tag(group, start, size))
    return -1;
  tables->range_count += index == tables->range_count;
  tables->ranges[index] = (struct range){start, size, number, group->ranges};
  group->ranges = &tables->ranges[index];
  return 0;
}

static int protect(int number, int outside) {
  if (!is_group(number) || !is_valid(outside))
    return EINVAL;
  struct group *group = group_at(number);
  if (group->is_pinned)
    return EPERM;
  // A view stays in the other CPUs' TLBs.
  if (config.backend == SMAP && (outside & BH_EXECUTE || (group->is_viewed && !outside)))
    return ENOTSUP;
  if (config.backend == PKEYS)
    return protect_with_key(number, outside);
  group->outside = outside;
  retag(group);
  return 0;
}

#define INSIDE(call)                                                                               \
  ({                                                                                               \
    start(), enter();                                                                              \
    int result = (call), number = errno;                                                           \
    leave();                                                                                       \
    errno = number, result;                                                                        \
  })

int bh_group(const char *name, int outside) { return INSIDE(find_group(name, outside)); }

int bh_fresh_group(const char *name, int outside) { return INSIDE(add_group(name, outside)); }

int bh_enclose(int group, void *first, size_t size) { return INSIDE(enclose(group, first, size)); }

int bh_protect(int group, int outside) {
  int error = INSIDE(protect(group, outside));
  return error ? failure(error) : 0;
}

int bh_group_of(const void *memory) {
  return is_within(memory, config.tables, ARENA_SIZE) ? ((char *)memory - region(0)) >> REGION_BITS
                                                      : 0;
}

bool is_grouped(const void *memory) { return config.tables && INSIDE(group_of(memory)); }

void bh_retire(int number) {
  enter();
  struct group *group = group_at(number);
  for (; group->ranges; group->ranges = group->ranges->next)
    group->ranges->size = 0;
  group->is_retired = true;
  leave();
}

const void *bh_view(const void *memory) {
  start(), enter();
  int number = group_of(memory);
  bool is_readable = number && group_at(number)->outside & ACCESS;
  if (is_readable)
    group_at(number)->is_viewed = true;
  leave();
  if (!is_readable)
    return errno = EACCES, NULL;
  return (void *)((uintptr_t)memory | (config.backend == SMAP ? VIEW_BITS : 0));
}
