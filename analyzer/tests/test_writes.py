"""One kernel idiom to a test, with the exact rows, whatever the compiler did to it."""

import pytest

DEVICE = """
struct stats { u64 packets, bytes; };
struct device {
    int id;
    atomic_t users;
    u64 state;
    struct stats stats;
    struct list_head node;
    unsigned up : 1, mode : 3, speed : 7;
    union { u32 raw; struct { u16 low, high; }; };
    char name[16];
    u32 table[8];
};
"""


def rows(policy, source="a", table="writes"):
    keys = ("object", "field", "offset", "size")
    return [tuple(row[key] for key in keys) for row in policy.query(table, source=source)]


def in_device(*fields):
    return [("struct device", *field) for field in fields]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("d->id = 1;", [("id", 0, 4)]),
        ("d->stats.bytes += n;", [("stats.bytes", 24, 8)]),
        ("d->high = n;", [("high", 54, 2)]),
        ("d->table[n] = 1;", [("table", 72, 32)]),
        ("d->table[3] = 1;", [("table", 72, 32)]),
        ("atomic_inc(&d->users);", [("users.counter", 4, 4)]),
        ("__atomic_fetch_add(&d->id, 1, __ATOMIC_SEQ_CST);", [("id", 0, 4)]),
        ("set_bit(n, &d->state);", [("state", 8, 8)]),
        ("if (test_bit(n, &d->state)) d->id = 1;", [("id", 0, 4)]),
        ("((struct { u64 x; } __attribute__((packed)) *)d->name)->x = n;", [("name", 56, 16)]),
        ("writel(n, &d->table[1]);", [("table", 72, 32)]),
        ("memcpy(d->name, &n, n);", [("name", 56, 16)]),
        ("memset(d, 0, sizeof(*d));", [(None, 0, 104)]),
        ("memset(&d->stats, 0, sizeof(d->stats));", [("stats", 16, 16)]),
    ],
)
def test_a_write_is_named_by_its_field(analyse_each, body, expected):
    policy = analyse_each(DEVICE, a=f"void f(struct device *d, long n) {{ {body} }}")
    assert rows(policy) == in_device(*expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("d->up = 1;", [("up", 48, [0, 1])]),
        ("d->mode = n;", [("mode", 48, [1, 3])]),
        ("d->speed = 0; d->up = n;", [("up", 48, [0, 1]), ("speed", 48, [4, 7])]),
    ],
)
def test_a_bit_field_does_not_take_in_its_neighbours(analyse_each, body, expected):
    policy = analyse_each(DEVICE, a=f"void f(struct device *d, long n) {{ {body} }}")
    assert [(r["field"], r["offset"], r["bits"]) for r in policy.query("writes")] == expected


def test_a_helper_writes_the_field_that_its_caller_names(analyse_each):
    policy = analyse_each(
        DEVICE,
        a="""
        static noinline void add(u64 *sum, u64 n) { *sum += n; }
        static noinline void count(u64 *sum) { add(sum, 1); }
        void f(struct device *d, u64 n) { add(&d->stats.bytes, n); count(&d->state); }
        """,
    )
    assert rows(policy) == in_device(("state", 8, 8), ("stats.bytes", 24, 8))


def test_container_of_leads_to_the_outer_struct(analyse_each):
    policy = analyse_each(
        DEVICE,
        a="""
        void f(struct list_head *node) {
            struct device *d = container_of(node, struct device, node);
            d->state = 1;
        }
        """,
    )
    assert rows(policy) == in_device(("state", 8, 8))


def test_a_list_helper_writes_the_entry_and_its_neighbours(analyse_each):
    policy = analyse_each(
        DEVICE, a="void f(struct device *d, struct list_head *all) { list_add(&d->node, all); }"
    )
    assert rows(policy) == [
        *in_device(("node.next", 32, 8), ("node.prev", 40, 8)),
        ("struct list_head", "next", 0, 8),
        ("struct list_head", "prev", 8, 8),
    ]


def test_private_data_behind_a_device_is_its_own_struct(analyse_each):
    policy = analyse_each(
        a="""
        struct adapter { u64 first, count; };
        void f(struct net_device *dev) {
            struct adapter *adapter = netdev_priv(dev);
            adapter->count++;
        }
        """
    )
    assert rows(policy) == [("struct adapter", "count", 8, 8)]
    assert policy.query("transfers", object="adapter")[0]["hosts"] == ["struct net_device"]


def test_a_recast_control_block_is_a_write_to_the_packet(analyse_each):
    policy = analyse_each(
        a="""
        struct control { u32 first, mark; };
        void f(struct sk_buff *skb) { ((struct control *)skb->cb)->mark = 1; }
        """
    )
    assert rows(policy) == [("struct sk_buff", "cb", 8, 48)]


def test_packet_data_is_a_buffer(analyse_each):
    policy = analyse_each(a="void f(struct sk_buff *skb, long n) { skb->data[n] = 1; }")
    assert rows(policy) == [("skb data", None, 0, None)]


def test_current_is_a_protected_task(analyse_each):
    policy = analyse_each(a="void f(void) { get_current()->__state = 1; }")
    assert rows(policy) == [("struct task_struct", "__state", 8, 4)]
    (task,) = policy.query("transfers", object="task_struct")
    assert (task["protected"], task["mode"], task["owner"]) == (True, "mediate", "core")


def test_per_cpu_data(analyse_each):
    policy = analyse_each(
        DEVICE + "extern u64 drops; extern struct stats totals;",
        core="DEFINE_PER_CPU(u64, drops); DEFINE_PER_CPU(struct stats, totals);",
        a="""
        void f(void) { this_cpu_inc(drops); this_cpu_ptr(&totals)->bytes++; }
        void g(struct stats *mine) { this_cpu_ptr(mine)->packets++; }
        """,
    )
    assert rows(policy) == [
        ("drops", None, 0, 8),
        ("struct stats", "packets", 0, 8),
        ("totals", "bytes", 8, 8),
    ]
    assert all(row["percpu"] for row in policy.query("writes"))


def test_structs_of_one_shape_stay_apart(analyse_each):
    policy = analyse_each(
        a="struct left { long x; }; void f(struct left *l) { l->x = 1; }",
        b="struct right { long y; }; void g(struct right *r) { r->y = 1; }",
    )
    assert rows(policy, "a") + rows(policy, "b") == [
        ("struct left", "x", 0, 8),
        ("struct right", "y", 0, 8),
    ]


def test_structs_of_one_name_stay_apart(analyse_each):
    policy = analyse_each(
        a="struct state { long x, y; }; void f(struct state *s) { s->y = 1; }",
        b="struct state { int z; }; void g(struct state *s) { s->z = 1; }",
    )
    assert [(r["file"], r["members"]) for r in policy.query("transfers")] == [
        ("a.c", ["a"]),
        ("b.c", ["b"]),
    ]


def test_a_struct_that_a_file_has_no_debug_info_for_is_named_from_another(analyse_each):
    policy = analyse_each(
        DEVICE + "extern struct device first, *chosen;",
        core="struct device first, *chosen;",
        a="void f(void) { first.stats.bytes = 1; chosen->state = 2; }",
    )
    assert rows(policy) == [("first", "stats.bytes", 24, 8), *in_device(("state", 8, 8))]


@pytest.mark.parametrize(
    "origin", ["&outside", "(struct holder *)number", "(struct holder *)fetch()"]
)
def test_a_struct_that_one_module_names_but_does_not_make_is_not_its_own(analyse, origin):
    policy = analyse(
        a=f"""
        struct inner {{ long a, b; }}; struct holder {{ long n; struct inner *inner; }};
        extern struct holder outside; void *fetch(void);
        void f(long number) {{ struct holder *h = {origin}; h->inner->b = 1; }}
        """
    )
    assert rows(policy) == [("struct inner", "b", 8, 8)]


def test_a_flexible_array_has_no_end(analyse_each):
    policy = analyse_each(
        a="struct set { long n; u32 items[]; }; void f(struct set *s, long i) { s->items[i] = 1; }"
    )
    assert rows(policy) == [("struct set", "items", 8, None)]


def test_own_variables_and_locals_have_no_rows(analyse_each):
    policy = analyse_each(
        DEVICE,
        a="""
        static int count;
        static struct stats own;
        static noinline void fill(volatile u64 *to) { *to = count; }
        long f(void) { u64 local; fill(&local); count++; own.bytes += local; return own.bytes; }
        """,
    )
    assert rows(policy) == []
    assert {(r["object"], r["mode"]) for r in policy.query("transfers")} >= {("count", "private")}


def test_both_writers_of_a_variable_have_rows(analyse_each):
    policy = analyse_each(
        a="int level; EXPORT_SYMBOL(level); void f(void) { level = 1; }",
        b="extern int level; void g(void) { level = 2; }",
    )
    assert rows(policy, "a") == rows(policy, "b") == [("level", None, 0, 4)]
    (level,) = policy.query("transfers")
    assert (level["owner"], level["members"], level["mode"]) == ("a", ["a", "b"], "mediate")


def test_a_callee_that_keeps_the_rights_writes_for_its_caller(analyse_each):
    policy = analyse_each(
        "void grow(struct sk_buff *skb); void clear(u32 *word);",
        core="void grow(struct sk_buff *skb) { skb->len++; } void clear(u32 *word) { *word = 0; }",
        a="void f(struct sk_buff *skb, struct net_device *dev) { grow(skb); clear(&dev->mtu); }",
    )
    assert rows(policy) == []
    assert [(r["object"], r["field"], r["via"]) for r in policy.query("borrowed-writes")] == [
        ("struct net_device", "mtu", "clear"),
        ("struct sk_buff", "len", "grow"),
    ]


def test_a_callback_writes_the_field_that_the_core_passes(analyse_each):
    policy = analyse_each(
        "struct ops { void (*get)(u32 *); }; void attach(const struct ops *, struct net_device *);",
        core="void attach(const struct ops *ops, struct net_device *dev) { ops->get(&dev->mtu); }",
        a="""
        static void get(u32 *out) { *out = 9; }
        static const struct ops ops = { get };
        void f(struct net_device *dev) { attach(&ops, dev); }
        """,
    )
    assert rows(policy) == [("struct net_device", "mtu", 20, 4)]


@pytest.mark.parametrize(
    "source", ["void f(u64 at) { *(int *)at = 1; }", "void f(int *p) { *p = 1; }"]
)
def test_a_write_that_cannot_be_named_is_unknown_and_not_none(analyse_each, source):
    policy = analyse_each(a=source)
    assert [(r["object"], r["exact"]) for r in policy.query("writes")] == [("unknown", False)]
    assert [(r["kind"], r["subject"]) for r in policy.query("blind-spots")] == [
        ("untyped-write", "f")
    ]


def test_evidence_is_the_line_that_uses_the_helper(analyse_each):
    policy = analyse_each(DEVICE, a="void f(struct device *d) {\n\natomic_inc(&d->users);\n}")
    (row,) = policy.query("writes")
    assert (row["evidence"], row["exact"]) == ({"file": "a.c", "line": 4, "function": "f"}, True)


def test_reads_are_listed_for_what_others_write(analyse_each):
    policy = analyse_each(
        DEVICE,
        a="long f(struct device *d, struct sk_buff *skb) { return d->id + d->state + skb->len; }",
        b="void g(struct device *d) { d->id = 1; }",
    )
    assert [(r["compartment"], r["object"], r["fields"]) for r in policy.query("reads")] == [
        ("a", "struct device", ["id", "state"])
    ]
