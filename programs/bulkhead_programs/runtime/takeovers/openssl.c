// Keeps the private keys of an unchanged OpenSSL 3 in groups, one for each key.
//
// OpenSSL asks for its secrets' memory through CRYPTO_secure_malloc. While a key is loaded or used,
// that comes from the key's group, which is open only then. The copies that it makes elsewhere in
// that time, on the heap and the stack, are wiped.

#include "../private.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name)                                                                                 \
  ({                                                                                               \
    static void *next;                                                                             \
    (__typeof__(&name))(next ? next : (next = find(#name)));                                       \
  })
/// More than the deepest private-key call has used of the stack.
#define STACK_BYTES (24 * 1024)
#define EX_INDEX_EVP_PKEY 17
#define BN_FLG_SECURE 8

// OpenSSL's types stay opaque, so that no header of it is needed.
int CRYPTO_get_ex_new_index(int kind, long, void *, void *, void *, void *);
int EVP_PKEY_set_ex_data(void *key, int index, void *data);
void *EVP_PKEY_get_ex_data(const void *key, int index);
void *EVP_MD_CTX_get_pkey_ctx(const void *context);
void *EVP_PKEY_CTX_get0_pkey(void *context);
void *RAND_get0_private(void *library), *RAND_get0_public(void *library);
int BN_get_flags(const void *number, int flags);

/// The group that is open for this thread's call, and whether all of OpenSSL's memory goes there.
static __thread int current, takes_all;
static int slot = -1;

/// The library may have come by dlopen, and so not be next in the search.
static void *find(const char *name) {
  void *found = dlsym(RTLD_NEXT, name),
       *ssl = found ? NULL : dlopen("libssl.so.3", RTLD_NOW | RTLD_NOLOAD);
  void *crypto = found || ssl ? ssl : dlopen("libcrypto.so.3", RTLD_NOW | RTLD_NOLOAD);
  if (!found && !(crypto && (found = dlsym(crypto, name))))
    bh_stop("%s is missing, so this is not OpenSSL 3", name);
  return found;
}

static int group_of_key(const void *key) {
  return key && slot >= 0 ? (intptr_t)NEXT(EVP_PKEY_get_ex_data)(key, slot) : 0;
}

static int group_of_use(void *context) {
  return context ? group_of_key(NEXT(EVP_PKEY_CTX_get0_pkey)(context)) : 0;
}

static int group_of_digest(const void *context) {
  return context ? group_of_use(NEXT(EVP_MD_CTX_get_pkey_ctx)(context)) : 0;
}

static bool begin(int group) {
  if (!group || current)
    return false;
  // This thread's generators ask for secure memory when they are made, and must stay outside.
  NEXT(RAND_get0_private)(NULL), NEXT(RAND_get0_public)(NULL);
  bh_await(current = group, BH_WRITE);
  bh_wiping(1);
  return true;
}

__attribute__((noinline)) static void end(void) {
  char stack[STACK_BYTES];
  explicit_bzero(stack, sizeof(stack));
  // The next signal would put these on the stack.
  if (__builtin_cpu_supports("avx512f"))
    asm volatile(".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                 "vpxord %zmm\\n, %zmm\\n, %zmm\\n\n.endr");
  if (__builtin_cpu_supports("avx"))
    asm volatile("vzeroall" ::: "memory");
  else
    asm volatile(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\npxor %xmm\\n, %xmm\\n\n.endr");
  bh_wiping(-1);
  bh_end(current);
  current = 0;
}

static void on_free(void *key, void *group, void *data, int index, long number, void *argument) {
  (void)key, (void)data, (void)index, (void)number, (void)argument;
  if (group)
    bh_retire((intptr_t)group);
}

static void take_all(int by);

static int begin_load(void) {
  const char *name = secure_getenv("BULKHEAD_KEYS");
  if (!name || current)
    return 0;
  int group = bh_fresh_group(name, BH_NONE), none = -1;
  if (group < 0)
    bh_stop("the group %s has too many keys", name);
  if (slot < 0)
    __atomic_compare_exchange_n(
        &slot, &none,
        NEXT(CRYPTO_get_ex_new_index)(EX_INDEX_EVP_PKEY, 0, NULL, NULL, NULL, on_free), false,
        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  take_all(0);
  begin(group);
  return group;
}

static void *end_load(int group, void *key) {
  if (group && key && !NEXT(EVP_PKEY_set_ex_data)(key, slot, (void *)(intptr_t)group))
    bh_stop("cannot note a key's group");
  if (group)
    end();
  if (group && !key)
    bh_retire(group);
  return key;
}

// No function here has more than six arguments but one, and none a float. So all are declared
// alike.
#define PARAMETERS void *a, void *b, void *c, void *d, void *e, void *f, void *g
#define ARGUMENTS a, b, c, d, e, f, g

#define LOADS(name)                                                                                \
  void *name(PARAMETERS) {                                                                         \
    int group = begin_load();                                                                      \
    return end_load(group, NEXT(name)(ARGUMENTS));                                                 \
  }
#define USES(name, group)                                                                          \
  void *name(PARAMETERS) {                                                                         \
    bool has_begun = begin(group);                                                                 \
    void *result = NEXT(name)(ARGUMENTS);                                                          \
    if (has_begun)                                                                                 \
      end();                                                                                       \
    return result;                                                                                 \
  }
/// A file's text passes through these, and may hold a key beside a certificate.
#define READS_TEXT(name)                                                                           \
  void *name(PARAMETERS) {                                                                         \
    bh_wiping(1);                                                                                  \
    void *result = NEXT(name)(ARGUMENTS);                                                          \
    bh_wiping(-1);                                                                                 \
    return result;                                                                                 \
  }
/// A key that has come by another way would be served with no protection.
#define SERVES(name)                                                                               \
  void *name(PARAMETERS) {                                                                         \
    if (b && secure_getenv("BULKHEAD_KEYS") && !group_of_key(b))                                   \
      bh_stop("a private key was not read from PEM or DER, and so is in no group");                \
    return NEXT(name)(ARGUMENTS);                                                                  \
  }

LOADS(PEM_read_bio_PrivateKey)
LOADS(PEM_read_bio_PrivateKey_ex)
LOADS(d2i_PrivateKey_bio)
LOADS(d2i_PrivateKey_ex_bio)
LOADS(d2i_AutoPrivateKey)
LOADS(d2i_AutoPrivateKey_ex)
LOADS(d2i_PrivateKey)
LOADS(d2i_PrivateKey_ex)
USES(EVP_DigestSign, b ? group_of_digest(a) : 0)
USES(EVP_DigestSignFinal, b ? group_of_digest(a) : 0)
USES(EVP_PKEY_sign, b ? group_of_use(a) : 0)
USES(EVP_PKEY_decrypt, group_of_use(a))
USES(EVP_PKEY_eq, group_of_key(a) ?: group_of_key(b))
READS_TEXT(PEM_bytes_read_bio)
READS_TEXT(PEM_X509_INFO_read_bio_ex)
SERVES(SSL_CTX_use_PrivateKey)
SERVES(SSL_use_PrivateKey)

int fclose(FILE *file) {
  bh_wiping(1);
  int result = NEXT(fclose)(file);
  bh_wiping(-1);
  return result;
}

void *CRYPTO_secure_malloc(size_t size, const char *file, int line) {
  return current ? bh_alloc(current, size) : NEXT(CRYPTO_secure_malloc)(size, file, line);
}

void *CRYPTO_secure_zalloc(size_t size, const char *file, int line) {
  return current ? bh_alloc(current, size) : NEXT(CRYPTO_secure_zalloc)(size, file, line);
}

static void *zalloc_slowly(size_t size, const char *file, int line);
/// A handshake has hundreds of calls, so only a thread that takes all leads them through a check.
static void *(*_Atomic zalloc)(size_t, const char *, int) = zalloc_slowly;

void *CRYPTO_zalloc(size_t size, const char *file, int line) { return zalloc(size, file, line); }

static void *zalloc_slowly(size_t size, const char *file, int line) {
  return takes_all ? bh_alloc(current, size) : NEXT(CRYPTO_zalloc)(size, file, line);
}

static void take_all(int by) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static int takers;
  pthread_mutex_lock(&lock);
  takes_all += by, takers += by;
  zalloc = takers ? zalloc_slowly : NEXT(CRYPTO_zalloc);
  pthread_mutex_unlock(&lock);
}

int CRYPTO_secure_allocated(const void *memory) {
  return bh_group_of(memory) || NEXT(CRYPTO_secure_allocated)(memory);
}

void CRYPTO_secure_clear_free(void *memory, size_t size, const char *file, int line) {
  bh_group_of(memory) ? bh_free(memory) : NEXT(CRYPTO_secure_clear_free)(memory, size, file, line);
}

/// RSA keeps a copy of each prime with what it has worked out for it, in ordinary memory.
void *BN_MONT_CTX_set_locked(void *kept, void *lock, const void *modulus, void *context) {
  bool is_secret = current && NEXT(BN_get_flags)(modulus, BN_FLG_SECURE);
  if (is_secret)
    take_all(1);
  void *result = NEXT(BN_MONT_CTX_set_locked)(kept, lock, modulus, context);
  if (is_secret)
    take_all(-1);
  return result;
}

/// It goes into the group with its numbers, so that whoever frees it knows what to open.
void *BN_MONT_CTX_new(void) {
  void *made = NEXT(BN_MONT_CTX_new)();
  if (!made || !takes_all)
    return made;
  void *moved = bh_alloc(current, malloc_usable_size(made));
  if (moved)
    memcpy(moved, made, malloc_usable_size(made));
  free(made);
  return moved;
}

void BN_MONT_CTX_free(void *kept) {
  int group = bh_group_of(kept);
  if (group)
    bh_await(group, BH_WRITE);
  NEXT(BN_MONT_CTX_free)(kept);
  if (group)
    bh_end(group);
}
