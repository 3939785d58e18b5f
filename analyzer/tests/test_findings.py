"""Unchecked indices, and guards that overflow defeats."""

SHARED = """
#define EINVAL 22
struct device { int id; u32 regs[16]; char name[24]; u16 queue; u32 count; };
extern int table[8];
int validate(u32), next(void);
"""


def rows(policy):
    return sorted(f"{r['kind']} {r['function']} {r['value']}" for r in policy.query("findings"))


def test_a_finding_names_the_access_and_the_array(analyse):
    source = """
    int get(u32 i) {
      next();
      return table[i];
    }
    """
    assert analyse(SHARED, m=source).query("findings") == [
        {
            "kind": "unchecked-index",
            "compartment": "m",
            "function": "get",
            "file": "m.c",
            "value": "arg0",
            "detail": "indexes an array of 8 elements, and nothing keeps it inside",
            "evidence": {"file": "m.c", "line": 5, "function": "get"},
        }
    ]


def test_unchecked_indices(analyse_each):
    source = """
    static noinline int helper(u32 i) { return table[i]; }
    int in_helper(u32 i) { return helper(i); }
    int field(struct device *d) { return d->regs[d->queue]; }
    int off_by_one(u32 i) { return i > 8 ? -EINVAL : table[i]; }
    int negative(int i) { return i >= 8 ? -EINVAL : table[i]; }
    void sometimes(int on, u32 i) { if (on) table[i] = 1; }
    void length(struct device *d, void *from, size_t n) { memcpy(d->name, from, n); }
    void count(u32 n) { for (u32 i = 0; i < n; i++) table[i] = next(); }
    void log_it(u32);
    int logged(u32 i) { log_it(i); return table[i]; }
    int too_late(struct device *d, u32 i) { table[i] = 1; return i < d->count && validate(i); }
    int result(void) { return table[next()]; }
    """
    assert rows(analyse_each(SHARED, m=source)) == [
        "unchecked-index count arg0",
        "unchecked-index field arg0->queue",
        "unchecked-index in_helper arg0",
        "unchecked-index length arg2",
        "unchecked-index logged arg0",
        "unchecked-index negative arg0",
        "unchecked-index off_by_one arg0",
        "unchecked-index result next()",
        "unchecked-index sometimes arg1",
        "unchecked-index too_late arg1",
    ]


def test_indices_that_are_or_may_be_checked_are_not_reported(analyse_each):
    source = """
    struct private { int unused; u8 slot; };
    int checked(u32 i) { return i >= 8 ? -EINVAL : table[i]; }
    int masked(u32 i) { return table[i & 7]; }
    int trapped(u32 i) { if (i >= 8) __builtin_trap(); return table[i]; }
    int against_field(struct device *d, u32 i) { return i >= d->count ? -EINVAL : d->regs[i]; }
    int delegated(u32 i) { return validate(i) ? -EINVAL : table[i]; }
    int own_data(struct net_device *dev) {
      struct private *priv = netdev_priv(dev);
      return table[priv->slot];
    }
    int checked_result(void) { u32 i = next(); return i < 8 ? table[i] : 0; }
    """
    assert rows(analyse_each(SHARED, m=source)) == []


def test_guards_that_overflow_defeats(analyse_each):
    source = """
    int sum(u32 offset, u32 len) { return offset + len > 4096 ? -EINVAL : 0; }
    int product(u32 reg, u8 len) { return reg * 4 + len > 80 ? -EINVAL : 0; }
    int field(struct device *d, u32 len) {
      if (len > 64) return -EINVAL;
      return d->count + len > 4096 ? -EINVAL : 0;
    }
    """
    assert rows(analyse_each(SHARED, m=source)) == [
        "overflow field arg0->count",
        "overflow product arg0",
        "overflow sum arg0",
        "overflow sum arg1",
    ]


def test_arithmetic_that_cannot_wrap_or_is_meant_to_is_not_reported(analyse_each):
    source = """
    int widened(u32 offset, u32 len) { return (u64)offset + len > 4096 ? -EINVAL : 0; }
    int subtracts(u32 offset, u32 len) { return len > 4096 || offset > 4096 - len ? -EINVAL : 0; }
    int detects(u32 offset, u32 len) {
      return offset + len < offset || offset + len > 4096 ? -EINVAL : 0;
    }
    int builtin(u32 n, u32 size) {
      u32 bytes;
      return __builtin_mul_overflow(n, size, &bytes) || bytes > 4096 ? -EINVAL : 0;
    }
    int small(u16 offset, u16 len) { return offset + len > 4096 ? -EINVAL : 0; }
    int range(int x) { return x < -5 || x > 20 ? -EINVAL : 0; }
    int wide_range(long x) { return x < -5000 || x > 20 ? -EINVAL : 0; }
    """
    assert rows(analyse_each(SHARED, m=source)) == []


def test_the_test_that_ends_a_loop_is_no_guard(analyse):
    source = """
    int loops(u32 from, u32 count) {
      for (u32 n = from; n < from + count; n = next())
        if (validate(n)) return -EINVAL;
      return 0;
    }
    """
    assert rows(analyse(SHARED, m=source)) == []
