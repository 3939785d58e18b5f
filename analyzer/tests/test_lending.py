"""Hot helpers of the core that keep their caller's rights, and call on through its gates."""

import pytest

SHARED = """
    struct route { int users; void (*gone)(struct route *); int (*size)(void); };
    void drop(struct sk_buff *, struct route *), defer(struct route *, int);
    void other(struct sk_buff *, struct route *);
    """
DEFER = """
    int deferred;
    noinline void defer(struct route *r, int delay) { deferred += delay; }
    EXPORT_SYMBOL(defer);
    """
CALLER = "void f(struct sk_buff *skb, struct route *r) { drop(skb, r); }"
SOURCES = {
    "shared": SHARED,
    "core": f"""{DEFER}
        noinline void drop(struct sk_buff *skb, struct route *r) {{
            if (__builtin_expect(!--skb->len, 0)) {{ r->gone(r); defer(r, 9); }}
        }}
        void other(struct sk_buff *skb, struct route *r) {{ deferred++, drop(skb, r); }}
        """,
    "a": "void f(struct sk_buff *s, struct route *r) { drop(s, r); defer(r, 1); other(s, r); }",
    "b": "static void gone(struct route *r) {} void g(struct route *r) { r->gone = gone; }",
}


def gates(policy, source):
    return {(r["target"], r["function"]): r["switch"] for r in policy.query("gates", source=source)}


def test_its_calls_and_writes_become_the_callers(analyse):
    policy = analyse(**SOURCES)
    assert gates(policy, "a") == {
        ("b", "gone"): True,
        ("core", "defer"): True,
        ("core", "drop"): False,
        # It has its own copy of the call, with no gate.
        ("core", "other"): True,
    }
    written = policy.query("borrowed-writes", source="a")
    assert [(r["object"], r["field"], r["via"]) for r in written] == [
        ("struct sk_buff", "len", "drop")
    ]
    assert [(r["function"], r["calls"]) for r in policy.query("lent")] == [("drop", ["defer"])]
    # The module itself passes only 1, but the lent code passes 9 through the same gate.
    assert [row for row in policy.query("checks", object="defer") if row["source"] == "a"] == []


def test_a_compartment_that_a_rule_denies_something_is_lent_nothing(analyse):
    policy = analyse(**SOURCES, rules='[[deny]]\nsource = "a"\ntarget = "b"')
    assert gates(policy, "a") == {("core", f): True for f in ("defer", "drop", "other")}
    assert policy.query("lent") == []


def test_what_no_packet_or_block_passes_through_is_not_lent(analyse):
    policy = analyse(**SOURCES | {"a": "void f(void *s, struct route *r) { drop(s, r); }"})
    assert gates(policy, "a") == {("core", "drop"): True}


@pytest.mark.parametrize(
    ("body", "switches"),
    [
        ("if (!skb->len) defer(r, 1);", False),
        ("defer(r, 1);", True),
        ("if (!skb->len) hidden();", True),
        ("if (!skb->len) skb->data = kmalloc(8, 0);", True),
        ("if (!skb->len) kfree(skb);", True),
        ("if (!skb->len) deferred++;", True),
        ("if (!skb->len) bump(&deferred);", True),
    ],
)
def test_lending_must_save_switches_and_buy_no_rights(analyse, body, switches):
    core = f"""{DEFER}
        static noinline void hidden(void) {{ deferred = 0; }}
        noinline void bump(int *n) {{ ++*n; }}
        void drop(struct sk_buff *skb, struct route *r) {{ {body} }}
        """
    assert gates(analyse(SHARED, core=core, a=CALLER), "a")["core", "drop"] == switches


def test_a_callback_into_the_core_that_writes_nothing_keeps_the_rights(analyse):
    policy = analyse(
        SHARED,
        core="""
        int count;
        static int size(void) { return count; }
        static void gone(struct route *r) { r->users = 0; }
        void set(struct route *r) { r->size = size; r->gone = gone; }
        """,
        a="int f(struct route *r) { r->gone(r); return r->size(); }",
    )
    assert gates(policy, "a") == {("core", "gone"): True, ("core", "size"): False}
