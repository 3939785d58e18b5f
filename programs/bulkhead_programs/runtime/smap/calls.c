// The guest's system calls. Linux makes them with the process's own rights, which cover every
// group, so pointers into closed ones are spoilt first.

#include "machine.h"

#include <asm/prctl.h>
#include <linux/close_range.h>
#include <linux/sched.h>
#include <sys/socket.h>
#include <sys/uio.h>

/// No process has this address. Linux refuses it if the argument is a pointer, and ignores it if
/// the call has no such argument. So we need to know neither.
#define SPOILT 0x8000000000000000

static bool are_parts_open(const struct iovec *parts, size_t count, bool is_open) {
  if (count > UIO_MAXIOV || !parts || (uintptr_t)parts == SPOILT)
    return true;
  if (is_closed((uintptr_t)parts, count * sizeof(*parts), is_open))
    return false;
  while (count--)
    if (is_closed((uintptr_t)parts[count].iov_base, parts[count].iov_len, is_open))
      return false;
  return true;
}

static bool are_messages_open(const struct mmsghdr *messages, size_t count, bool is_open) {
  if (!messages || (uintptr_t)messages == SPOILT)
    return true;
  for (size_t index = 0; index < count && index < UIO_MAXIOV; index++) {
    const struct msghdr *message = &messages[index].msg_hdr;
    if (is_closed((uintptr_t)message->msg_name, message->msg_namelen, is_open) ||
        is_closed((uintptr_t)message->msg_control, message->msg_controllen, is_open) ||
        !are_parts_open(message->msg_iov, message->msg_iovlen, is_open))
      return false;
  }
  return true;
}

static long close_others(unsigned first, unsigned last, long flags) {
  unsigned own = last;
  bool has_own = false;
  for (int index = -2; index < MOST_CPUS; index++) {
    unsigned each = index == -2 ? the.kvm : index == -1 ? the.vm : the.cpus[index].descriptor;
    if (each && first <= each && each <= own)
      own = each, has_own = true;
  }
  if (!has_own)
    return CALL(SYS_close_range, first, last, flags);
  if (own > first)
    CALL(SYS_close_range, first, own - 1, flags);
  return own < last ? close_others(own + 1, last, flags) : 0;
}

/// Code stays as it was searched, and a closed group where it is.
static bool is_fixed(uint64_t start, uint64_t size, bool is_open) {
  return overlaps_code(start, size) || is_closed(start, size, is_open);
}

long system_call(struct cpu *cpu, long number, const uint64_t given[6]) {
  bool is_open = REGS(cpu).rflags & FLAG_AC, is_allowed = true;
  uint64_t a[6];
  for (int index = 0; index < 6; index++)
    a[index] = is_closed(given[index], 1, is_open) ? SPOILT : given[index];
  switch (number) {
  case SYS_rt_sigaction:
    return (a[1] | a[2]) & SPOILT ? -EFAULT : set_action(a[0], (void *)a[1], (void *)a[2]);
  case SYS_sigaltstack:
    return (a[0] | a[1]) & SPOILT ? -EFAULT : set_other_stack(cpu, (void *)a[0], (void *)a[1]);
  case SYS_clone:
    return clone_guest(cpu, a[0], a[1], a[2], a[3], a[4]);
  case SYS_fork:
    return clone_guest(cpu, SIGCHLD, 0, 0, 0, 0);
  case SYS_vfork:
    return clone_guest(cpu, CLONE_VM | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
  case SYS_exit:
    CALL(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){-1}, NULL, sizeof(uint64_t));
    end_thread(&cpu->is_taken, a[0]);
  // The C library falls back from the first. The others take pointers that we cannot follow.
  case SYS_clone3:
  case SYS_io_uring_setup:
  case SYS_io_setup:
  case SYS_userfaultfd:
  case SYS_pkey_alloc:
  case SYS_pkey_mprotect:
    return -ENOSYS;
  case SYS_arch_prctl:
    if (a[0] != ARCH_GET_FS)
      return -EINVAL;
    break;
  case SYS_close:
  case SYS_ioctl:
    if (is_own_descriptor(a[0]))
      return -EBADF;
    break;
  case SYS_dup2:
  case SYS_dup3:
    if (is_own_descriptor(a[0]) || is_own_descriptor(a[1]))
      return -EBADF;
    break;
  case SYS_close_range:
    return close_others(a[0], a[1], a[2] & ~CLOSE_RANGE_UNSHARE);
  case SYS_munmap:
    // After dlclose, a library's addresses are not used again.
    if (overlaps_code(a[0], a[1]))
      return 0;
    __attribute__((fallthrough));
  case SYS_mprotect:
  case SYS_madvise:
  case SYS_mremap:
    if (is_fixed(a[0], a[1], is_open) ||
        (number == SYS_mremap && a[3] & MREMAP_FIXED && is_fixed(given[4], a[2], is_open)))
      return -EPERM;
    break;
  case SYS_mmap:
    if (a[3] & MAP_FIXED && is_fixed(a[0], a[1], is_open))
      return -EPERM;
    break;
  case SYS_readv:
  case SYS_writev:
  case SYS_preadv:
  case SYS_pwritev:
  case SYS_preadv2:
  case SYS_pwritev2:
  case SYS_vmsplice:
    is_allowed = are_parts_open((void *)a[1], a[2], is_open);
    break;
  case SYS_sendmsg:
  case SYS_recvmsg:
    is_allowed = are_messages_open((void *)a[1], 1, is_open);
    break;
  case SYS_sendmmsg:
  case SYS_recvmmsg:
    is_allowed = are_messages_open((void *)a[1], a[2], is_open);
    break;
  }
  // Those of x32 would pass the cases above.
  if (number & ~0xfff)
    return -ENOSYS;
  return is_allowed ? host_call(number, a[0], a[1], a[2], a[3], a[4], a[5]) : -EFAULT;
}
