// Its secrets are on the heap, and pass through what an analysis could lose them in.

#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>
#include <stdexcept>
#include <sys/uio.h>

struct Link {
  Link *Next;
};

struct Entry {
  long Number;
  Link InList;
  char *Text;
};

static Link *First;
static std::atomic<Entry *> Latest;
static int Limit = 3;
static char Public[8] = "public";
static volatile long Distance, ToLimit;

extern "C" {

static void add(const char *Text, long Number) {
  Entry *Made = new Entry{Number, {First}, strdup(Text)};
  First = &Made->InList;
  Latest = Made;
}

static Entry *entry_of(Link *L) { return (Entry *)((char *)L - offsetof(Entry, InList)); }

static int compare(const void *A, const void *B) {
  return (*(Entry *const *)A)->Number - (*(Entry *const *)B)->Number;
}

static void say(const char *Format, ...) {
  va_list Rest;
  va_start(Rest, Format);
  vprintf(Format, Rest);
  va_end(Rest);
}

static void *in_thread(void *Given) {
  iovec Parts[] = {{((Entry *)Given)->Text, 3}, {(void *)"\n", 1}};
  return (void *)writev(1, Parts, 2);
}

static void refuse(Entry *E) {
  if (E->Number > Limit)
    throw std::range_error("too large");
}

static void leak() { printf("%c\n", ((volatile char *)Public)[Distance]); }

/// qsort is handed the group, and calls this.
static int leak_in_callback(const void *, const void *) { return leak(), 0; }

static void raise_limit() { ((volatile char *)Public)[ToLimit] = 9; }
}

int main(int Count, char **Words) {
  const char *Case = Count > 1 ? Words[1] : "";
  add("two", 2), add("one", 1), add("four", 4);
  Entry *Sorted[3], **End = Sorted;
  for (Link *L = First; L; L = L->Next)
    *End++ = entry_of(L);
  qsort(Sorted, 3, sizeof(*Sorted), compare);
  Entry Copy = *Sorted[0];
  Copy.Text = (char *)realloc(Copy.Text, 4000);
  say("%s %s %s\n", strchr(Copy.Text, 'n'), Sorted[1]->Text, Latest.load()->Text);
  fflush(stdout);
  pthread_t Thread;
  pthread_create(&Thread, nullptr, in_thread, Sorted[1]);
  pthread_join(Thread, nullptr);
  Distance = Copy.Text - Public, ToLimit = (char *)&Limit - Public;
  try {
    refuse(Sorted[2]);
  } catch (const std::exception &Problem) {
    printf("%s for %d\n", Problem.what(), ((volatile char *)Public)[ToLimit]);
    fflush(stdout);
    if (!strcmp(Case, "caught"))
      leak();
  }
  if (!strcmp(Case, "callback"))
    qsort(Copy.Text, 2, 1, leak_in_callback);
  if (!strcmp(Case, "write"))
    raise_limit();
  free(Copy.Text);
  delete Sorted[0];
}
