// Makes the guest and its CPUs, one for each thread, and again after a fork.

#include "machine.h"

#include <asm/prctl.h>
#include <linux/sched.h>
#include <sys/single_threaded.h>

#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
/// PE, MP, ET, NE, WP and PG.
#define CR0 0x80010033
/// PAE, OSFXSR, OSXMMEXCPT, OSXSAVE, SMEP and SMAP.
#define CR4 (0x620 | 1 << 18 | 1 << 20 | 1 << 21)
/// SCE, LME, LMA and NXE.
#define EFER 0xd01
/// Up to AVX-512.
#define STATES 0xe7
#define MOST_STACK (1ul << 30)

long must(const char *what, long result) {
  if (result < 0)
    bh_stop("smap: %s: %s", what, strerror(-result));
  return result;
}

struct cpu *this_cpu(void) {
  return (struct cpu *)((uintptr_t)__builtin_frame_address(0) & -CPU_SIZE);
}

uint64_t lock_machine(void) {
  uint64_t all = -1, mask;
  CALL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof(all));
  while (__atomic_exchange_n(&the.lock, 1, __ATOMIC_ACQUIRE))
    CALL(SYS_sched_yield);
  return mask;
}

void unlock_machine(uint64_t mask) {
  __atomic_store_n(&the.lock, 0, __ATOMIC_RELEASE);
  CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

/// Programs expect the low numbers for themselves.
static int moved_up(int descriptor) {
  long moved = CALL(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, 512);
  return moved < 0 ? descriptor : (CALL(SYS_close, descriptor), moved);
}

bool is_own_descriptor(uint64_t descriptor) {
  for (struct cpu *cpu = the.cpus; cpu < the.cpus + MOST_CPUS; cpu++)
    if (cpu->descriptor && cpu->descriptor == (int)descriptor)
      return true;
  return (int)descriptor == the.kvm || (int)descriptor == the.vm;
}

static void make_vm(void) {
  the.vm = moved_up(CONTROL(the.kvm, KVM_CREATE_VM, 0));
  add_slots();
}

static void make_cpu(struct cpu *cpu) {
  long made = CALL(SYS_ioctl, the.vm, KVM_CREATE_VCPU, cpu - the.cpus);
  cpu->descriptor = moved_up(must("KVM_CREATE_VCPU", made));
  must("mmap",
       CALL(SYS_mmap, cpu, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, cpu->descriptor));
  CALL(SYS_mprotect, (char *)cpu + 4 * PAGE, PAGE, PROT_NONE);
  CONTROL(cpu->descriptor, KVM_SET_CPUID2, &the.cpuid);
  struct {
    struct kvm_msrs head;
    struct kvm_msr_entry rows[2];
  } msrs = {{.nmsrs = 2},
            {{.index = MSR_STAR, .data = 8ul << 32},
             {.index = MSR_LSTAR, .data = (uintptr_t)system_call_entry}}};
  CONTROL(cpu->descriptor, KVM_SET_MSRS, &msrs);
  cpu->run.kvm_valid_regs = KVM_SYNC_X86_REGS;
}

/// With an empty GDT, no segment can be loaded, and `iretq` faults.
static void set_up_cpu(struct cpu *cpu) {
  if (!cpu->descriptor)
    make_cpu(cpu);
  struct kvm_sregs state;
  struct kvm_segment
      code = {.limit = -1, .selector = 8, .type = 11, .present = 1, .s = 1, .l = 1, .g = 1},
      data = {.limit = -1, .selector = 16, .type = 3, .present = 1, .s = 1, .db = 1, .g = 1};
  CONTROL(cpu->descriptor, KVM_GET_SREGS, &state);
  state.cs = code, state.ds = state.es = state.ss = state.fs = state.gs = data;
  state.fs.base = cpu->thread_pointer, state.tr.type = 11;
  state.gdt = (struct kvm_dtable){0}, state.idt = (struct kvm_dtable){IDT_ADDRESS, PAGE - 1, {0}};
  state.cr0 = CR0, state.cr3 = 0, state.cr4 = CR4, state.efer = EFER;
  CONTROL(cpu->descriptor, KVM_SET_SREGS, &state);
  // The C library has chosen its routines by the host's value.
  uint32_t enabled, unused;
  asm("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
  struct kvm_xcrs states = {.nr_xcrs = 1, .xcrs = {{.value = enabled & STATES}}};
  CONTROL(cpu->descriptor, KVM_SET_XCRS, &states);
}

static long fork_guest(struct cpu *cpu, uint64_t flags, long parent_id, long child_id,
                       const struct kvm_xsave *vectors) {
  // The page that has them is shared with the parent.
  struct kvm_regs regs = REGS(cpu);
  long child = CALL(SYS_clone, flags, 0, parent_id, child_id);
  if (child)
    return child;
  for (struct cpu *other = the.cpus; other < the.cpus + MOST_CPUS; other++)
    if (other->descriptor) {
      CALL(SYS_close, other->descriptor);
      CALL(SYS_munmap, other, PAGE);
      other->descriptor = 0, other->is_taken = other == cpu;
    }
  CALL(SYS_close, the.vm);
  make_vm();
  set_up_cpu(cpu);
  REGS(cpu) = regs;
  CONTROL(cpu->descriptor, KVM_SET_XSAVE, vectors);
  return 0;
}

long clone_guest(struct cpu *cpu, uint64_t flags, uint64_t stack, long parent_id, long child_id,
                 uint64_t thread_pointer) {
  struct kvm_xsave vectors;
  uint64_t mask = lock_machine();
  CONTROL(cpu->descriptor, KVM_GET_XSAVE, &vectors);
  if (!(flags & CLONE_VM)) {
    long child = flags & (CLONE_SETTLS | CLONE_FILES)
                     ? -EINVAL
                     : fork_guest(cpu, flags, parent_id, child_id, &vectors);
    if (!child && stack)
      REGS(cpu).rsp = stack;
    return unlock_machine(mask), child;
  }
  struct cpu *made = the.cpus;
  while (made < the.cpus + MOST_CPUS && made->is_taken)
    made++;
  if (made == the.cpus + MOST_CPUS)
    return unlock_machine(mask), -EAGAIN;
  made->is_taken = true, made->delivery = NULL, made->other_stack.ss_size = 0;
  made->thread_pointer = flags & CLONE_SETTLS ? thread_pointer : cpu->thread_pointer;
  set_up_cpu(made);
  CONTROL(made->descriptor, KVM_SET_XSAVE, &vectors);
  REGS(made) = REGS(cpu);
  REGS(made).rax = 0, REGS(made).rsp = stack ?: REGS(cpu).rsp;
  if (flags & CLONE_THREAD)
    REGS(made).rflags &= ~FLAG_AC;
  unlock_machine(mask);
  long child = start_thread(flags, made + 1, parent_id, child_id, thread_pointer);
  if (child < 0 || flags & CLONE_VFORK)
    made->is_taken = false;
  return child;
}

/// Linux grows a stack for its own thread, but not for a guest.
static void grow_stack(void) {
  pthread_attr_t attributes;
  char *lowest;
  size_t size;
  if (pthread_getattr_np(pthread_self(), &attributes) ||
      pthread_attr_getstack(&attributes, (void **)&lowest, &size))
    bh_stop("smap: cannot find the stack");
  pthread_attr_destroy(&attributes);
  *(volatile char *)(lowest + (size > MOST_STACK ? size - MOST_STACK : 0) + PAGE);
}

static void find_shortcuts(void) {
  static const char *const names[] = {"__vdso_clock_gettime", "__vdso_gettimeofday", "__vdso_time",
                                      "__vdso_clock_getres", "__vdso_getcpu"};
  static const int numbers[] = {SYS_clock_gettime, SYS_gettimeofday, SYS_time, SYS_clock_getres,
                                SYS_getcpu};
  void *vdso = dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD);
  for (size_t index = 0; vdso && index < sizeof(names) / sizeof(*names); index++) {
    the.shortcuts[index].address = (uintptr_t)dlsym(vdso, names[index]);
    the.shortcuts[index].number = numbers[index];
  }
}

void enter_guest(void) {
  if (!__libc_single_threaded)
    bh_stop("smap has to start before any thread does. Call bh_init first");
  int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
  if (kvm < 0)
    bh_stop("smap needs /dev/kvm: %m");
  grow_stack();
  config.machine = reserve(sizeof(the), PROT_READ | PROT_WRITE);
  must("mprotect", CALL(SYS_mprotect, the.idt, PAGE, PROT_NONE));
  the.kvm = moved_up(kvm);
  the.cpuid.nent = sizeof(the.leaves) / sizeof(*the.leaves);
  CONTROL(the.kvm, KVM_GET_SUPPORTED_CPUID, &the.cpuid);
  find_shortcuts();
  uint64_t mask = lock_machine();
  make_vm();
  map_tables();
  // A daemon may lose /proc.
  map_code(0);
  struct cpu *cpu = the.cpus;
  cpu->is_taken = true;
  CALL(SYS_arch_prctl, ARCH_GET_FS, &cpu->thread_pointer);
  set_up_cpu(cpu);
  take_over_handlers();
  CALL(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, &cpu->other_stack);
  the.lock = 0;
  REGS(cpu) = (struct kvm_regs){.rflags = 2};
  become_guest(&REGS(cpu), cpu + 1);
  CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}
