"""What a failed call answers, and whether a fenced module is refused it."""

import pytest


def failures(policy):
    return {g["function"]: (g["failure"], g["fenced"]) for g in policy.query("gates", target="a")}


@pytest.mark.parametrize(
    ("result", "own", "peer", "expected"),
    [
        ("int", "n ? -22 : 0", "0", ("error", True)),
        ("int", "0", "n ? -22 : 0", ("error", True)),
        ("int", "0", "relayed(n)", ("error", True)),
        ("int", "n ? 1 : 0", "1", ("zero", False)),
        ("unsigned", "n ? -1 : 0", "1", ("zero", False)),
        ("unsigned", "n + 1", "n + 2", (None, False)),
        ("_Bool", "n", "n", ("zero", False)),
        ("char *", '"a"', 'n ? "b" : (char *)(long)relayed(n)', ("error", True)),
        ("char *", '"a"', 'n ? "b" : 0', ("zero", False)),
        ("char *", '"a"', '"b"', (None, False)),
    ],
)
def test_an_answer_is_one_that_the_callers_already_get(analyse, result, own, peer, expected):
    policy = analyse(
        f"struct ops {{ {result} (*run)(int); }}; int relayed(int);",
        core=f"""int relayed(int n) {{ return n ? -5 : n; }}
        static {result} peer(int n) {{ return {peer}; }} const struct ops cores = {{ peer }};
        {result} run(struct ops *ops) {{ return ops->run(1); }}""",
        a=f"static {result} own(int n) {{ return {own}; }} const struct ops its = {{ own }};",
    )
    assert failures(policy) == {"own": expected}


def test_a_fence_lets_through_what_releases_something(analyse):
    policy = analyse(
        """struct page { long flags; }; struct mutex { long owner; };
        void mutex_lock(struct mutex *), mutex_unlock(struct mutex *), drop(struct sk_buff *);
        struct ops {
          int (*open)(struct mutex *), (*abort)(struct mutex *), (*close)(int);
          int (*read)(struct page *), (*receive)(struct sk_buff *), (*ask)(struct sk_buff *);
          void (*put)(void);
        };""",
        core="""noinline void __kfree_skb(struct sk_buff *p) { p->len = 0; }
        void drop(struct sk_buff *p) { __kfree_skb(p); }
        int run(struct ops *o) {
          o->close(0), o->put();
          return o->open(0) || o->abort(0) || o->read(0) || o->receive(0) || o->ask(0);
        }""",
        a="""static int open(struct mutex *m) { mutex_lock(m), mutex_unlock(m); return -5; }
        static int abort_(struct mutex *m) { mutex_unlock(m); return -5; }
        static int close(int n) { return -5; }
        static int read(struct page *p) { return -5; }
        static int receive(struct sk_buff *p) { drop(p); return -5; }
        static int ask(struct sk_buff *p) { return p->len ? -5 : 0; }
        static void put(void) {}
        const struct ops its = { open, abort_, close, read, receive, ask, put };""",
    )
    assert {name for name, (_, fenced) in failures(policy).items() if fenced} == {"open", "ask"}
    assert len(failures(policy)) == 7


def test_some_pointers_have_answers_of_their_own(analyse):
    policy = analyse(
        """struct napi_struct { int (*poll)(int); }; struct timer_list { void (*function)(void); };
        struct notifier_block { int (*notifier_call)(long); };""",
        core="""int run(struct napi_struct *n, struct timer_list *t, struct notifier_block *b) {
          return t->function(), n->poll(1) + b->notifier_call(1);
        }""",
        a="""static int poll(int n) { return n; } static void tick(void) {}
        static int notify(long n) { return -12; }
        void f(struct napi_struct *n, struct timer_list *t, struct notifier_block *b) {
          n->poll = poll, t->function = tick, b->notifier_call = notify;
        }""",
    )
    expected = {"poll": ("poll", True), "tick": ("zero", True), "notify": ("zero", False)}
    assert failures(policy) == expected
