// Names the function whose check has failed. The module leaves that trap to Linux, which sends
// SIGILL.

#include "loader.h"

#define SIGILL 4
#define TKILL 130
#define GETTID 178
/// SA_SIGINFO and SA_ONSTACK.
#define FLAGS 0x08000004
#define APPEND 0x401
#define SHT_SYMTAB 2
#define SHT_DYNSYM 11
#define STT_FUNC 2

struct section {
  uint32_t name, type;
  uint64_t flags, address, offset, size;
  uint32_t link, info;
  uint64_t align, entry_size;
};

struct symbol {
  uint32_t name;
  uint8_t info, other;
  uint16_t section;
  uint64_t value, size;
};

struct context {
  char before[184];
  uint64_t registers[31], sp, pc;
};

/// It also serves JSON, so what that would have to escape becomes `?`.
static char *add(char *at, const char *text, bool is_name) {
  for (int left = 512; *text && left--; text++)
    *at++ = is_name && ((uint8_t)*text < ' ' || *text == '"' || *text == '\\') ? '?' : *text;
  return at;
}

static char *add_function(char *at, const struct file *file, uint64_t address) {
  struct image image = open_image(file);
  const char *base = (char *)image.header;
  const struct section *sections = base ? (void *)(base + image.header->sections) : NULL;
  char *start = at;
  for (int index = 0; sections && index < image.header->section_count && at == start; index++) {
    const struct section *table = &sections[index];
    const struct symbol *each = (void *)(base + table->offset);
    for (size_t left = table->type == SHT_SYMTAB || table->type == SHT_DYNSYM
                           ? table->size / sizeof(*each)
                           : 0;
         left-- && at == start; each++)
      if ((each->info & 15) == STT_FUNC && address - each->value < each->size)
        at = add(at, base + sections[table->link].offset + each->name, true);
  }
  CALL(MUNMAP, base, image.size);
  return at;
}

static void report(uintptr_t site) {
  const struct file *home = NULL;
  for (const struct file *file = first_file; file; file = file->next)
    if (file->bias <= site && (!home || file->bias > home->bias))
      home = file;
  char function[520], place[560], line[1400], *at;
  *add_function(function, home, site - home->bias) = 0;
  at = add(add(place, *home->name ? home->name : "the program", true), "+0x", false);
  for (int shift = 60; shift >= 0; shift -= 4)
    if (site - home->bias >> shift)
      *at++ = "0123456789abcdef"[site - home->bias >> shift & 15];
  *at = 0;
  at = add(line, is_audit ? "bulkhead: let through" : "bulkhead: denied", false);
  at = add(add(at, " a changed return address, in ", false),
           *function ? function : "a function with no symbol", false);
  at = add(add(add(at, " at ", false), place, false), "\n", false);
  CALL(WRITE, 2, line, at - line);

  long log = log_path ? CALL(OPENAT, HERE, log_path, APPEND | CLOSE_ON_EXEC) : -1;
  at = add(add(line, log < 0 ? "bulkhead: " : "", false),
           "{\"compartment\":\"program\",\"kind\":\"return\",\"symbol\":\"", false);
  at = add(add(at, *function ? function : place, false), "\",\"line\":0,\"denied\":", false);
  at = add(at, is_audit ? "false}\n" : "true}\n", false);
  if (log >= 0 || is_audit)
    CALL(WRITE, log < 0 ? 2 : log, line, at - line);
  CALL(CLOSE, log);
}

static void on_illegal(int number, const int *info, struct context *context) {
  const uint32_t *trap = (uint32_t *)context->pc;
  bool is_ours = info[2] > 0 && (*trap & PAC_MARK_BITS) == PAC_MARK && PAC_POINTER(*trap) != 31;
  if (is_ours)
    report((uintptr_t)site_of(trap));
  if (is_ours && is_audit) {
    uint64_t bare = context->registers[PAC_POINTER(*trap)] &= ~PAC_CODE;
    context->pc = PAC_OPERATION(*trap) >= PAC_RETURN ? bare : context->pc + 4;
    return;
  }
  static const uint64_t by_default[4];
  CALL(SIGACTION, number, by_default, 0, 8);
  CALL(TKILL, CALL(GETTID), number);
}

void catch_failures(void) {
  uint64_t action[4] = {(uintptr_t)on_illegal, FLAGS};
  CALL(SIGACTION, SIGILL, action, 0, 8);
}
