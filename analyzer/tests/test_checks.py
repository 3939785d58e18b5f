"""The `guard` and `bound` checks of small functions, row by row."""

import pytest

from bulkhead_policy import ranges

ERRORS = """
#define EPERM 1
#define E2BIG 7
#define EINVAL 22
#define ERANGE 34
#define BUG() __builtin_trap()
void work(void);
"""


def rows(policy):
    """Spell each row as `function value: ranges origin error`."""
    return sorted(
        f"{row['function']} {row['value']}: {ranges.describe(row['ranges'])} {row['origin']}"
        + (f" {row['error']}" if row["error"] else "")
        + ("" if row["exact"] else " widened")
        for row in policy.query("checks")
        if row["origin"] != "caller"
    )


def test_a_row_says_all_that_a_gate_needs(analyse):
    source = """
    int set_mtu(void *dev, int mtu) {
      if (mtu < 68 || mtu > 9000)
        return -EINVAL;
      work();
      return 0;
    }
    """
    (row,) = [r for r in analyse(ERRORS, nic=source).query("checks") if r["value"] != "ret"]
    assert row == {
        "function": "set_mtu",
        "file": "nic.c",
        "target": "nic",
        "value": "arg1",
        "operand": {"argument": 1, "offset": None, "big_endian": False},
        "width": 32,
        "signed": True,
        "ranges": [[68, 9000]],
        "origin": "guard",
        "source": None,
        "error": "EINVAL",
        "exact": True,
        "evidence": {"file": "nic.c", "line": 4, "function": "set_mtu"},
    }


def test_signs_widths_and_wrapping(analyse_each):
    source = """
    int is_signed(int x) { return x > 7 ? -EINVAL : 0; }
    int is_unsigned(u32 x) { return x > 7 ? -EINVAL : 0; }
    int cast(int x) { return (u32)x > 7 ? -EINVAL : 0; }
    int negative(int x) { return x < 0 ? -EINVAL : 0; }
    int byte(signed char x) { return x < -3 || x == 5 ? -ERANGE : 0; }
    int half(u16 x) { return x * 2 > 70000 ? -ERANGE : 0; }
    long wide(long x) { return x < -(1L << 40) || x >= 1L << 50 ? -E2BIG : 0; }
    int wraps(u32 x) { return x + 16 > 64 ? -EINVAL : 0; }
    int truncates(u16 x) { return (u8)(x >> 8) > 2 ? -EINVAL : 0; }
    int divides(u32 x) { return x / 10 > 99 ? -EINVAL : 0; }
    int checked(u32 x) { u32 sum; return __builtin_add_overflow(x, 100u, &sum) ? -E2BIG : 0; }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "byte arg0: -3..4, 6..127 guard ERANGE",
        "cast arg0: 0..7 guard EINVAL",
        "checked arg0: 0..4294967195 guard E2BIG",
        "divides arg0: 0..999 guard EINVAL",
        "half arg0: 0..35000 guard ERANGE",
        "is_signed arg0: -2147483648..7 guard EINVAL",
        "is_unsigned arg0: 0..7 guard EINVAL",
        "negative arg0: 0..2147483647 guard EINVAL",
        "truncates arg0: 0..767 guard EINVAL",
        f"wide arg0: {-(2**40)}..{2**50 - 1} guard E2BIG",
        "wraps arg0: 0..48, 4294967280..4294967295 guard EINVAL",
    ]


def test_switches_masks_and_related_arguments(analyse_each):
    source = """
    int command(u32 cmd) {
      switch (cmd) {
      case 1: case 2: case 3: case 0x5401: case 0x80045200: work(); return 0;
      default: return -EINVAL;
      }
    }
    int table(int mode) {
      switch (mode) {
      case 0: return 10;
      case 1: return 31;
      case 2: return 4;
      case 4: return 77;
      case 5: return 5;
      default: return -EINVAL;
      }
    }
    int spaced(u32 size) {
      switch (size) { case 16: case 24: case 32: case 64: work(); return 0; }
      return -EINVAL;
    }
    int flags(u32 f) { return f & ~0x15 ? -EINVAL : 0; }
    int ordered(u32 low, u32 high) { return high > 100 || low >= high ? -EINVAL : 0; }
    int equal(u32 a, u32 b) { return a != b || b > 5000 ? -EINVAL : 0; }
    int by_mode(int mode, u32 x) {
      if (mode == 1) return x > 5 ? -EINVAL : 0;
      if (mode == 2) return x > 9 ? -EINVAL : 0;
      return -EINVAL;
    }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "by_mode arg0: 1..2 guard EINVAL",
        "by_mode arg1: 0..9 guard EINVAL",
        f"command arg0: 1..3, {0x5401}, {0x80045200} guard EINVAL",
        "equal arg0: 0..5000 guard EINVAL",
        "equal arg1: 0..5000 guard EINVAL",
        "flags arg0: 0..1, 4..5, 16..17, 20..21 guard EINVAL",
        "ordered arg0: 0..99 guard EINVAL",
        "ordered arg1: 1..100 guard EINVAL",
        "spaced arg0: 16, 24, 32, 64 guard EINVAL",
        "table arg0: 0..2, 4..5 guard EINVAL",
    ]


def test_fields_raw_offsets_and_byte_swaps(analyse_each):
    source = """
    struct header { u16 kind; short delta; };
    struct request { u64 id; struct header head; u32 len; u8 key[4]; };
    struct attr { u16 len, type; };
    int field(int unused, struct request *r) { return r->len > 64 ? -EINVAL : 0; }
    int nested(struct request *r) { return r->head.delta < -2 ? -EINVAL : 0; }
    int element(struct request *r) { return r->key[2] > 9 ? -EINVAL : 0; }
    int scalar(const int *p) { return *p < 1 ? -EINVAL : 0; }
    int raw(void *p) { return *(u16 *)((char *)p + 6) > 300 ? -EINVAL : 0; }
    int payload(struct attr *a) { return __builtin_bswap32(*(u32 *)(a + 1)) > 23 ? -ERANGE : 0; }
    int port(u16 p) { return __builtin_bswap16(p) < 1000 ? -EPERM : 0; }
    int in_assembly(u32 x) { asm("bswapl %0" : "=r"(x) : "0"(x)); return x > 9 ? -EINVAL : 0; }
    int by_hand(u32 *p) {
      u32 x = p[1];
      x = x >> 24 | (x >> 8 & 0xff00) | (x << 8 & 0xff0000) | x << 24;
      return x > 1000 ? -EINVAL : 0;
    }
    int short_by_hand(u16 x) { return (u16)(x >> 8 | x << 8) > 1000 ? -EINVAL : 0; }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "by_hand be32(arg0+4): 0..1000 guard EINVAL",
        "element u8(arg0+18): 0..9 guard EINVAL",
        "field arg1->len: 0..64 guard EINVAL",
        "in_assembly be32(arg0): 0..9 guard EINVAL",
        "nested arg0->head.delta: -2..32767 guard EINVAL",
        "payload be32(arg0+4): 0..23 guard ERANGE",
        "port be16(arg0): 1000..65535 guard EPERM",
        "raw u16(arg0+6): 0..300 guard EINVAL",
        "scalar s32(arg0+0): 1..2147483647 guard EINVAL",
        "short_by_hand be16(arg0): 0..1000 guard EINVAL",
    ]


def test_guards_in_helpers(analyse_each):
    source = """
    struct attr { u16 len, type; };
    static noinline int is_valid(u32 x) { return x >= 2 && x <= 6; }
    int by_truth(u32 x) { return is_valid(x) ? 0 : -EINVAL; }
    static noinline int parse(const struct attr *a, u32 *out) {
      u32 reg = __builtin_bswap32(*(u32 *)(a + 1));
      if (reg > 4 && (reg < 8 || reg > 23))
        return -ERANGE;
      *out = reg <= 4 ? reg * 4 : reg - 4;
      return 0;
    }
    static noinline int validate(u32 reg) { return reg < 4 ? -ERANGE : 0; }
    int load(const struct attr *a, u8 *to) {
      u32 reg;
      int err = parse(a, &reg);
      if (err < 0) return err;
      err = validate(reg);
      if (err) return err;
      *to = reg;
      return 0;
    }
    void *pointer(u32 n) { return n > 3 ? (void *)(long)-EINVAL : __kmalloc(n, 0); }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "by_truth arg0: 2..6 guard EINVAL",
        "load be32(arg0+4): 1..4, 8..23 guard ERANGE",
        "pointer arg0: 0..3 guard EINVAL",
    ]


def test_a_gate_answers_only_where_the_callee_would_do_nothing_else(analyse_each):
    source = """
    int counter, lock(void);
    int after_store(u32 x) { counter++; return x > 5 ? -EINVAL : 0; }
    int after_call(u32 x) { work(); return x > 5 ? -EINVAL : 0; }
    int logs(u32 x) { if (x > 5) { work(); return -EINVAL; } return 0; }
    int reads_device(volatile u32 *reg, u32 x) { *reg; return x > 5 ? -EINVAL : 0; }
    int two_errors(u32 x) { return !x ? -EINVAL : x > 5 ? -ERANGE : 0; }
    int other_first(void *p, u32 x) { return !p ? -EPERM : x > 5 ? -EINVAL : 0; }
    int passes_on(u32 x) { int err = lock(); return err < 0 ? err : x > 5 ? -EINVAL : 0; }
    void traps(u32 x) { if (x > 5) BUG(); work(); }
    int effect_after(u32 x) { if (x > 5) return -EINVAL; counter++; return 0; }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "after_call arg0: 0..5 guard",
        "after_store arg0: 0..5 guard",
        "effect_after arg0: 0..5 guard EINVAL",
        "logs arg0: 0..5 guard",
        "other_first arg1: 0..5 guard",
        "passes_on arg0: 0..5 guard",
        "reads_device arg1: 0..5 guard",
        "traps arg0: 0..5 guard",
        "two_errors arg0: 1..5 guard",
    ]


def test_values_that_the_callee_handles_get_no_check(analyse_each):
    source = """
    struct request { u32 len, other; };
    struct alias { u16 low, high; };
    u32 limit, table[8];
    void fill(struct request *);
    int clamps(u32 i) { return table[i > 7 ? 7 : i]; }
    int masks(u32 i) { return table[i & 7]; }
    void ignores(u32 i) { if (i < 8) table[i] = 1; }
    int sometimes(int strict, u32 x) { return strict && x > 5 ? -EINVAL : 0; }
    int unknown_limit(u32 x) { return x > limit ? -EINVAL : 0; }
    int refilled(struct request *r) { fill(r); return r->len > 5 ? -EINVAL : 0; }
    int through(struct request *r, u32 *p) { *p = 0; return r->len > 5 ? -EINVAL : 0; }
    int twin(struct request *r, struct request *s) { s->len = 0; return r->len > 5 ? -EINVAL : 0; }
    int recast(struct request *r) { ((struct alias *)r)->high = 0; return r->len > 5 ? -E2BIG : 0; }
    int shrinks(u32 x) { while (limit--) { work(); x /= 2; } return x > 5 ? -EINVAL : 0; }
    int jumps_in(u32 x) {
      if (x > 5) goto middle;
      for (;;) { if (limit--) return 0; middle: work(); if (!limit) return -EINVAL; }
    }
    int neighbour(struct request *r) { r->other = 0; return r->len > 5 ? -EINVAL : 0; }
    """
    assert rows(analyse_each(ERRORS, m=source)) == ["neighbour arg0->len: 0..5 guard"]


def test_bounds_of_indices_and_lengths(analyse_each):
    source = """
    struct device { int id; u32 regs[16]; char name[24]; u16 queue; u64 grid[3][5]; u8 tail[]; };
    int table[8];
    int global(int i) { return table[i]; }
    int shifted(long i) { return table[i - 1]; }
    int scaled(u8 i) { return table[i / 4]; }
    void member(struct device *d, u32 i) { work(); d->regs[i] = 1; }
    u32 by_field(struct device *d) { return d->regs[d->queue]; }
    u64 grid(struct device *d, u32 row, u32 column) { return d->grid[row][column]; }
    void length(struct device *d, void *from, size_t n) { memcpy(d->name, from, n); }
    int flexible(struct device *d, u32 i) { return d->tail[i]; }
    int *address(u32 i) { return &table[i]; }
    int guarded(u32 i) { return i >= 8 ? -EINVAL : table[i]; }
    void only_sometimes(int on, u32 i) { if (on) table[i] = 1; }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "by_field arg0->queue: 0..15 bound",
        "global arg0: 0..7 bound",
        "grid arg1: 0..2 bound",
        "grid arg2: 0..4 bound",
        "guarded arg0: 0..7 guard EINVAL",
        "length arg2: 0..24 bound",
        "member arg1: 0..15 bound",
        "scaled arg0: 0..31 bound",
        "shifted arg0: 1..8 bound",
    ]


def test_a_bound_keeps_the_callees_answer_for_a_wild_index_that_is_never_used(analyse_each):
    source = """
    int table[8];
    int signed_test(int i) { if (i >= 8) return -EINVAL; table[i] = 1; return 0; }
    int after_failure(void *p, u32 i) { if (!p) return -EPERM; table[i] = 1; return 0; }
    int logged(int i) { if (i >= 8) { work(); return -EINVAL; } table[i] = 1; return 0; }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "after_failure arg1: 0..7 bound EPERM",
        "logged arg0: -2147483648..7 guard",
        "logged arg0: 0..2147483647 bound",
        "signed_test arg0: -2147483648..7 guard EINVAL",
        "signed_test arg0: 0..7 bound EINVAL",
    ]


def test_loops(analyse_each):
    source = """
    int table[8], next(void);
    void fills(u32 n) { for (u32 i = 0; i < n; i++) table[i] = next(); }
    void counts(int n) { for (int i = 0; i < n; i++) table[i] = next(); }
    void may_stop(u32 n) { for (u32 i = 0; i < n && next(); i++) table[i] = 1; }
    void may_skip(u32 n) { for (u32 i = 0; i < n; i++) if (next()) table[i] = 1; }
    int before(u32 n) { if (n > 4) return -E2BIG; while (n--) work(); return 0; }
    int after(u32 n) { while (next()) {} return n > 4 ? -E2BIG : 0; }
    """
    assert rows(analyse_each(ERRORS, m=source)) == [
        "after arg0: 0..4 guard",
        "before arg0: 0..4 guard E2BIG",
        "counts arg0: -2147483648..8 bound",
        "fills arg0: 0..8 bound",
    ]


def test_a_counter_that_is_used_after_its_loop_forbids_no_small_count(analyse):
    source = """
    int table[8];
    void ends(u32 n) { u32 i; for (i = 0; i < n; i++) work(); table[i] = 0; }
    """
    assert rows(analyse(ERRORS, m=source)) == []


def test_only_functions_that_another_compartment_can_call_get_checks(analyse):
    core = """
    int called(u32 x) { return x > 1 ? -EINVAL : 0; }
    int not_called(u32 x) { return x > 2 ? -EINVAL : 0; }
    int run(struct ops *ops, u32 x) { return ops->set(x); }
    """
    module = """
    static int callback(u32 x) { return x > 3 ? -EINVAL : 0; }
    static noinline int internal(u32 x) { return x > 4 ? -EINVAL : 0; }
    static struct ops ops = {callback};
    void visible(u32 x) { if (called(x) + internal(x)) run(&ops, x); }
    """
    shared = ERRORS + "struct ops { int (*set)(u32); }; int called(u32), run(struct ops *, u32);"
    assert rows(analyse(shared, vmlinux=core, m=module)) == [
        "callback arg0: 0..3 guard EINVAL",
        "called arg0: 0..1 guard EINVAL",
    ]


def test_copies_of_a_static_function_share_only_the_checks_that_hold_for_all(analyse):
    shared = f"""{ERRORS}
    extern int (*hook)(u32, u32);
    static const u32 most;
    static int set(u32 a, u32 b) {{ return a > 3 || b > most ? -EINVAL : 0; }}
    """
    core = "int (*hook)(u32, u32); int run(u32 a, u32 b) { return hook(a, b); }"
    one, two = (f"static const u32 most = {n}; void use{n}(void) {{ hook = set; }}" for n in (5, 9))
    rules = '[compartments]\nboth = ["one", "two"]'
    policy = analyse(shared, rules, vmlinux=core, one=one, two=two)
    assert rows(policy) == ["set arg0: 0..3 guard EINVAL"]


def limits(policy):
    spots = policy.query("blind-spots")
    return [(row["subject"], row["detail"]) for row in spots if row["kind"] == "solver-limit"]


def test_scattered_values_are_widened_and_reported(analyse_each):
    source = """
    int aligned(u32 x) { return x > 4096 || x % 8 ? -EINVAL : 0; }
    int mixed(u32 x) { return x == 1001 || x & 4 ? -EINVAL : 0; }
    int one_bit(u32 x) { return x & 4 ? -EINVAL : 0; }
    """
    policy = analyse_each(ERRORS, m=source)
    assert rows(policy) == ["aligned arg0: 0..4096 guard EINVAL widened"]
    detail = "the allowed values of arg0 are too scattered for ranges"
    assert limits(policy) == [("aligned", detail), ("mixed", detail)]


def test_a_problem_that_is_too_hard_gives_a_blind_spot_and_spoils_no_other(analyse):
    source = """
    int factors(u32 p, u32 q) { return (u64)p * q != 3910000117ul * 4000000007ul ? -EINVAL : 0; }
    int simple(u32 x) { return x > 5 ? -EINVAL : 0; }
    """
    policy = analyse(ERRORS, m=source)
    for row in policy.query("checks", object="factors"):
        if row["origin"] == "guard":
            assert not row["exact"]
            for factor in (3910000117, 4000000007):
                assert any(low <= factor <= high for low, high in row["ranges"])
    assert "simple arg0: 0..5 guard EINVAL" in rows(policy)
    assert limits(policy) == [
        ("factors", f"the solver reached its resource limit for arg{n}") for n in (0, 1)
    ]


@pytest.mark.slow
def test_a_function_that_is_too_large_gives_a_blind_spot(analyse):
    source = f"int large(u32 x) {{ if (x > 5) return -EINVAL; {'work();' * 7000} return 0; }}"
    policy = analyse(ERRORS, m=source)
    assert policy.query("checks") == []
    assert [subject for subject, _ in limits(policy)] == ["large"]
