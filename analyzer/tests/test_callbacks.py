"""Function pointers that reach their calls in roundabout ways."""

import json

import pytest


def called(policy, source="core"):
    return sorted(gate["function"] for gate in policy.query("gates", source=source))


def targets(policy, name, field):
    (row,) = (r for r in policy.query("pointers") if (r["object"], r["field"]) == (name, field))
    return sorted(target["function"] for target in row["targets"])


TWO = "static int one(int n) { return n; } static int two(int n) { return -n; }"


@pytest.mark.parametrize(
    ("members", "call", "initialiser"),
    [
        ("int count; int (*run[])(int);", "run[i]", "{ 2, { one, two } }"),
        ("long count, flags; int (*run[])(int);", "run[i]", "{ 2, 0, { one, two } }"),
        (
            "int count; struct { int id; int (*run)(int); } rows[];",
            "rows[i].run",
            "{ 2, { { 1, one }, { 2, two } } }",
        ),
    ],
)
def test_callbacks_in_an_initialised_flexible_array(analyse_each, members, call, initialiser):
    policy = analyse_each(
        f"struct set {{ {members} }}; extern const struct set *known;",
        core=f"const struct set *known; int run(long i) {{ return known->{call}(1); }}",
        a=f"{TWO} static const struct set set = {initialiser}; void f(void) {{ known = &set; }}",
    )
    assert called(policy) == ["one", "two"]


@pytest.mark.parametrize("length", ["", "0", "1"])
@pytest.mark.parametrize("index", ["i", "3"])
def test_callbacks_that_are_stored_past_a_structs_end(analyse_each, length, index):
    policy = analyse_each(
        f"struct set {{ int count; int (*run[{length}])(int); }};"
        "struct host { long id; struct set set; };",
        core=f"int run(struct host *h, long i) {{ return h->set.run[{index}](1); }}",
        a=f"{TWO} void f(struct set *s) {{ s->run[0] = one; s->run[3] = two; }}",
    )
    assert called(policy) == ["one", "two"]


OPERATIONS = """
    struct ops { char *name; int (*issue)(int), (*stop)(int); const struct ops *parent; };
    extern const struct ops base, middle;
    void add(struct ops *), fill(void **to, void **from, int count);
    extern int slots;
"""
INHERITING = {
    "walked": """
        for (const struct ops *up = own->parent; up; up = up->parent) {
            void **from = (void **)up;
            for (void **to = (void **)own; to < (void **)own + slots; to++, from++)
                if (!*to) *to = *from;
        }""",
    "indexed": """
        for (const struct ops *up = own->parent; up; up = up->parent)
            for (int i = 0; i < slots; i++)
                if (!((u64 *)own)[i]) ((u64 *)own)[i] = ((u64 *)up)[i];""",
    "by-offset": """
        for (long at = 0; at < 8 * slots; at += 8)
            *(void **)((char *)own + at) = *(void **)((char *)own->parent->parent + at);""",
    "slot-by-slot": """
        for (long at = 8; at < 8 * slots; at += 8)
            memcpy((char *)own + at, (char *)own->parent->parent + at, 8);""",
    "by-helper": "fill((void **)own, (void **)own->parent->parent, slots);",
    "copied": "memcpy(own, own->parent->parent, 8 * slots);",
    "assigned": "*own = *own->parent->parent;",
}


@pytest.mark.parametrize("way", INHERITING)
def test_operations_are_inherited(analyse_each, way):
    policy = analyse_each(
        OPERATIONS,
        core=f"""
        struct ops *port;
        int slots = 3;
        void add(struct ops *own) {{ {INHERITING[way]} port = own; }}
        int submit(void) {{ return port->issue(1); }}
        """,
        helper="void fill(void **to, void **from, int n) { while (n--) to[n] = from[n]; }",
        lib="""
        static int base_issue(int n) { return n; }
        static int base_stop(int n) { return -n; }
        const struct ops base = { .issue = base_issue, .stop = base_stop };
        const struct ops middle = { .parent = &base };
        """,
        a="static struct ops ops = { .parent = &middle }; void f(void) { add(&ops); }",
    )
    assert [name for name in called(policy) if name != "fill"] == ["base_issue"]
    assert targets(policy, "struct ops", "issue") == ["base_issue"]


def test_an_embedded_table_is_filled_from_defaults(analyse_each):
    policy = analyse_each(
        "struct ops { int (*start)(int), (*stop)(int); };"
        "struct dev { long id[2]; struct ops ops; };"
        "struct driver { char *name; struct ops ops; }; extern int slots;",
        core="""
        void bind(struct dev *dev, struct driver *driver) {
            for (int i = 0; i < slots; i++) ((void **)&dev->ops)[i] = ((void **)&driver->ops)[i];
        }
        int stop(struct dev *dev) { return dev->ops.stop(1); }
        """,
        a=f'{TWO} struct driver driver = {{ "a", {{ one, two }} }};',
    )
    assert called(policy) == ["two"]


def test_empty_slots_are_filled_with_a_stub(analyse_each):
    policy = analyse_each(
        OPERATIONS + "void stub_out(struct ops *, void *);",
        core="""
        struct ops *port;
        void stub_out(struct ops *own, void *stub) {
            for (int i = 0; i < slots; i++) ((void **)own)[i] = stub;
            port = own;
        }
        int submit(void) { return port->issue(1); }
        """,
        a="static int stub(int n) { return 0; } struct ops ops;"
        "void f(void) { stub_out(&ops, stub); }",
    )
    assert targets(policy, "struct ops", "issue") == called(policy) == ["stub"]


def test_a_table_is_called_as_an_array(analyse_each):
    policy = analyse_each(
        "struct steps { int (*first)(int); long (*second)(char *); };",
        core="void run(struct steps *s, long i) { ((void (**)(long))s)[i](0); }",
        a="""
        static int first(int n) { return n; }
        static long second(char *p) { return *p; }
        void f(struct steps *s) { s->first = first; s->second = second; }
        """,
    )
    assert called(policy) == ["first", "second"]


@pytest.mark.parametrize(
    "result",
    [
        "(struct closure){ one, 0 }",
        "(struct closure){ one, data }",
        "data ? (struct closure){ one, 0 } : (struct closure){ 0, 0 }",
        "kept",
    ],
)
@pytest.mark.parametrize("more", ["", "long more;"], ids=["registers", "memory"])
def test_a_function_comes_back_in_a_struct(analyse_each, result, more):
    policy = analyse_each(
        f"struct closure {{ int (*call)(int); void *data; {more} }}; struct closure next(void *);",
        core="int run(void *data) { return next(data).call(1); }",
        a=f"""
        static int one(int n) {{ return n; }}
        {"struct closure kept = { one };" * (result == "kept")}
        struct closure next(void *data) {{ return {result}; }}
        """,
    )
    assert called(policy) == ["next", "one"]


def test_a_function_is_passed_in_a_struct(analyse_each):
    policy = analyse_each(
        "struct closure { long data; int (*call)(int); }; int run(struct closure);",
        core="int run(struct closure c) { return c.call(c.data); }",
        a="static int one(int n) { return n; } void f(void) { run((struct closure){ 1, one }); }",
    )
    assert called(policy) == ["one"]


PARAMETERS = """
    struct params { long size[4]; int (*compare)(int); };
    void keep(const struct params *), change(struct params *);
"""


@pytest.mark.parametrize(
    ("body", "reached"),
    [
        ("struct params p = mine; return p.compare(1);", []),
        ("struct params p = mine; if (other) p = *other; return p.compare(1);", ["theirs"]),
        ("struct params p = mine; change(&p); return p.compare(1);", ["theirs"]),
    ],
    ids=["own", "copied", "handed-out"],
)
def test_a_local_copy_holds_what_it_was_copied_from(analyse, body, reached):
    policy = analyse(
        PARAMETERS,
        core="void keep(const struct params *p) {} void change(struct params *p) {}",
        a=f"""
        static int own(int n) {{ return n; }}
        static const struct params mine = {{ .compare = own }};
        int f(struct params *other) {{ {body} }}
        """,
        b="static int theirs(int n) { return -n; }"
        "void g(struct params *p) { p->compare = theirs; }",
    )
    assert [g["function"] for g in policy.query("gates", source="a", target="b")] == reached


def test_a_pointer_that_is_printed_is_not_cast(analyse_each):
    policy = analyse_each(
        "int _printk(const char *, ...); void keep(void *);",
        core="static void *kept; void keep(void *p) { kept = p; }"
        "int run(void) { int (*call)(int) = kept; return call(1); }",
        a=f'{TWO} void f(void) {{ keep(one); _printk("%ps", two); }}',
    )
    assert called(policy) == ["one"]


def test_a_call_without_a_type_reaches_what_takes_the_structs_that_it_passes_on(analyse):
    policy = analyse(
        """
        struct base { long id; }; struct disk { struct base base; }; struct card { long id; };
        void keep(void *);
        """,
        core="""
        static void *probe; void keep(void *p) { probe = p; }
        void trace(struct disk *d) { ((void (*)(struct disk *))probe)(d); }
        """,
        a="""
        static void on_any(void *p) {}
        static void on_base(struct base *b) { b->id++; }
        static void on_card(struct card *c) { c->id++; }
        static void on_disk(struct disk *d) { d->base.id++; }
        void f(void) { keep(on_any); keep(on_base); keep(on_card); keep(on_disk); }
        """,
    )
    assert called(policy) == ["on_any", "on_base", "on_disk"]


def test_a_call_without_a_type_reaches_what_takes_the_struct_that_it_loads(analyse):
    policy = analyse(
        """
        struct disk { long id; }; struct card { long id; }; struct job { struct disk *disk; };
        void keep(void *);
        """,
        core="""
        static void *probe; void keep(void *p) { probe = p; }
        long trace(struct job *j) { ((void (*)(struct disk *))probe)(j->disk); return j->disk->id; }
        """,
        a="""
        static void on_card(struct card *c) { c->id++; }
        static void on_disk(struct disk *d) { d->id++; }
        void f(void) { keep(on_card); keep(on_disk); }
        """,
    )
    assert called(policy) == ["on_disk"]


def test_a_call_through_a_union_has_the_type_of_its_member(analyse):
    policy = analyse(
        "struct rule { long id; union { char *text; int (*check)(short *); }; };"
        " void keep(void *);",
        core="void keep(void *p) {} int run(struct rule *r) { return r->check(0); }",
        a="""
        static int check(short *n) { return *n; }
        static int other(long *n) { return *n; }
        void f(struct rule *r, void *p) { r->check = p; keep(check); keep(other); }
        """,
    )
    assert called(policy) == ["check"]


def test_a_callback_that_a_rule_allows_is_passed_the_calls_arguments(analyse):
    sources = {
        "shared": "typedef void walk(void (*)(void)); extern walk *known, *unknown;",
        "core": "walk *known, *unknown;",
        "a": "static void visit(void) {} void f(void) { known(visit); }",
        "b": "static void each(void (*visit)(void)) { visit(); } void g(void) { unknown = each; }",
    }
    assert analyse(**sources).query("gates") == []
    policy = analyse(**sources, rules='[[allow]]\nsource = "a"\nfunction = "each"')
    assert (called(policy, "a"), called(policy, "b")) == (["each"], ["visit"])


def test_a_pointer_of_the_cores_alone_is_listed_apart(analyse_each, tmp_path):
    policy = analyse_each(
        "struct job { int (*own)(int); int (*given)(int); };",
        core=f"""{TWO} void set(struct job *j) {{ j->own = one; }}
            int run(struct job *j) {{ return j->own(1) + j->given(2); }}""",
        a="static int three(int n) { return 3; } void f(struct job *j) { j->given = three; }",
    )
    assert [row["field"] for row in policy.query("pointers")] == ["given"]
    policy.save(tmp_path / "policy.json")
    (row,) = json.loads((tmp_path / "policy.json").read_text())["core_pointers"]
    assert (row["field"], [target["function"] for target in row["targets"]]) == ("own", ["one"])
