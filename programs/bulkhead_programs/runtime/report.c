// Says who was stopped: in words, and as a record of the audit log.

#include "runtime.h"

#include <backtrace.h>
#include <stdarg.h>

#define MOST_SEEN 4096
#define HASHED_FRAMES 4

static struct backtrace_state *symbols;
static void *own_base, *libc_base;

/// The walk of a stack, from the place of an access to the first function that has source lines.
struct walk {
  uintptr_t from, hash;
  int frames;
  const char *function, *file, *library;
  int line;
};

static void write_line(int descriptor, const char *line) {
  syscall(SYS_write, descriptor, line, strlen(line));
}

void bh_stop(const char *format, ...) {
  char text[PATH_MAX + 256], line[sizeof(text) + 16];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof(text), format, arguments);
  snprintf(line, sizeof(line), "bulkhead: %s.\n", text);
  write_line(2, line);
  _exit(2);
}

static void ignore(void *walk, const char *message, int number) {
  (void)walk, (void)message, (void)number;
}

static void *base_of(const void *address, Dl_info *found) {
  return dladdr(address, found) ? found->dli_fbase : NULL;
}

void prepare_reports(void) {
  Dl_info found;
  own_base = base_of(report, &found), libc_base = base_of(NEXT(sigaction), &found);
  symbols = backtrace_create_state(*config.program ? config.program : NULL, true, ignore, NULL);
}

static bool has_arrived(struct walk *walk, uintptr_t address) {
  return walk->frames || address == walk->from;
}

static int hash_frame(void *argument, uintptr_t address) {
  struct walk *walk = argument;
  if (has_arrived(walk, address))
    walk->hash = walk->hash * 0x9e3779b97f4a7c15 + address, walk->frames++;
  return walk->frames == HASHED_FRAMES;
}

/// An audit would otherwise log every byte of a loop.
static bool is_new(const void *from, uintptr_t subject) {
  static uintptr_t seen[MOST_SEEN];
  struct walk walk = {.from = (uintptr_t)from, .hash = subject ^ (uintptr_t)from << 16};
  backtrace_simple(symbols, 0, hash_frame, ignore, &walk);
  uintptr_t *slot = &seen[(walk.hash ^ walk.hash >> 32) % MOST_SEEN];
  return __atomic_exchange_n(slot, walk.hash, __ATOMIC_RELAXED) != walk.hash;
}

static int name_frame(void *argument, uintptr_t address, const char *file, int line,
                      const char *function) {
  struct walk *walk = argument;
  Dl_info found;
  if (!has_arrived(walk, address) || !base_of((void *)address, &found))
    return 0;
  walk->frames++;
  if (file && function && found.dli_fbase != own_base && found.dli_fbase != libc_base &&
      strncmp(file, "/usr/include/", 13)) {
    // This libbacktrace puts the compiler's folder even before a full path.
    walk->file = strstr(file, "//") ? strstr(file, "//") + 1 : file;
    walk->function = function, walk->line = line;
    return 1;
  }
  if (!walk->library)
    walk->library = found.dli_sname ?: basename(found.dli_fname);
  return 0;
}

/// Adds `"key":"text",` and leaves out what would need more than a backslash.
static char *add_text(char *at, const char *key, const char *text) {
  if (!text)
    return at;
  at += sprintf(at, "\"%s\":\"", key);
  for (const char *end = text + strnlen(text, 512); text < end; text++) {
    if (*text == '"' || *text == '\\')
      *at++ = '\\';
    *at++ = (uint8_t)*text < ' ' ? '?' : *text;
  }
  return stpcpy(at, "\",");
}

static void log_record(const char *kind, const char *group, const struct walk *walk,
                       bool is_denied) {
  static const char prefix[] = "bulkhead: ";
  char line[5 * 1024], *at = stpcpy(stpcpy(line, prefix), "{\"compartment\":\"program\",");
  at = add_text(add_text(at, "kind", kind), "object", group);
  at = add_text(add_text(at, "symbol", walk->function), "function", walk->library);
  at = add_text(at, "file", walk->file);
  sprintf(at, "\"line\":%d,\"denied\":%s}\n", walk->line, is_denied ? "true" : "false");
  // A daemon may close any descriptor, so none is kept. Once it has lost the right to the file,
  // the record goes with its errors, which `learn` reads as well.
  int log = syscall(SYS_open, config.log, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (log >= 0)
    write_line(log, line + strlen(prefix)), syscall(SYS_close, log);
  else if (*config.log || !is_denied)
    write_line(2, line);
}

/// An access with no group is to the runtime's own memory, which no mode allows.
void report(const char *kind, const char *group, const char *call, const void *from) {
  bool is_return = !strcmp(kind, "return"), is_denied = !config.is_audit || !(group || is_return);
  uintptr_t subject = *kind;
  for (const char *at = group; at && *at; at++)
    subject = 131 * subject + *at;
  if (!is_denied && !is_new(from, subject))
    return;
  struct walk walk = {.from = (uintptr_t)from, .library = call};
  if (is_return)
    backtrace_pcinfo(symbols, walk.from, name_frame, ignore, &walk);
  else
    backtrace_full(symbols, 0, name_frame, ignore, &walk);
  char what[128], who[1200], line[1400];
  if (is_return)
    strcpy(what, "a changed return address");
  else
    snprintf(what, sizeof(what), "a %s of %s%s", kind, group ? "the group " : "",
             group ?: "the shadow stack or Bulkhead's tables");
  if (walk.function)
    snprintf(who, sizeof(who), "%.256s at %.512s:%d%s%.256s", walk.function, walk.file, walk.line,
             walk.library ? ", through " : "", walk.library ?: "");
  else
    snprintf(who, sizeof(who), "%.256s, which has no source lines", walk.library ?: "code");
  snprintf(line, sizeof(line), "bulkhead: %s %s, in %s\n", is_denied ? "denied" : "let through",
           what, who);
  write_line(2, line);
  log_record(kind, group, &walk, is_denied);
}

/// For returns.S. In audit the return follows the stack.
void changed_return(const char *from) {
  int saved = errno;
  report("return", NULL, NULL, from - 1);
  if (!config.is_audit)
    end_by(SIGSEGV);
  errno = saved;
}
