import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bulkhead
from bulkhead_analyzer.sharing import classes
from bulkhead_policy import keys


def placed(policy, name):
    (row,) = policy.query("transfers", object=name)
    return row


def test_a_hot_struct_is_shared_with_what_holds_it_and_what_lies_behind_it(analyse):
    policy = analyse(
        """
        struct pair { struct sk_buff first; long extra; };
        struct queue { struct sk_buff *next; long head, tail, bytes; };
        struct priv { long n; };
        """,
        core="""
        void f(struct pair *p) { p->extra = 1; }
        void *make(long n) { struct queue *q = kmalloc(sizeof(*q) + n, 0); return q; }
        """,
        a="void g(struct sk_buff *skb) { skb->len = 1; }",
        b="""
        void h(struct queue *q, struct sk_buff *skb) {
            q->head++, q->tail++, q->bytes += skb->len;
            ((struct priv *)(q + 1))->n = 1;
        }
        """,
    )
    found = {r["object"]: (r["mode"], r["members"]) for r in policy.query("transfers")}
    assert found == {
        "struct sk_buff": ("share", ["a", "core"]),
        "struct pair": ("share", ["a", "core"]),
        "struct queue": ("share", ["b", "core"]),
        "struct priv": ("share", ["b", "core"]),
    }
    assert [(row["key"], row["members"]) for row in policy.query("classes")] == [
        (15, ["a", "core"]),
        (14, ["b", "core"]),
    ]


@pytest.mark.parametrize(
    ("link", "parameter", "body", "mode"),
    [
        ("struct request *", "struct request *", "w->a++, w->b++, w->c++;", "share"),
        ("void *", "struct request *", "w->a++, w->b++, w->c++;", "mediate"),
        ("struct request *", "void *", "w->a++, w->b++, w->c++;", "mediate"),
        ("struct request *", "struct request *", "w->a++;", "mediate"),
    ],
)
def test_heat_follows_from_what_carries_data_and_not_from_a_name(
    analyse, link, parameter, body, mode
):
    policy = analyse(
        f"struct request {{ long n; }}; struct widget {{ {link} busy; long a, b, c; }};",
        core="void *make(void) { struct widget *w = kmalloc(sizeof(*w), 0); return w; }",
        a=f"void f(struct widget *w, {parameter} request) {{ {body} }}",
    )
    assert placed(policy, "widget")["mode"] == mode


def test_a_rare_write_is_mediated(analyse):
    policy = analyse(
        "struct settings { long a, b; };",
        core="void *make(void) { struct settings *s = kmalloc(16, 0); s->a = 1; return s; }",
        a="void f(struct settings *s) { s->b = 1; }",
    )
    row = placed(policy, "settings")
    assert (row["mode"], row["owner"], row["members"]) == ("mediate", "core", ["a", "core"])
    assert [(site["compartment"], site["mode"]) for site in row["sites"]] == [("core", "mediate")]


def test_page_data_is_transferred_for_the_bytes_that_are_written(analyse):
    policy = analyse(
        "struct buffer_head { long state; char *b_data; }; struct entry { u32 a, b, c; };",
        core="int nothing;",
        a="void f(struct buffer_head *bh) { ((struct entry *)bh->b_data)->b = 1; }",
    )
    row = placed(policy, "entry")
    assert (row["mode"], row["hosts"]) == ("transfer", ["page data"])
    assert row["pairs"] == [
        {"source": "core", "target": "a", "checks": [[4, 7]]},
        {"source": "a", "target": "core", "checks": [[0, 11]]},
    ]
    assert placed(policy, "page data")["members"] == ["a", "core"]


def test_a_protected_struct_stays_out_of_the_classes_with_what_holds_it(analyse):
    sources = {
        "shared": "struct cred { int uid; }; struct both { struct sk_buff skb; struct cred c; };",
        "core": "int nothing;",
        "a": "void f(struct both *b, struct sk_buff *skb) { b->skb.len = skb->len = 1; }",
    }
    policy = analyse(**sources)
    assert placed(policy, "sk_buff")["mode"] == "share"
    assert (placed(policy, "both")["mode"], placed(policy, "both")["protected"]) == (
        "mediate",
        True,
    )
    by_rule = analyse(**sources, rules='protect = ["sk_buff"]')
    assert (placed(by_rule, "sk_buff")["mode"], by_rule.query("classes")) == ("mediate", [])


def test_merged_classes_report_who_gains(analyse):
    modules = {f"m{n}": f"void f{n}(struct job{n % 4} *p) {{ p->n = 1; }}" for n in range(8)}
    policy = analyse(
        "struct page; struct vector { struct page *page; };"
        + "".join(f"struct job{n} {{ struct vector *data; long n; }};" for n in range(4)),
        core="".join(
            f"void *make{n}(void) {{ struct job{n} *p = kmalloc(16, 0);"
            "p->data->page = 0; return p; }"
            for n in range(4)
        ),
        **modules,
    )
    assert len(policy.query("classes")) == 3
    gains = sorted(len(row["over_shared"]) for row in policy.query("transfers"))
    assert gains == [0, 0, 2, 2]
    assert sorted(row["key"] for row in policy.query("spaces")) == list(range(5, 13))


WRITERS = st.dictionaries(
    st.frozensets(st.sampled_from("abcdefg"), min_size=2), st.integers(1, 9), max_size=12
)


@given(WRITERS, st.integers(1, 11))
def test_classes_fit_the_budget_and_keep_every_writer(weights, most):
    merged = classes.merge(weights, most)
    assert all(writers <= set(merged[writers].members) for writers in weights)
    distinct = set(merged.values())
    assert len({row.key for row in distinct}) == len(distinct) <= most
    assert all(row.key in keys.assignable()[-most:] for row in distinct)
    if len(weights) <= most:
        assert all(writers == set(merged[writers].members) for writers in weights)
    assert merged == classes.merge(dict(reversed(weights.items())), most)


@given(WRITERS.filter(lambda weights: len(weights) > 1))
def test_one_merge_among_relatives_is_the_cheapest(weights):
    weights = {writers | set("tuvwxyz"): weight for writers, weight in weights.items()}
    merged = classes.merge(weights, len(weights) - 1)
    cost = sum(n * (len(merged[writers].members) - len(writers)) for writers, n in weights.items())
    pairs = itertools.combinations(weights, 2)
    assert cost == min(sum(weights[w] * len((a | b) - w) for w in (a, b)) for a, b in pairs)


def test_a_set_joins_its_own_subsystem_before_a_smaller_one():
    queue, packets, inodes = map(frozenset, ("n", "nopqrstu", "fg"))
    merged = classes.merge({queue: 1, packets: 1, inodes: 1}, 2)
    assert merged[queue] == merged[packets] != merged[inodes]


def test_a_module_that_writes_packets_gets_no_pages_of_files(analyse):
    policy = analyse(
        "char *page_address(void *);",
        core="int nothing;",
        net="void f(struct sk_buff *skb, void *page) { *skb->data = *page_address(page) = 1; }",
        disk="void g(void *page) { *page_address(page) = 1; }",
    )
    assert placed(policy, "page data")["members"] == ["core", "disk"]
    assert placed(policy, "skb data")["members"] == ["core", "net"]


def test_a_local_without_pointers_is_shared_if_another_fills_it_for_each_packet(analyse):
    policy = analyse(
        """
        struct result { int flags; };
        struct cursor { struct net_device *at; };
        void receive(struct sk_buff *, struct result *), rare(int *);
        void next(struct sk_buff *, int *, struct cursor *);
        """,
        core="""
        int n;
        void next(struct sk_buff *skb, int *error, struct cursor *c) { *error = n++, c->at = 0; }
        void rare(int *count) { *count = n++; }
        int sys(void *skb) { struct result message; receive(skb, &message); return message.flags; }
        """,
        a="""
        void receive(struct sk_buff *skb, struct result *m) {
            int error, count;
            struct cursor cursor;
            next(skb, &error, &cursor), rare(&count);
            m->flags = error + count;
        }
        """,
    )
    rows = (row for row in policy.query("transfers") if row["kind"] == "local")
    assert {row["object"]: (row["mode"], row["members"]) for row in rows} == {
        "local message in sys": ("share", ["a", "core"]),
        "local error in receive": ("share", ["a", "core"]),
        "local cursor in receive": ("mediate", ["a", "core"]),
        "local count in receive": ("mediate", ["a", "core"]),
    }


@pytest.mark.parametrize(
    ("name", "faults", "mode"),
    [("settings", 500, "share"), ("settings", 5, "mediate"), ("cred", 500, "mediate")],
)
def test_a_profile_shares_what_faults_often_unless_it_is_protected(analyse, name, faults, mode):
    inputs = analyse.compile(
        f"struct {name} {{ long a, b; }};",
        core=f"void *make(void) {{ struct {name} *s = kmalloc(16, 0); s->a = 1; return s; }}",
        a=f"void f(struct {name} *s) {{ s->b = 1; }}",
    )
    line = {"kind": "fault", "compartment": "a", "object": f"struct {name}", "count": faults}
    (profile := analyse.folder / "stats").write_text(json.dumps(line))
    assert placed(bulkhead.analyze(inputs, crossings=profile, svf=False), name)["mode"] == mode


@pytest.mark.parametrize(
    ("allocation", "mode"),
    [("vmalloc(65536)", "share"), ("kmalloc(64, 0)", "mediate"), ("__alloc_percpu(4, 4)", "share")],
)
def test_untyped_memory_that_another_works_in_is_shared_only_if_large_or_per_cpu(
    analyse, allocation, mode
):
    policy = analyse(
        """
        struct stream { char *area; };
        void *vmalloc(long), *__alloc_percpu(long, long), unpack(struct stream *);
        """,
        core="int n; void unpack(struct stream *s) { s->area[n++] = 1; }",
        a=f"void start(struct stream *s) {{ s->area = {allocation}; unpack(s); }}",
    )
    row = placed(policy, "allocation in start")
    assert (row["mode"], row["members"]) == (mode, ["a", "core"])


@pytest.mark.parametrize(("member", "mode"), [("long", "share"), ("callback *", "mediate")])
def test_a_local_that_walks_through_data_is_shared_unless_it_leads_to_code(analyse, member, mode):
    policy = analyse(
        f"""
        typedef void callback(void);
        struct page; struct vector {{ struct page *page; }};
        struct place {{ struct vector *at; }};
        struct walk {{ struct place in; char *from, *to; long left, done, flags; {member} last; }};
        void advance(struct walk *, struct sk_buff *);
        """,
        core="int n; void advance(struct walk *w, struct sk_buff *skb) { w->left = n++; }"
        "void *page_of(struct walk *w) { return w->in.at->page; }",
        a="long f(struct sk_buff *skb) { struct walk w; advance(&w, skb); return w.left; }",
    )
    assert placed(policy, "local w in f")["mode"] == mode


def test_a_profile_adds_members_but_merges_no_class_and_moves_no_key():
    net, disks, files = (frozenset(["core", *names]) for names in ("abc", "def", "ghi"))
    needed, hot = {net: 300, disks: 200, files: 100}, frozenset(["core", "a", "b", "g"])
    before = classes.merge(needed, 3, {hot: 1})
    after = classes.merge(needed, 3, {hot: 1}, measured={hot})
    assert hot not in before and hot <= set(after[hot].members)
    assert all(after[members].key == before[members].key for members in needed)
    assert after[disks] == before[disks]
