"""The `caller` checks: what a compartment can pass, and what a function can return."""

from bulkhead_policy import ranges

SHARED = """
struct config { int mode; u16 size; void *data; };
void a(int), b(int), c(int), d(int), e(int), f(int), g(int), h(int), wide(u64);
void apply(struct config *), read_word(const u32 *);
int unknown(void);
"""
CORE = """
#define DEFINE(name, type) void name(type x) { asm volatile("" : : "r"(x)); }
DEFINE(a, int) DEFINE(b, int) DEFINE(c, int) DEFINE(d, int) DEFINE(e, int) DEFINE(f, int)
DEFINE(g, int) DEFINE(h, int) DEFINE(wide, u64)
DEFINE(apply, struct config *) DEFINE(read_word, const u32 *)
"""


def rows(policy):
    """Spell each row as `source > function value: ranges`."""
    return sorted(
        f"{row['source'] or 'all'} > {row['function']} {row['value']}: "
        f"{ranges.describe(row['ranges'])}{'' if row['exact'] else ' widened'}"
        for row in policy.query("checks")
        if row["origin"] == "caller"
    )


def test_constants_and_computed_arguments(analyse_each):
    module = """
    void constants(int x) { a(-1); a(x ? 3 : 4); }
    void tested(int x) { if (x >= 10 && x < 20) b(x + 100); }
    void narrow(u8 x) { c(x); }
    void masked(int x) { d(x & 0x11); }
    void smallest(u32 x) { e(x < 64 ? x : 64); }
    void counts(void) { for (int i = 0; i < 300; i++) f(i); }
    void divides(u32 x) { g(x % 10); }
    void anything(int x) { h(1); h(x); }
    void scales(u16 x) { wide(x * 24ul); }
    """
    assert rows(analyse_each(SHARED, vmlinux=CORE, m=module)) == [
        "m > a arg0: -1, 3..4",
        "m > b arg0: 110..119",
        "m > c arg0: 0..255",
        "m > d arg0: 0..1, 16..17",
        "m > e arg0: 0..64",
        "m > f arg0: 0..299",
        "m > g arg0: 0..9",
        f"m > wide arg0: 0..{65535 * 24} widened",
    ]


def test_values_in_a_local(analyse_each):
    module = """
    void one(int x) { struct config c; c.mode = 2; c.size = x; apply(&c); }
    void two(int x) { struct config c; c.mode = x ? 5 : 6; c.size = 1; apply(&c); }
    void word(void) { u32 w = 7; read_word(&w); }
    """
    assert rows(analyse_each(SHARED, vmlinux=CORE, m=module)) == [
        "m > apply arg0->mode: 2, 5..6",
        "m > read_word u32(arg0+0): 7",
    ]


def test_a_local_that_other_code_may_have_changed_is_not_bounded(analyse_each):
    module = """
    void keep(void *);
    void again(void) { struct config c; c.mode = 2; apply(&c); apply(&c); }
    void later(void) {
      u32 w;
      for (;;) { w = 7; unknown(); read_word(&w); keep(&w); }
    }
    """
    assert rows(analyse_each(SHARED, vmlinux=CORE, m=module)) == []


def test_each_compartment_gets_the_union_of_all_its_files(analyse):
    policy = analyse(
        SHARED,
        '[compartments]\npair = ["one", "two"]',
        vmlinux=CORE,
        one="void first(void) { a(1); b(1); c(1); }",
        two="void second(int x) { a(2); b(x); }",
        other="void third(void) { a(9); b(9); }",
    )
    assert rows(policy) == [
        "other > a arg0: 9",
        "other > b arg0: 9",
        "pair > a arg0: 1..2",
        "pair > c arg0: 1",
    ]


def test_calls_whose_arguments_cannot_be_seen_leave_no_check(analyse_each):
    module = """
    void (*hook)(int) = a;
    void direct(void) { a(1); b(1); c(1); h(1); }
    void by_pointer(int x) { hook(x); }
    void from_assembly(void) { asm volatile("call b"); }
    void tangled(int x) {
      if (x) goto middle;
      for (;;) { c(2); middle: if (unknown()) return; }
    }
    """
    found = rows(analyse_each(SHARED, vmlinux=CORE, m=module))
    # The optimiser may untangle the loop.
    assert [row for row in found if row != "m > c arg0: 1..2"] == ["m > h arg0: 1"]


def test_calls_that_are_up_to_the_compiler_leave_no_check(analyse):
    module = """
    int memcmp(const void *, const void *, size_t);
    static inline void choose(int x) { if (__builtin_constant_p(x)) a(x); else b(x & 3); }
    void run(int x, void *p, void *q) {
      choose(5);
      choose(x);
      if (__builtin_constant_p(x)) c(1); else c(2);
      if (memcmp(p, q, 300)) h(1);
    }
    """
    assert rows(analyse(SHARED, vmlinux=CORE, m=module)) == ["m > h arg0: 1"]


def test_a_function_that_no_input_defines_gets_the_sign_that_its_values_suggest(analyse):
    policy = analyse(SHARED, m="void run(void) { a(-1); a(3); b(0x80000000); }")
    assert rows(policy) == ["m > a arg0: -1, 3", f"m > b arg0: {2**31}"]


def test_results(analyse_each):
    module = """
    int status(int x) { return x > 5 ? -22 : unknown() ? -16 : 0; }
    int echoes(u32 x) { return x > 5 ? -22 : x; }
    u8 half(u8 x) { return x / 2; }
    int at_most_zero(void) { int err = unknown(); return err < 0 ? err : 0; }
    int anything(void) { return unknown(); }
    static noinline int helper(u32 x) { return x > 5 ? -22 : 0; }
    static noinline int busy(void) { return unknown() ? -16 : 0; }
    int without_input(void) { return busy(); }
    int after_helper(u32 x) { int err = helper(x); if (err) return err; unknown(); return 7; }
    """
    assert rows(analyse_each(SHARED, m=module)) == [
        "all > after_helper ret: -22, 7",
        "all > at_most_zero ret: -2147483648..0",
        "all > echoes ret: -22, 0..5",
        "all > half ret: 0..127",
        "all > status ret: -22, -16, 0",
        "all > without_input ret: -16, 0",
    ]


def test_many_constants_are_joined_where_they_are_closest(analyse):
    values = [n * n for n in range(2, 72)]
    module = f"void run(void) {{ {' '.join(f'a({value});' for value in values)} }}"
    (row,) = analyse(SHARED, vmlinux=CORE, m=module).query("checks")
    assert row["ranges"] == [[4, 64], *([value, value] for value in values[7:])]
    assert not row["exact"]
