// The process runs in ring 0 of a KVM guest, with SMAP on. Groups are the only user pages there, so
// `stac` opens them and `clac` closes them. The guest has the process's own addresses.
//
// The code in this folder is the host's side. It shares each thread's TLS with the guest, so it
// makes its own system calls and leaves errno alone.

#pragma once

#include "../runtime.h"

#include <linux/kvm.h>

#define MOST_CPUS 255
#define MOST_CODE 1024
/// Each memory slot is this much of the process, at a multiple of it.
#define CHUNK_BITS 27
#define MOST_CHUNKS 4096
#define TABLE_PAGES 65536
#define CPU_SIZE (512 * 1024)

/// A guest's signal handler that is running, within the host's.
struct delivery {
  uint64_t frame;
  const stack_t *stack;
  struct delivery *outer;
};

/// Each thread's. Its stack on the host's side is the rest of this, and so leads to it.
struct cpu {
  union {
    struct kvm_run run;
    char run_pages[3 * PAGE];
  };
  /// Its number for KVM is its place. With no descriptor it has not been made.
  int descriptor, is_taken;
  uint64_t thread_pointer;
  stack_t other_stack;
  struct delivery *delivery;
  /// Counts the handlers that have run, each of which spoils what KVM last said of a fault.
  unsigned handled;
  /// For the next SIGSEGV.
  uint64_t error_code;
} __attribute__((aligned(CPU_SIZE)));

struct action {
  uint64_t handler, flags, restorer, mask;
};

/// The guest has no address for any of this.
struct machine {
  struct cpu cpus[MOST_CPUS];
  /// The guest's physical memory starts with these. The first is its root.
  uint64_t tables[TABLE_PAGES][512] __attribute__((aligned(PAGE)));
  /// Not even the host can read this IDT, so each exception ends KVM_RUN.
  char idt[PAGE];
  int kvm, vm, lock, table_count, chunk_count, code_count;
  uint64_t chunks[MOST_CHUNKS];
  /// The mappings that the guest may run.
  struct {
    uint64_t start, end;
  } code[MOST_CODE];
  /// The functions of the vDSO, which has not been searched, and their system calls.
  struct {
    uint64_t address, number;
  } shortcuts[5];
  struct action actions[NSIG];
  struct kvm_cpuid2 cpuid;
  struct kvm_cpuid_entry2 leaves[256];
};

#define the (*config.machine)
#define REGS(cpu) ((cpu)->run.s.regs.regs)
#define IDT_ADDRESS 0xffffffffffff0000
#define CALL(...) CALL_(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define CALL_(number, a, b, c, d, e, f, ...)                                                       \
  host_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define CONTROL(descriptor, request, argument)                                                     \
  must(#request, CALL(SYS_ioctl, descriptor, request, argument))

// switches.S
long host_call(long number, long a, long b, long c, long d, long e, long f);
/// Has the caller go on in the guest, and the thread serve it.
void become_guest(struct kvm_regs *regs, void *stack);
__attribute__((noreturn)) void serve_afresh(void *stack);
long start_thread(long flags, void *stack, long parent_id, long child_id, long thread_pointer);
__attribute__((noreturn)) void end_thread(int *is_taken, long status);
extern const char system_call_taken[], system_call_entry[], end_of_handler[];

// machine.c
long must(const char *what, long result);
struct cpu *this_cpu(void);
/// Blocks all signals, and returns the earlier mask.
uint64_t lock_machine(void);
void unlock_machine(uint64_t mask);
bool is_own_descriptor(uint64_t descriptor);
long clone_guest(struct cpu *cpu, uint64_t flags, uint64_t stack, long parent_id, long child_id,
                 uint64_t thread_pointer);
/// Runs the guest until the innermost handler returns.
void serve(struct cpu *cpu);

// memory.c, with the lock
void add_slots(void);
void map_tables(void);
bool map_data(uint64_t address);
bool map_code(uint64_t address);
bool overlaps_code(uint64_t start, uint64_t size);
// Without it.
bool is_closed(uint64_t start, uint64_t size, bool is_open);

// calls.c
long system_call(struct cpu *cpu, long number, const uint64_t given[6]);

// handlers.c
void take_over_handlers(void);
long set_action(long number, const struct action *wanted, struct action *earlier);
long set_other_stack(struct cpu *cpu, const stack_t *wanted, stack_t *earlier);
void forget_exception(struct cpu *cpu);
void send_fault(int number, int code, uint64_t address);
/// Returns whether it was the innermost handler that has ended.
bool end_handler(struct cpu *cpu);
bool has_left_handler(struct cpu *cpu);
