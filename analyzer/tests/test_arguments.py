"""What gates check of the pointers that a module passes."""

MUTEX = "struct mutex { long owner; }; void mutex_lock(struct mutex *);"
LOCKING = "int waiting; noinline void mutex_lock(struct mutex *m) { m->owner = ++waiting; }"


def uses(policy, function):
    return [row["uses"] for row in policy.query("gates", object=function)]


def grants(policy):
    return [(r["compartment"], r["right"], r["object"], r["field"]) for r in policy.query("grants")]


def test_a_lock_in_anothers_object_needs_a_grant_and_gives_no_write(analyse):
    policy = analyse(
        f"{MUTEX} struct bus {{ long id; struct mutex lock; }};",
        core=f"{LOCKING} struct bus main_bus;",
        a="""
        static struct mutex own;
        void f(struct bus *b) { mutex_lock(&b->lock); mutex_lock(&own); }
        """,
    )
    assert uses(policy, "mutex_lock") == [[[0, "writes"]]]
    assert grants(policy) == [("a", "hand", "struct bus", "lock.owner")]
    assert policy.query("writes", source="a") == []


def test_only_what_another_allocates_needs_a_grant_to_be_freed(analyse):
    policy = analyse(
        "struct theirs { long n; }; struct ours { long n; }; struct theirs *make(void);",
        core="struct theirs *make(void) { struct theirs *t = kmalloc(8, 0); t->n = 1; return t; }",
        a="""
        struct ours *kept;
        void f(void) { struct ours *o = kmalloc(8, 0); o->n = 1; kept = o; }
        void g(struct theirs *t, long any) { kfree(t); kfree(kept); kfree((void *)any); }
        """,
    )
    assert uses(policy, "kfree") == [[[0, "frees"]]]
    assert grants(policy) == [("a", "free", "struct theirs", None)]


def test_any_other_function_needs_a_grant_only_for_a_protected_object(analyse):
    policy = analyse(
        """
        struct cred { int usage; }; struct file { int usage; };
        void hold(struct cred *, struct file *, const char *);
        """,
        core="""
        int n;
        void hold(struct cred *c, struct file *f, const char *s) { n = *s, c->usage++, f->usage++; }
        """,
        a='void f(struct cred *c, struct file *f) { hold(c, f, "name"); }',
    )
    assert uses(policy, "hold") == [[[0, "changes"], [1, "changes"]]]
    assert grants(policy) == [("a", "hand", "struct cred", "usage")]


def test_a_rule_lets_a_module_free(analyse):
    rule = '[[allow]]\nsource = "a"\nobject = "struct theirs"\nfree = true'
    policy = analyse(
        "struct theirs { long n; };",
        core="void *make(void) { struct theirs *t = kmalloc(8, 0); t->n = 1; return t; }",
        a="void g(long any) { kfree((void *)any); }",
        rules=rule,
    )
    assert grants(policy) == [("a", "free", "struct theirs", None)]


def test_a_member_of_a_protected_struct_is_written_where_its_address_is_passed(analyse):
    policy = analyse(
        "struct frag { long page; int offset; }; struct cred { long uid; struct frag frag; };",
        core="int nothing;",
        a="""
        noinline void advance(struct frag *f) { f->offset++; }
        void f(struct cred *c) { advance(&c->frag); }
        """,
    )
    assert [row["field"] for row in policy.query("writes", object="cred")] == ["frag.offset"]
    assert grants(policy) == [("a", "hand", "struct cred", "frag.page")]


def pointees(policy, function):
    (gate,) = policy.query("gates", object=function)
    return [tuple(row.values()) for row in gate["pointees"]]


def test_a_pointer_to_a_struct_takes_those_that_code_takes_for_it(analyse):
    policy = analyse(
        """
        struct head { long a, b, c; }; struct full { struct head head; long more; };
        struct mini { long x, y, z; }; struct other { long p, q, r; };
        void touch(struct full *);
        """,
        core="""
        int n; struct mini small; struct other apart;
        noinline void touch(struct full *f) { f->head.a = ++n; }
        void punned(struct mini *m) { m->x = 1; touch((struct full *)m); }
        """,
        a="void f(struct full *f) { touch(f); }",
    )
    assert pointees(policy, "touch") == [
        (0, ["struct full", "struct head", "struct mini"], 0, False)
    ]


def test_a_buffer_has_the_length_that_follows_it_even_on_the_stack(analyse):
    head = "void fill(long a, long b, long c, long d, char *to, int flags, void *buf, unsigned len)"
    policy = analyse(
        f"{head}; void my_printf(char *, size_t, const char *, size_t);",
        core=f"""
        int n;
        {head} {{ *to = ++n; __builtin_memset(buf, flags, len); }}
        void my_printf(char *buf, size_t size, const char *text, size_t len) {{
            buf[size - 1] = text[len] + ++n;
        }}
        """,
        a='void f(char *p) { fill(0, 0, 0, 0, p, 0, p, 9); my_printf(p, 9, "x", 0); }',
    )
    assert pointees(policy, "fill") == [(4, [], 0, False), (6, [], 4, False)]
    assert pointees(policy, "my_printf") == [(0, [], 8, True)]


def test_bytes_that_are_no_array_of_the_core_need_a_grant(analyse):
    policy = analyse(
        "struct card { char revision, name[8]; }; void fetch(char *);",
        core="int n; struct card card; noinline void fetch(char *to) { *to = ++n; }",
        a="void f(struct card *c) { fetch(&c->revision); fetch(c->name); }",
    )
    assert grants(policy) == [("a", "hand", "struct card", "revision")]
