// Turns the signing instructions of a mapped file into traps. It takes code for what has unwinding
// data, less the data that this code refers to, as the rewriter's pac.py does for a stripped file.

#include "loader.h"

#define PT_LOAD 1
#define PT_GNU_EH_FRAME 0x6474e550
/// Version 1, and the encodings that linkers give the table of functions.
#define EH_FRAME_HEADER 0x3b031b01

/// Returns 0 for any other instruction.
static uint32_t trap_for(uint32_t word) {
  unsigned hint = word >> 5 & 127, key = hint >> 1 & 1, check = hint >> 2 & 1;
  if (word == 0xd65f0bff || word == 0xd65f0fff)
    return PAC_TRAP(PAC_RETURN + (word >> 10 & 1), 30, 31);
  if ((word & 0xfffff01f) != 0xd503201f)
    return 0;
  if (hint == 7)
    return PAC_TRAP(PAC_STRIP, 30, 30);
  if ((hint & ~6) == 8)
    return PAC_TRAP(PAC_CHECK * check + key, 17, 16);
  return (hint & ~7) == 24 ? PAC_TRAP(PAC_CHECK * check + key, 30, hint & 1 ? 31 : 30) : 0;
}

static long field(uint32_t word, int low, int bits) {
  return (int32_t)(word << (32 - low - bits)) >> (32 - bits);
}

static bool ends_run(uint32_t word) { return word >> 26 == 5 || (word & 0xffbf0000) == 0xd61f0000; }

/// Returns null unless it is a direct branch or call.
static const uint32_t *branch_target(const uint32_t *at) {
  if ((*at & 0x7c000000) == 0x14000000)
    return at + field(*at, 0, 26);
  if (*at >> 24 == 0x54 || (*at & 0x7e000000) == 0x34000000)
    return at + field(*at, 5, 19);
  return (*at & 0x7e000000) == 0x36000000 ? at + field(*at, 5, 14) : NULL;
}

static bool is_literal(const uint32_t *word, const uint32_t *start, const uint32_t *end) {
  for (const uint32_t *at = start; at < end; at++) {
    const uint32_t *target = at + field(*at, 5, 19);
    int words = *at >> 30 == 1 ? 2 : *at >> 30 == 2 && *at >> 26 & 1 ? 4 : 1;
    if ((*at & 0x3b000000) == 0x18000000 && target <= word && word < target + words)
      return true;
  }
  return false;
}

/// An `adr` that no jump follows leads to a table, if nothing runs into that. The table goes on up
/// to the next target of a branch.
static bool is_data(const uint32_t *word, const uint32_t *start, const uint32_t *end) {
  const uint32_t *table = NULL, *entered = start;
  for (const uint32_t *at = start; at < end; at++) {
    const uint32_t *target = at + field(*at, 5, 19), *branch = branch_target(at),
                   *before = target - 1;
    if (branch && branch <= word && branch > entered)
      entered = branch;
    bool leads =
        (*at & 0x9f000000) == 0x10000000 && start < target && table < target && target <= word;
    for (int step = 1; leads && step < 5 && at + step < end; step++)
      leads = (at[step] & 0xfffffc1f) != 0xd61f0000;
    while (leads && before > start &&
           (!*before || *before == 0xd503201f || is_literal(before, start, end)))
      before--;
    if (leads && ends_run(*before))
      table = target;
  }
  return table > entered || is_literal(word, start, end);
}

void make_executable(void *start, size_t size) {
  uintptr_t first = (uintptr_t)start & -page_size, end = (uintptr_t)start + size;
  // No core has a line of less than 16 bytes.
  for (uintptr_t at = first; at < end; at += 16)
    asm volatile("dc cvau, %0" ::"r"(at) : "memory");
  asm volatile("dsb ish");
  for (uintptr_t at = first; at < end; at += 16)
    asm volatile("ic ivau, %0" ::"r"(at) : "memory");
  asm volatile("dsb ish; isb");
  if (CALL(MPROTECT, first, end - first, READABLE | EXECUTABLE))
    stop("mprotect", "patched code may not run");
}

/// Returns how many instructions there are, and changes them only if it is told to.
static size_t patch_code(const int32_t *index, uintptr_t low, uintptr_t high,
                         const uintptr_t *running, bool changes, uint32_t *stubs) {
  size_t count = 0;
  for (const int32_t *row = index + 3; row < index + 3 + 2 * index[2]; row += 2) {
    uint32_t *start = (uint32_t *)((char *)index + row[0]);
    const int32_t *description = (int32_t *)((char *)index + row[1]);
    uint32_t *end = start + description[3] / 4;
    // Any other encoding than 32 bits from here would put the length elsewhere.
    bool is_left = (char *)&description[2] + description[2] != (char *)start ||
                   (uintptr_t)start < low || (uintptr_t)end > high;
    for (const uintptr_t *each = running; *each; each++)
      is_left |= (uintptr_t)start < *each && *each <= (uintptr_t)end;
    for (uint32_t *at = start; !is_left && at < end; at++) {
      uint32_t trap = trap_for(*at);
      if (trap && changes && !is_data(at, start, end))
        *at = add_stub(stubs, at, trap);
      count += !!trap;
    }
  }
  return count;
}

void patch_file(const struct file *file, const uintptr_t *running) {
  struct image image = open_image(file);
  if (!image.header)
    stop(*file->name ? file->name : "/proc/self/exe", "cannot be read, and so not be patched");
  const struct segment *first = (void *)((char *)image.header + image.header->segments);
  const struct segment *end = first + image.header->segment_count;
  const int32_t *index = NULL;
  for (const struct segment *each = first; each < end; each++)
    if (each->type == PT_GNU_EH_FRAME)
      index = (int32_t *)(file->bias + each->address);
  for (const struct segment *each = first; index && *index == EH_FRAME_HEADER && each < end;
       each++) {
    uintptr_t low = file->bias + each->address, high = low + each->size;
    size_t count = each->type == PT_LOAD && each->flags & 1
                       ? patch_code(index, low, high, running, false, NULL)
                       : 0;
    if (!count)
      continue;
    uint32_t *stubs = open_stubs(low, high, count);
    if (CALL(MPROTECT, low & -page_size, high - (low & -page_size), READABLE | WRITABLE))
      stop(file->name, "cannot be made writable, and so not be patched");
    patch_code(index, low, high, running, true, stubs);
    close_stubs(stubs);
    make_executable((void *)low, high - low);
  }
  CALL(MUNMAP, image.header, image.size);
}
