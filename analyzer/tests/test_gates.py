"""One way of calling to a test, with the exact gates, whatever the compiler did to it."""

import pytest


def gates(policy, **filters):
    found = policy.query("gates", **filters)
    return [(g["source"], g["target"], g["function"], g["kind"]) for g in found]


def callbacks(policy):
    return [(source, to, name) for source, to, name, kind in gates(policy) if kind != "call"]


def test_imports_go_to_whoever_defines_them(analyse_each):
    policy = analyse_each(
        "void helper(void), service(void), missing(void); extern int busy;",
        core="int busy; void service(void) { busy++; }",
        a="void f(void) { helper(); service(); missing(); }",
        b="static volatile int n; void helper(void) { n++; } EXPORT_SYMBOL(helper);",
    )
    assert [(g["id"], g["target"], g["function"], g["file"]) for g in policy.query("gates")] == [
        (0, "b", "helper", "b.c"),
        (2, "core", "missing", None),
        (4, "core", "service", "core.c"),
    ]
    assert [(r["kind"], r["subject"]) for r in policy.query("blind-spots")] == [
        ("undefined", "missing")
    ]


def test_init_and_exit_are_called_under_their_own_names_too(analyse_each):
    policy = analyse_each(
        core="int nothing;",
        a="""
        static int start(void) { return 0; } module_init(start);
        static void stop(void) {} module_exit(stop);
        """,
    )
    found = policy.query("gates", source="core")
    names = sorted(name for gate in found for name in (gate["function"], *gate["aliases"]))
    # The optimiser gives a static function the name of its alias.
    assert [name for name in names if name not in ("start", "stop")] == [
        "cleanup_module",
        "init_module",
    ]
    assert {(gate["kind"], gate["switch"]) for gate in found} == {("callback", True)}


def test_a_field_calls_only_what_is_stored_in_it(analyse_each):
    policy = analyse_each(
        """
        struct ops { int (*open)(int); int (*stop)(int); int (*unset)(int); };
        struct other { int (*open)(int); };
        void add(const struct ops *, const struct other *);
        """,
        core="""
        static const struct ops *known;
        const struct other *rest;
        void add(const struct ops *ops, const struct other *other) { known = ops; rest = other; }
        int run(void) { return known->open(1) + known->unset(2); }
        """,
        a="""
        static int a_open(int n) { return n + 1; }
        static int a_stop(int n) { return n + 2; }
        static int a_other(int n) { return n + 3; }
        static const struct ops ops = { a_open, a_stop, (void *)1 };
        static const struct other other = { a_other };
        void f(void) { add(&ops, &other); }
        """,
    )
    assert callbacks(policy) == [("core", "a", "a_open")]
    (gate,) = policy.query("gates", source="core")
    assert (gate["through"], gate["exact"]) == ("struct ops.open", True)
    assert [(r["kind"], r["subject"]) for r in policy.query("blind-spots")] == [
        ("no-target", "struct ops.unset")
    ]


def test_the_chain_of_fields_tells_embedded_structs_apart(analyse_each):
    policy = analyse_each(
        "struct hook { void (*run)(void); }; struct dev { long id; struct hook up, down; };",
        core="void raise(struct dev *d) { d->up.run(); }",
        a="""
        static volatile int n;
        static void on_up(void) { n = 1; }
        static void on_down(void) { n = 2; }
        void f(struct dev *d) { d->up.run = on_up; d->down.run = on_down; }
        """,
    )
    assert callbacks(policy) == [("core", "a", "on_up")]


def test_a_pointer_is_followed_through_arguments(analyse_each):
    policy = analyse_each(
        "void each(void (*visit)(int)), never(void (*visit)(int));",
        core="""
        static noinline void walk(void (*visit)(int), int n) { while (n--) visit(n); }
        void each(void (*visit)(int)) { walk(visit, 300); }
        void never(void (*visit)(int)) {}
        """,
        a="""
        static volatile int n;
        static void seen(int i) { n = i; }
        static void unseen(int i) { n = -i; }
        void f(void) { each(seen); never(unseen); }
        """,
    )
    assert callbacks(policy) == [("core", "a", "seen")]


def test_a_pointer_that_loses_its_type_is_matched_by_signature(analyse_each):
    policy = analyse_each(
        "void keep(void *);",
        core="""
        static void *kept;
        void keep(void *p) { kept = p; }
        void run(void) { void (*call)(long) = kept; call(1); }
        """,
        a="""
        static volatile long n;
        static void fits(long i) { n = i; }
        static int differs(char *p, char *q) { return *p + *q; }
        void f(void) { keep(fits); keep(differs); }
        """,
    )
    assert [(g["function"], g["exact"]) for g in policy.query("gates", source="core")] == [
        ("fits", False)
    ]


def test_a_table_on_the_stack_and_one_without_debug_info(analyse):
    policy = analyse(
        """
        struct control { int (*dump)(int); int (*done)(int); int size; };
        struct hooks { long id; void (*early)(void); void (*late)(void); };
        extern struct hooks hooks;
        int start(struct control *);
        """,
        core="struct hooks hooks; int start(struct control *c) { return c->dump(1); }",
        a="""
        static int dump(int n) { return n; }
        static int done(int n) { return -n; }
        static void early(void) {}
        static void late(void) {}
        int f(void) {
            struct control c = { dump, done, 1 };
            hooks.early = early; hooks.late = late;
            return start(&c);
        }
        """,
        b="void g(void) { hooks.late(); }",
    )
    assert callbacks(policy) == [("b", "a", "late"), ("core", "a", "dump")]
    assert all(gate["exact"] for gate in policy.query("gates"))


def test_an_interrupt_handler(analyse_each):
    policy = analyse_each(
        "int request_threaded_irq(int, int (*)(int, void *), int (*)(int, void *));",
        a="""
        static int handle(int irq, void *data) { return 1; }
        static int thread(int irq, void *data) { return 2; }
        int f(void) { return request_threaded_irq(1, handle, thread); }
        """,
    )
    assert gates(policy, source="core") == [
        ("core", "a", "handle", "interrupt"),
        ("core", "a", "thread", "callback"),
    ]


def test_a_static_call_goes_to_its_first_and_its_later_targets(analyse_each):
    policy = analyse_each(
        """
        struct static_call_key { void *func; };
        extern struct static_call_key __SCK__tick;
        int __SCT__tick(int), first(int);
        void __static_call_update(struct static_call_key *, void *, void *);
        """,
        core="""
        int ticks;
        int first(int n) { return ticks += n; }
        struct static_call_key __SCK__tick = { first };
        """,
        a="int f(void) { return __SCT__tick(1); }",
        b="""
        static int later(int n) { return n * 2; }
        void g(void) { __static_call_update(&__SCK__tick, __SCT__tick, later); }
        """,
    )
    assert gates(policy, source="a") == [
        ("a", "b", "later", "callback"),
        ("a", "core", "__SCT__tick", "call"),
        ("a", "core", "first", "callback"),
    ]


def test_a_call_that_only_assembly_makes(analyse_each):
    policy = analyse_each(
        a="""
        int f(int *user) {
            int error;
            asm volatile("call __get_user_%P2" : "=a"(error) : "0"(user), "i"(sizeof(*user)));
            return error;
        }
        """
    )
    assert gates(policy) == [("a", "core", "__get_user_4", "call")]


def test_a_call_behind_a_static_key(analyse_each):
    policy = analyse_each(
        "void rare(void); extern int key;",
        a="""
        void f(void) {
            asm goto("1: nop\\n.pushsection __jump_table, \\"aw\\"\\n.quad 1b, %l[on], %c0\\n"
                     ".popsection" : : "i"(&key) : : on);
            return;
        on: rare();
        }
        """,
    )
    assert gates(policy) == [("a", "core", "rare", "call")]
    assert policy.query("writes") == []


def test_dead_arms_and_addresses_are_no_calls(analyse_each):
    policy = analyse_each(
        "void __compiletime_assert_7(void), __bad_size(void), compared(void), live(int);",
        a="""
        static inline void put(int n) {
            if (__builtin_constant_p(n) && n > 4) __compiletime_assert_7();
            switch (sizeof(n)) { case 4: live(n); break; default: __bad_size(); }
        }
        int f(int n, void *p) { put(n); put(2); return p == compared; }
        """,
    )
    assert gates(policy) == [("a", "core", "live", "call")]


def test_a_long_copy_calls_the_library_with_the_callers_rights(analyse_each):
    policy = analyse_each(
        a="struct big { long n[200]; }; void f(struct big *to, struct big *from) { *to = *from; }"
    )
    assert [(g["function"], g["switch"], g["id"]) for g in policy.query("gates")] == [
        ("memcpy", False, None)
    ]


def test_static_names_repeat(analyse_each):
    user = "static int probe(void) {{ return {}; }} void f{}(void) {{ add(probe); }}"
    policy = analyse_each(
        "void add(int (*)(void));",
        core="void add(int (*probe)(void)) { probe(); }",
        a=user.format(1, 1),
        b=user.format(2, 2),
    )
    assert [(g["function"], g["file"]) for g in policy.query("gates", source="core")] == [
        ("probe", "a.c"),
        ("probe", "b.c"),
    ]


@pytest.mark.parametrize(
    ("body", "switches"),
    [
        ("return skb->len;", False),
        ("return skb->len += 4;", False),
        ("bump(&skb->len); return 0;", False),
        ("return ++total;", True),
        ("bump(&total); return 0;", True),
        ("return skb->data[0]++;", True),
        ("schedule(); return 0;", True),
        ("skb->destructor(skb); return 0;", True),
        ("return get_current()->__state = 0;", True),
    ],
)
def test_only_a_function_that_writes_what_it_is_given_keeps_the_rights(
    analyse_each, body, switches
):
    policy = analyse_each(
        "int service(struct sk_buff *skb); void schedule(void);",
        core=f"""
        u32 total;
        noinline void bump(u32 *n) {{ ++*n; }}
        int service(struct sk_buff *skb) {{ {body} }}
        """,
        a="int f(void *not_for_each_packet) { return service(not_for_each_packet); }",
    )
    (gate,) = policy.query("gates")
    assert (gate["switch"], gate["id"] is not None) == (switches, switches)


def test_a_pointer_that_one_writes_and_another_calls_has_its_targets(analyse_each):
    policy = analyse_each(
        core="void consume(struct sk_buff *skb) { skb->destructor(skb); }",
        a="""
        static void release(struct sk_buff *skb) { skb->len = 0; }
        void f(struct sk_buff *skb) { skb->destructor = release; }
        """,
    )
    (row,) = policy.query("pointers")
    assert (row["object"], row["field"], row["offset"]) == ("struct sk_buff", "destructor", 64)
    assert (row["writers"], row["callers"], row["constant"]) == (["a"], ["core"], False)
    assert row["targets"] == [{"compartment": "a", "function": "release", "file": "a.c"}]
