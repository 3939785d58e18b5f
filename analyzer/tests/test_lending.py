"""Hot helpers of the core that keep their caller's rights, and call on through its gates."""

SOURCES = {
    "shared": """
        struct dst_entry { int users; void (*gone)(struct dst_entry *); int (*size)(void); };
        void dst_release(struct dst_entry *), defer(struct dst_entry *, int);
        void other(struct dst_entry *);
        """,
    "core": """
        int deferred;
        noinline void defer(struct dst_entry *d, int delay) { deferred += delay; }
        noinline void dst_release(struct dst_entry *d) {
            if (!--d->users) { d->gone(d); defer(d, 9); }
        }
        void other(struct dst_entry *d) { dst_release(d); }
        """,
    "a": "void f(struct dst_entry *d) { dst_release(d); defer(d, 1); other(d); }",
    "b": "static void gone(struct dst_entry *d) {} void g(struct dst_entry *d) { d->gone = gone; }",
}


def gates(policy, source):
    return {(r["target"], r["function"]): r["switch"] for r in policy.query("gates", source=source)}


def test_its_calls_and_writes_become_the_callers(analyse):
    policy = analyse(**SOURCES)
    assert gates(policy, "a") == {
        ("b", "gone"): True,
        ("core", "defer"): True,
        ("core", "dst_release"): False,
        # It has its own copy of the call, with no gate.
        ("core", "other"): True,
    }
    written = policy.query("borrowed-writes", source="a")
    assert [(r["object"], r["field"], r["via"]) for r in written] == [
        ("struct dst_entry", "users", "dst_release")
    ]
    assert [(r["function"], r["calls"]) for r in policy.query("lent")] == [
        ("dst_release", ["defer"])
    ]
    # The module itself passes only 1, but the lent code passes 9 through the same gate.
    assert [row for row in policy.query("checks", object="defer") if row["source"] == "a"] == []


def test_a_compartment_that_a_rule_denies_something_is_lent_nothing(analyse):
    policy = analyse(**SOURCES, rules='[[deny]]\nsource = "a"\ntarget = "b"')
    assert gates(policy, "a") == {("core", f): True for f in ("defer", "dst_release", "other")}
    assert policy.query("lent") == []


def test_one_that_allocates_is_not_lent(analyse):
    core = "void *last; void dst_release(struct dst_entry *d) { last = kmalloc(8, 0); }"
    policy = analyse(
        SOURCES["shared"], core=core, a="void f(struct dst_entry *d) { dst_release(d); }"
    )
    assert gates(policy, "a") == {("core", "dst_release"): True}


def test_a_callback_into_the_core_that_writes_nothing_keeps_the_rights(analyse):
    policy = analyse(
        SOURCES["shared"],
        core="""
        int count;
        static int size(void) { return count; }
        static void gone(struct dst_entry *d) { d->users = 0; }
        void set(struct dst_entry *d) { d->size = size; d->gone = gone; }
        """,
        a="int f(struct dst_entry *d) { d->gone(d); return d->size(); }",
    )
    assert gates(policy, "a") == {("core", "gone"): True, ("core", "size"): False}
