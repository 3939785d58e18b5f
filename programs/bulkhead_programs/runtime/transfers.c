// Linux answers a pointer into a closed group with EFAULT, and sends no signal. For the calls that
// move a buffer, that becomes a denial like any other. In audit the call is made again.

#include "runtime.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>

/// Returns how many groups it has opened for the parts.
static int judge_parts(const struct iovec *parts, size_t count, int right, const char *call,
                       const void *from) {
  int depth = self.depth;
  for (size_t index = 0; index < count; index++) {
    char *start = parts[index].iov_base, *end = start + parts[index].iov_len;
    // An overrun starts outside its victim.
    for (char *at = start; at < end && at - start < 1 << 20; at += PAGE - (uintptr_t)at % PAGE) {
      int group = judge(at, right, call, from), first = depth;
      while (group && self.held[first].group != group)
        first++;
      if (group && first < self.depth - 1)
        release_last(1);
    }
  }
  return self.depth - depth;
}

#define TRANSFER(name, right, parts, count, parameters, arguments)                                 \
  EXPORTED ssize_t name parameters {                                                               \
    ssize_t result = NEXT(name) arguments;                                                         \
    if (result >= 0 || errno != EFAULT || !config.tables || self.is_inside)                        \
      return result;                                                                               \
    int opened = judge_parts(parts, count, right, #name, __builtin_return_address(0) - 1);         \
    if (!opened)                                                                                   \
      return failure(EFAULT);                                                                      \
    result = NEXT(name) arguments;                                                                 \
    release_last(opened);                                                                          \
    return result;                                                                                 \
  }
#define BUFFER(name, right, parameters, arguments)                                                 \
  TRANSFER(name, right, (&(struct iovec){(void *)at, size}), 1, parameters, arguments)

// clang-format off
BUFFER(read, BH_WRITE, (int fd, void *at, size_t size), (fd, at, size))
BUFFER(write, BH_READ, (int fd, const void *at, size_t size), (fd, at, size))
BUFFER(pread, BH_WRITE, (int fd, void *at, size_t size, off_t from), (fd, at, size, from))
BUFFER(pread64, BH_WRITE, (int fd, void *at, size_t size, off_t from), (fd, at, size, from))
BUFFER(pwrite, BH_READ, (int fd, const void *at, size_t size, off_t to), (fd, at, size, to))
BUFFER(pwrite64, BH_READ, (int fd, const void *at, size_t size, off_t to), (fd, at, size, to))
BUFFER(recv, BH_WRITE, (int fd, void *at, size_t size, int flags), (fd, at, size, flags))
BUFFER(send, BH_READ, (int fd, const void *at, size_t size, int flags), (fd, at, size, flags))
BUFFER(getrandom, BH_WRITE, (void *at, size_t size, unsigned flags), (at, size, flags))
TRANSFER(readv, BH_WRITE, parts, count, (int fd, const struct iovec *parts, int count),
         (fd, parts, count))
TRANSFER(writev, BH_READ, parts, count, (int fd, const struct iovec *parts, int count),
         (fd, parts, count))
TRANSFER(recvmsg, BH_WRITE, message->msg_iov, message->msg_iovlen,
         (int fd, struct msghdr *message, int flags), (fd, message, flags))
TRANSFER(sendmsg, BH_READ, message->msg_iov, message->msg_iovlen,
         (int fd, const struct msghdr *message, int flags), (fd, message, flags))
// clang-format on
