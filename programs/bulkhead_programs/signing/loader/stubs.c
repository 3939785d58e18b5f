// With the service core, an instruction becomes a branch to a stub of its own, which asks through a
// mailbox. If that fails, or none is free, the stub takes the trap after all.

#include "loader.h"

#define REACH (128ul << 20)
#define BRANCH 0x14000000
#define CALL_TO 0x94000000
#define STUB_WORDS 11
/// The places in a stub of what differs between them.
enum { OPERATION = 2, ASKING = 3, BACK = 7, TRAP = 9, BACK_FROM_TRAP = 10 };

/// In routines.S. The second starts each block of stubs, and ends with the mailboxes' address.
extern const uint32_t stub[STUB_WORDS], ask[], ask_end[];

static uintptr_t mailboxes;
static uint32_t *next;

void join_service(void) {
  long device = CALL(OPENAT, HERE, "/dev/" PAC_DEVICE, 2 | CLOSE_ON_EXEC);
  long cpu = CALL(IOCTL, device, PAC_GET_CPU),
       mapped = CALL(MMAP, 0, page_size, READABLE | WRITABLE, SHARED, device);
  if (cpu < 0 || mapped < 0)
    stop("/dev/" PAC_DEVICE, "there is no service core. Load bulkhead_pac with service_cpu=N");
  CALL(CLOSE, device);
  mailboxes = mapped;
  // A thread on that CPU would wait for an answer until it is preempted.
  static uint64_t allowed[64];
  long size = CALL(GET_AFFINITY, 0, sizeof(allowed), allowed);
  allowed[cpu / 64 % 64] &= ~(1ul << cpu % 64);
  if (CALL(SET_AFFINITY, 0, size, allowed))
    stop("--signer core", "the program may run only on the service core");
}

uint32_t *open_stubs(uintptr_t start, uintptr_t end, size_t count) {
  size_t size = 4 * (ask_end - ask + STUB_WORDS * count) + page_size - 1 & -page_size;
  for (uintptr_t at = (start & -page_size) - size; mailboxes && at < start && end - at < REACH;
       at -= 16 * page_size)
    if (CALL(MMAP, at, size, READABLE | WRITABLE, PRIVATE | ANONYMOUS | NO_REPLACE, -1) ==
        (long)at) {
      next = (uint32_t *)at;
      for (const uint32_t *word = ask; word < ask_end; word++)
        *next++ = *word;
      ((uintptr_t *)next)[-1] = mailboxes;
      return (uint32_t *)at;
    }
  return NULL;
}

static uint32_t distance(const uint32_t *from, const uint32_t *to) {
  return (to - from) & 0x3ffffff;
}

uint32_t add_stub(uint32_t *stubs, uint32_t *site, uint32_t trap) {
  if (!stubs || PAC_MODIFIER(trap) != 31 || PAC_OPERATION(trap) >= PAC_RETURN)
    return trap;
  uint32_t *made = next;
  for (int index = 0; index < STUB_WORDS; index++)
    *next++ = stub[index];
  made[OPERATION] |= (PAC_ASKED + PAC_OPERATION(trap)) << 5;
  made[ASKING] = CALL_TO | distance(made + ASKING, stubs);
  made[BACK] = BRANCH | distance(made + BACK, site + 1);
  made[TRAP] = trap;
  made[BACK_FROM_TRAP] = BRANCH | distance(made + BACK_FROM_TRAP, site + 1);
  return BRANCH | distance(site, made);
}

void close_stubs(uint32_t *stubs) {
  if (stubs)
    make_executable(stubs, 4 * (next - stubs));
}

const uint32_t *site_of(const uint32_t *trap) {
  bool is_in_stub = mailboxes && trap[-1] == stub[TRAP - 1] && trap[-TRAP] == stub[0];
  return is_in_stub ? trap + ((int32_t)(trap[1] << 6) >> 6) : trap;
}
