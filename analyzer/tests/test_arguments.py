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
