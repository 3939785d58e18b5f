// Under `bulkhead run`: sees that the process runs the rewritten copies, and that nothing else can
// write its rights or read past them.

#include "runtime.h"

#include <elf.h>
#include <link.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

/// The loader lists the program first.
static int find_build_id(struct dl_phdr_info *file, size_t size, void *text) {
  (void)size;
  for (const Elf64_Phdr *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
       part++) {
    const uint8_t *at = (uint8_t *)file->dlpi_addr + part->p_vaddr, *end = at + part->p_memsz;
    while (part->p_type == PT_NOTE && part->p_align == 4 && at < end) {
      const Elf64_Nhdr *note = (Elf64_Nhdr *)at;
      at += sizeof(*note) + (note->n_namesz + 3 & ~3);
      for (size_t n = 0; note->n_type == NT_GNU_BUILD_ID && n < note->n_descsz && n < 64; n++)
        sprintf((char *)text + 2 * n, "%02x", at[n]);
      at += note->n_descsz + 3 & ~3;
    }
  }
  return 1;
}

/// Under smap the loader has to be a copy as well, and so is started by name.
void run_the_copy(char **arguments) {
  char id[129] = "", loader[PATH_MAX + 16], running[PATH_MAX] = "", *copy = config.program;
  bool is_smap = config.backend == SMAP;
  dl_iterate_phdr(find_build_id, id);
  snprintf(copy, PATH_MAX, "%s/programs/%s", config.folder, *id ? id : "none");
  snprintf(loader, sizeof(loader), "%s/lib/loader", config.folder);
  if (access(copy, X_OK)) {
    if (is_smap)
      bh_stop("%s has not been rewritten. Give it to `bulkhead run --also`", arguments[0]);
    *copy = 0;
    return;
  }
  if (readlink("/proc/self/exe", running, PATH_MAX - 1) < 0)
    bh_stop("/proc/self/exe: %m");
  if (!strcmp(running, is_smap ? loader : copy))
    return;
  if (is_smap) {
    size_t count = 0;
    while (arguments[count])
      count++;
    char *words[count + 6], libraries[PATH_MAX + 16];
    snprintf(libraries, sizeof(libraries), "%s/lib", config.folder);
    char *first[] = {loader, "--library-path", libraries, "--argv0", arguments[0], copy};
    memcpy(mempcpy(words, first, sizeof(first)), arguments + 1, count * sizeof(*words));
    execv(loader, words);
  } else {
    execv(copy, arguments);
  }
  bh_stop("%s: %m", copy);
}

/// The rewriter's profile `pku`.
static bool can_write_pkru(const uint8_t *at) {
  return (at[1] == 0x01 && at[2] == 0xef) ||
         (at[1] == 0xae && at[2] < 0xc0 && (at[2] & 0x38) == 0x28);
}

static void disable(uint8_t *at) {
  uintptr_t page = (uintptr_t)at & -PAGE;
  if (syscall(SYS_mprotect, page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC))
    bh_stop("cannot disable the instruction at %p: %m", at);
  *at = HLT;
  syscall(SYS_mprotect, page, PAGE, PROT_READ | PROT_EXEC);
}

static int search_file(struct dl_phdr_info *file, size_t size, void *ours) {
  (void)size;
  if (file->dlpi_addr == (uintptr_t)ours)
    return 0;
  for (const Elf64_Phdr *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
       part++) {
    uint8_t *at = (uint8_t *)file->dlpi_addr + part->p_vaddr, *end = at + part->p_memsz - 2;
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X))
      continue;
    for (; at < end && (at = memchr(at, 0x0f, end - at)); at++) {
      Dl_info found;
      if (!can_write_pkru(at))
        continue;
      // The loader restores registers only when it binds lazily, which `run` turns off.
      bool is_pkey_set = dladdr(at, &found) && found.dli_saddr == NEXT(pkey_set);
      if (file->dlpi_addr != getauxval(AT_BASE) && !is_pkey_set)
        bh_stop("%s has bytes that write the rights. Give it to `bulkhead run --also`",
                *file->dlpi_name ? file->dlpi_name : program_invocation_name);
      disable(at);
    }
  }
  return 0;
}

void search_code(void) {
  Dl_info ours;
  dladdr(search_code, &ours);
  if (!*(getenv("LD_BIND_NOW") ?: ""))
    bh_stop("LD_BIND_NOW is no longer set, though the rest of `bulkhead run`'s environment is");
  dl_iterate_phdr(search_file, ours.dli_fbase);
}

/// These two calls pay no heed to keys. Their numbers differ for x32 and i386.
void filter_system_calls(void) {
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define REFUSE(number)                                                                             \
  BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM)
  struct sock_filter filter[] = {
      LOAD(arch),
      BPF_JUMP(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 6, 0),
      LOAD(nr),
      REFUSE(347),
      REFUSE(348),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
      LOAD(nr),
      REFUSE(SYS_process_vm_readv),
      REFUSE(SYS_process_vm_writev),
      REFUSE(__X32_SYSCALL_BIT + 539),
      REFUSE(__X32_SYSCALL_BIT + 540),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};
  int flags = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
  // Only root can have a filter and still start a set-user-ID program.
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) &&
      (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
       syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program)))
    bh_stop("cannot install a seccomp filter: %m");
}
