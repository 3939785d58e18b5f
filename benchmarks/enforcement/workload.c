// Repeats one operation, and prints how long that took.
//
//   workload OPERATION COUNT [COMMAND]
//
// COMMAND runs just before and just after the measured part, which starts and ends with a marker
// that Count.cpp knows. `file` works in the current folder. Every operation checks its result.
//
// If the environment has CLIENT, that shell command is the measured part. It must do COUNT
// operations, and OPERATION only names them.

#define _GNU_SOURCE
#include <cpuid.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MARK() asm volatile("nopl 0x4b4c5542(%%rax)" ::: "memory")
#define CHECK(Condition) ((Condition) ? (void)0 : err(2, "failed: %s", #Condition))

enum { Page = 4096, BodyBytes = 100 * 1024, FileBytes = 64 * 1024, RegionPages = 250 };

static const char Header[] = "HTTP/1.0 200 OK\r\nContent-Length: 102400\r\n\r\n";
static char Body[BodyBytes], Received[sizeof(Header) + BodyBytes + Page];
static struct sockaddr_in6 Peer = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
static int Socket;

// Like ping6 without privileged extras: a raw socket that lets only replies through.
static void openPing(void) {
  struct icmp6_filter Filter;
  ICMP6_FILTER_SETBLOCKALL(&Filter);
  ICMP6_FILTER_SETPASS(ICMP6_ECHO_REPLY, &Filter);
  int On = 1;
  CHECK((Socket = socket(AF_INET6, SOCK_RAW, IPPROTO_ICMPV6)) >= 0);
  CHECK(!setsockopt(Socket, IPPROTO_ICMPV6, ICMP6_FILTER, &Filter, sizeof(Filter)));
  CHECK(!setsockopt(Socket, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, &On, sizeof(On)));
}

static void ping(void) {
  static uint16_t Sequence;
  struct {
    struct icmp6_hdr Head;
    char Data[56];
  } Request = {.Head.icmp6_type = ICMP6_ECHO_REQUEST}, Reply;
  Request.Head.icmp6_seq = ++Sequence;
  memcpy(Request.Data, Body, sizeof(Request.Data));
  struct sockaddr_in6 From;
  char Control[64];
  struct iovec Part = {&Reply, sizeof(Reply)};
  struct msghdr Message = {&From, sizeof(From), &Part, 1, Control, sizeof(Control), 0};
  CHECK(sendto(Socket, &Request, sizeof(Request), 0, (void *)&Peer, sizeof(Peer)) > 0);
  CHECK(recvmsg(Socket, &Message, 0) == sizeof(Reply));
  CHECK(Reply.Head.icmp6_seq == Sequence && !memcmp(Reply.Data, Body, sizeof(Reply.Data)));
}

static void startServer(void) {
  socklen_t Size = sizeof(Peer);
  CHECK((Socket = socket(AF_INET6, SOCK_STREAM, 0)) >= 0);
  Peer.sin6_port = htons(8080);
  int On = 1;
  CHECK(!setsockopt(Socket, SOL_SOCKET, SO_REUSEADDR, &On, sizeof(On)));
  CHECK(!bind(Socket, (void *)&Peer, Size) && !listen(Socket, 8));
  pid_t Child = fork();
  CHECK(Child >= 0);
  if (Child)
    return;
  CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
  for (;;) {
    int Client = accept(Socket, (void *)&Peer, &Size);
    CHECK(Client >= 0 && read(Client, Received, Page) > 0);
    CHECK(write(Client, Header, sizeof(Header) - 1) == sizeof(Header) - 1);
    CHECK(write(Client, Body, BodyBytes) == BodyBytes && !close(Client));
  }
}

// A new connection each time, read a page at a time, as busybox's wget does.
static void fetch(void) {
  static const char Request[] = "GET / HTTP/1.0\r\n\r\n";
  int Server = socket(AF_INET6, SOCK_STREAM, 0);
  CHECK(Server >= 0 && !connect(Server, (void *)&Peer, sizeof(Peer)));
  CHECK(write(Server, Request, sizeof(Request) - 1) > 0);
  size_t Total = 0, Expected = sizeof(Header) - 1 + BodyBytes;
  ssize_t Got = 0;
  while (Total <= Expected && (Got = read(Server, Received + Total, Page)) > 0)
    Total += Got;
  CHECK(!Got && Total == Expected && !close(Server));
  CHECK(!memcmp(Received + sizeof(Header) - 1, Body, BodyBytes));
}

static void file(void) {
  int File = open("workload.data", O_RDWR | O_CREAT | O_EXCL, 0600);
  CHECK(File >= 0 && write(File, Body, FileBytes) == FileBytes && !fsync(File));
  CHECK(pread(File, Received, FileBytes, 0) == FileBytes && !memcmp(Received, Body, FileBytes));
  CHECK(!close(File) && !unlink("workload.data"));
}

static void nullCall(void) { CHECK(syscall(SYS_getppid) > 0); }

static void forkExit(void) {
  int Status;
  pid_t Child = fork();
  if (!Child)
    _exit(0);
  CHECK(Child > 0 && waitpid(Child, &Status, 0) == Child && !Status);
}

// The regions are too small for a huge page.
static void pageFault(void) {
  static volatile char *Region;
  static int Next;
  if (!Next) {
    CHECK(!Region || !munmap((void *)Region, RegionPages * Page));
    Region = mmap(0, RegionPages * Page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(Region != MAP_FAILED);
  }
  Region[Next * Page] = 1;
  Next = (Next + 1) % RegionPages;
}

static const struct Operation {
  const char *Name;
  void (*Run)(void), (*Prepare)(void);
} Operations[] = {
    {"ping", ping, openPing}, {"fetch", fetch, startServer}, {"file", file, 0},
    {"syscall", nullCall, 0}, {"fork", forkExit, 0},         {"fault", pageFault, 0},
};

static const char *meaningOfTimes(void) {
  unsigned A, B, C, D, Vendor[3];
  __cpuid(0x40000000, A, Vendor[0], Vendor[1], Vendor[2]);
  if (!memcmp(Vendor, "TCGTCGTCGTCG", sizeof(Vendor)))
    return "emulated CPU: this time means nothing";
  if (!__get_cpuid_count(7, 0, &A, &B, &C, &D) || !(C >> 31))
    return "this CPU has no PKS, so no policy is enforced";
  return "real time on a CPU with PKS";
}

static double nanoseconds(void) {
  struct timespec Now;
  CHECK(!clock_gettime(CLOCK_MONOTONIC, &Now));
  return Now.tv_sec * 1e9 + Now.tv_nsec;
}

static long pageFaults(void) {
  struct rusage Own, Children;
  CHECK(!getrusage(RUSAGE_SELF, &Own) && !getrusage(RUSAGE_CHILDREN, &Children));
  return Own.ru_minflt + Children.ru_minflt;
}

static void client(void) { CHECK(!system(getenv("CLIENT"))); }

static void warmUp(const struct Operation *Chosen, long Count) {
  for (size_t I = 0; I < BodyBytes; ++I)
    Body[I] = I % 251;
  if (Chosen->Prepare)
    Chosen->Prepare();
  // Routes, caches and pools fill first.
  for (long I = 0; I < Count / 4 + 1; ++I)
    Chosen->Run();
}

static void measure(const struct Operation *Chosen, long Runs, long Count, const char *Command) {
  CHECK(!Command || !system(Command));
  long Faults = pageFaults();
  double Start = nanoseconds();
  MARK();
  for (long I = 0; I < Runs; ++I)
    Chosen->Run();
  MARK();
  double Each = (nanoseconds() - Start) / Count;
  Faults = pageFaults() - Faults;
  CHECK(!Command || !system(Command));
  printf("%s: %ld times, %ld page faults, %.0f ns each (%s)\n", Chosen->Name, Count, Faults, Each,
         meaningOfTimes());
}

int main(int Count, char **Arguments) {
  char *End = "";
  long Repeats = Count == 3 || Count == 4 ? strtol(Arguments[2], &End, 10) : 0;
  int IsValid = Repeats > 0 && !*End;
  if (IsValid && getenv("CLIENT")) {
    measure(&(struct Operation){Arguments[1], client, 0}, 1, Repeats, Arguments[3]);
    return 0;
  }
  for (size_t I = 0; IsValid && I < sizeof(Operations) / sizeof(*Operations); ++I)
    if (!strcmp(Arguments[1], Operations[I].Name)) {
      warmUp(&Operations[I], Repeats);
      measure(&Operations[I], Repeats, Repeats, Arguments[3]);
      return 0;
    }
  errx(2, "usage: workload ping|fetch|file|syscall|fork|fault COUNT [COMMAND]");
}
