// The guest's page tables, which are filled as it faults. Linux's own protection of each page holds
// as well, so an entry never has to be taken back, and no TLB is flushed.

#include "machine.h"

#define PRESENT 1
#define WRITABLE 2
#define USER 4
#define NO_EXECUTE (1ul << 63)
#define FRAME 0x000ffffffffff000
#define CHUNK (1ul << CHUNK_BITS)
/// Where the chunks start in the guest's physical memory. The IDT follows the tables.
#define FIRST_CHUNK (1ul << 32)
#define LOWEST 0x10000
#define HIGHEST (1ul << 47)

static void add_slot(int number, uint64_t physical, uint64_t address, uint64_t size) {
  struct kvm_userspace_memory_region slot = {number, 0, physical, size, address};
  CONTROL(the.vm, KVM_SET_USER_MEMORY_REGION, &slot);
}

static void add_chunk(int index) {
  uint64_t start = the.chunks[index] << CHUNK_BITS;
  // The last page below the hole is not a process's.
  add_slot(1 + index, FIRST_CHUNK + index * CHUNK, start,
           CHUNK - PAGE * (start + CHUNK == HIGHEST));
}

void add_slots(void) {
  add_slot(0, 0, (uintptr_t)the.tables, sizeof(the.tables) + sizeof(the.idt));
  for (int index = 0; index < the.chunk_count; index++)
    add_chunk(index);
}

static uint64_t physical(uint64_t address) {
  int index = 0;
  while (index < the.chunk_count && the.chunks[index] != address >> CHUNK_BITS)
    index++;
  if (index == MOST_CHUNKS)
    bh_stop("smap: the process has touched too much of its address space");
  if (index == the.chunk_count)
    the.chunks[the.chunk_count++] = address >> CHUNK_BITS, add_chunk(index);
  return FIRST_CHUNK + index * CHUNK + address % CHUNK;
}

static uint64_t *entry(uint64_t address) {
  uint64_t *table = the.tables[0];
  for (int shift = 39; shift > 12; shift -= 9) {
    uint64_t *upper = &table[address >> shift & 511];
    if (!*upper && ++the.table_count == TABLE_PAGES)
      bh_stop("smap: the process has touched too much memory");
    if (!*upper)
      *upper = (uint64_t)the.table_count * PAGE | PRESENT | WRITABLE | USER;
    table = the.tables[(*upper & FRAME) / PAGE];
  }
  return &table[address >> 12 & 511];
}

void map_tables(void) { *entry(IDT_ADDRESS) = sizeof(the.tables) | PRESENT | NO_EXECUTE; }

static bool overlaps(uint64_t start, uint64_t size, const void *other, uint64_t other_size) {
  return other && (is_within((void *)start, other, other_size) || (uintptr_t)other - start < size);
}

/// Under smap, no range is added once the guest runs.
bool is_closed(uint64_t start, uint64_t size, bool is_open) {
  if (overlaps(start, size, &the, sizeof(the)))
    return true;
  struct tables *tables = config.tables;
  bool is_grouped = overlaps(start, size, tables, ARENA_SIZE) ||
                    overlaps(start, size, config.shadow, 1ul << SHADOW_BITS);
  for (int index = 0; index < tables->range_count; index++)
    is_grouped |= overlaps(start, size, tables->ranges[index].start, tables->ranges[index].size);
  return is_grouped && !is_open;
}

static bool is_viewable(uint64_t address) {
  int group = group_of((void *)address);
  return group ? group_at(group)->is_viewed
               : is_within((void *)address, config.shadow, 1ul << SHADOW_BITS);
}

/// Maps the 2 MiB around an address. Returns whether the guest can now have that address.
bool map_data(uint64_t address) {
  bool is_view = address >= VIEW_BITS;
  uint64_t wanted = address & ~VIEW_BITS, first = wanted & -(512ul * PAGE);
  if (wanted < LOWEST || is_closed(wanted, 1, true) || (is_view && !is_viewable(wanted)))
    return false;
  uint64_t *entries = entry(first | (address & VIEW_BITS)), base = physical(first);
  for (uint64_t at = first; at < first + 512 * PAGE; at += PAGE, entries++) {
    if (*entries || at < LOWEST || at >= HIGHEST - PAGE || is_closed(at, 1, true) ||
        (is_view && !is_viewable(at)))
      continue;
    uint64_t rights = is_view ? 0 : is_closed(at, 1, false) ? WRITABLE | USER : WRITABLE;
    *entries = (base + at - first) | PRESENT | NO_EXECUTE | rights;
  }
  return *entry(address);
}

bool overlaps_code(uint64_t start, uint64_t size) {
  for (int index = 0; index < the.code_count; index++)
    if (overlaps(start, size, (void *)the.code[index].start,
                 the.code[index].end - the.code[index].start))
      return true;
  return false;
}

/// Takes a line of /proc/self/maps.
static void consider(char *line) {
  char *rest, *path = strchr(line, '/');
  uint64_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
  size_t length = strlen(config.folder);
  if (strncmp(rest, " r-xp", 5) || !path || strncmp(path, config.folder, length) ||
      path[length] != '/' || overlaps_code(start, end - start) || the.code_count == MOST_CODE)
    return;
  the.code[the.code_count].start = start, the.code[the.code_count++].end = end;
  for (; start < end; start += PAGE)
    *entry(start) = physical(start) | PRESENT;
}

/// Lets the guest run what is mapped from the folder of rewritten files. Returns whether that has
/// the address.
bool map_code(uint64_t address) {
  char text[2 * PATH_MAX];
  long maps = CALL(SYS_open, "/proc/self/maps", O_RDONLY | O_CLOEXEC), size = 0, more;
  while ((more = CALL(SYS_read, maps, text + size, sizeof(text) - size)) > 0) {
    char *line = text, *end;
    for (size += more; (end = memchr(line, '\n', text + size - line)); line = end + 1)
      *end = 0, consider(line);
    memmove(text, line, size -= line - text);
  }
  CALL(SYS_close, maps);
  return overlaps_code(address, 1);
}
