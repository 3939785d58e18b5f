"""What stays private, by types alone and with SVF."""

import pytest

import bulkhead
from bulkhead_analyzer.points_to import runtime
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache

SHARED = """
struct item { long value; struct item *next; void *cookie; struct list_head node; };
void publish(void *), lock(long *), fill(long *), inspect(struct item *), *fetch(void);
long peek(const long *);
"""
CORE = """
void *published; long locks;
void publish(void *p) { published = p; }
void *fetch(void) { return published; }
void lock(long *word) { locks++; *word = 1; }
void fill(long *word) { *word = 1; }
long peek(const long *word) { return *(const int *)word; }
void inspect(struct item *item) { published = item->next; }
"""
# The core knows this struct too, so its type says nothing.
TWO_ITEMS = """
static struct item *volatile first, *volatile second;
void f(void) {
    first = kmalloc(sizeof(struct item), 0);
    second = kmalloc(sizeof(struct item), 0);
    %s
}
"""


def modes(policy):
    sites = [site for row in policy.query("transfers") for site in row["sites"]]
    return [site["mode"] for site in sorted(sites, key=lambda site: site["evidence"]["line"])]


def written(policy):
    return [(row["object"], row["field"]) for row in policy.query("writes", source="a")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("kfree(first);", "private private"),
        ("publish(first);", "mediate private"),
        ("publish(&second->node);", "private mediate"),
        ("publish((void *)((u64)first ^ 0x550000000000));", "mediate private"),
        ("lock(&first->value);", "mediate private"),
        ("fill(&first->value); peek(&second->value);", "private private"),
        ("first->next = second; publish(first);", "mediate mediate"),
        ("first->next = second; publish(second);", "private mediate"),
        ("first->next = second; inspect(first);", "private mediate"),
        ("first->next = second; first->cookie = 0; publish(first->cookie);", "private private"),
        ("struct item *other = fetch(); other->next = second;", "private mediate"),
        ("publish(first); ((struct item *)fetch())->next->cookie = second;", "mediate mediate"),
        (
            "static struct list_head *volatile node; node = &first->node; first->next = second;"
            "publish(container_of(node, struct item, node)->next);",
            "private mediate",
        ),
        (
            "struct view { int low, high; void *link; }; first->next = second;"
            "publish(((struct view *)first)->link);",
            "private mediate",
        ),
        (
            "struct item *made = kmalloc(sizeof(*made), 0); publish(made); made->cookie = first;",
            "mediate private mediate",
        ),
        (
            "static struct item copy; first->next = second; memcpy(&copy, first, sizeof(copy));"
            "publish(&copy);",
            "private mediate",
        ),
    ],
)
@pytest.mark.parametrize("flavour", ["unoptimised", "O2"])
def test_svf_tells_allocation_sites_apart(analyse, flavour, body, expected):
    analyse.flavour = flavour
    policy = analyse(SHARED, svf=True, core=CORE, a=TWO_ITEMS % body)
    assert modes(policy) == expected.split()


def test_svf_removes_the_writes_that_types_cannot(analyse):
    source = TWO_ITEMS % "first->value = 1; second->cookie = 0; publish(second);"
    plain, tight = (analyse(SHARED, svf=svf, core=CORE, a=source) for svf in (False, True))
    assert written(plain) == [("struct item", "value"), ("struct item", "cookie")]
    assert written(tight) == [("struct item", "cookie")]
    assert (modes(plain), modes(tight)) == (["mediate", "mediate"], ["private", "mediate"])


@pytest.mark.parametrize("svf", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("extra", "is_private"),
    [
        ("", True),
        ("void g(void) { fill(&state->n); }", True),
        ("void g(void) { publish(state); }", False),
        ("void g(void) { lock(&state->n); }", False),
        ("struct own *g(void) { return state; }", False),
        ("void g(void **out) { *out = state; }", False),
        ("static void *volatile any; void g(void) { any = state; publish(any); }", False),
    ],
)
def test_a_struct_of_one_module_is_private_until_it_leaves(analyse, svf, extra, is_private):
    source = """
    struct own { long n; };
    static struct own *state;
    void f(void) { state = kmalloc(sizeof(*state), 0); }
    void bump(void) { state->n++; }
    """
    policy = analyse(SHARED, svf=svf, core=CORE, a=source + extra)
    assert modes(policy) == ["private" if is_private else "mediate"]
    assert (("struct own", "n") in written(policy)) != is_private


@pytest.mark.parametrize("svf", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_variables_and_locals_escape_when_their_address_does(analyse, svf):
    policy = analyse(
        SHARED,
        svf=svf,
        core=CORE,
        a="""
        static long kept, locked, parameter;
        static long *const entry __attribute__((used, section("__param"))) = &parameter;
        long f(void) {
            long filled, lent;
            fill(&filled); lock(&lent); fill(&kept); lock(&locked);
            return filled + lent + parameter;
        }
        """,
    )
    assert {r["object"]: r["mode"] for r in policy.query("transfers") if r["owner"] == "a"} == {
        "kept": "private",
        "locked": "mediate",
        "parameter": "mediate",
        "local lent in f": "mediate",
    }
    assert [(r["object"], r["mode"]) for r in policy.query("writes", source="core")] == [
        ("local lent in f", "mediate"),
        ("locked", "mediate"),
    ]


def test_svf_narrows_an_indirect_call(analyse):
    sources = {
        "a": """
        static void mine(void) {}
        static struct hook *volatile own;
        void f(void) { own = kmalloc(sizeof(*own), 0); own->run = mine; own->run(); }
        """,
        "b": "static void theirs(void) {} void g(struct hook *hook) { hook->run = theirs; }",
    }
    shared = "struct hook { long a, b; void (*run)(void); };"
    plain, tight = (analyse(shared, svf=svf, **sources) for svf in (False, True))
    assert [gate["function"] for gate in plain.query("gates", target="b", source="a")] == ["theirs"]
    assert tight.query("gates", target="b", source="a") == []


def lost(policy):
    spots = policy.query("blind-spots")
    return [(spot["compartment"], spot["detail"]) for spot in spots if spot["kind"] == "points-to"]


@pytest.fixture
def worker(monkeypatch, tmp_path):
    """Makes the worker run a shell command for jobs that hold an allocation, and SVF otherwise."""

    def replace(action):
        script = tmp_path / "worker.sh"
        script.write_text(f'cat >"$0.$$"; grep -q Import "$0.$$" && {action}; exec "$@" <"$0.$$"')
        command = ["sh", str(script), *runtime.command()]
        monkeypatch.setattr(runtime, "command", lambda: command)

    return replace


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "cause"), [("kill -SEGV $$", "crashed"), ("kill -XCPU $$", "out of time")]
)
def test_a_failed_worker_costs_one_module_its_precision(analyse, worker, action, cause):
    paths = analyse.compile(SHARED, core=CORE, a=TWO_ITEMS % "", b="void g(struct item *i) {}")
    assert modes(bulkhead.analyze(paths, cache=False)) == ["private", "private"]
    worker(action)
    policy = bulkhead.analyze(paths, cache=False)
    assert modes(policy) == ["mediate", "mediate"]
    ((compartment, detail),) = lost(policy)
    assert (compartment, cause in detail) == ("a", True)


@pytest.mark.slow
def test_the_memory_limit_is_real_and_a_failure_is_not_cached(analyse, monkeypatch, tmp_path):
    store = cache.Store(tmp_path / "store")
    monkeypatch.setattr(cache, "Store", lambda base: store)
    paths = analyse.compile(SHARED, core=CORE, a=TWO_ITEMS % "")
    monkeypatch.setenv("BULKHEAD_SVF_MEGABYTES", "1")
    assert [name for name, _ in lost(bulkhead.analyze(paths))] == ["a"]
    monkeypatch.delenv("BULKHEAD_SVF_MEGABYTES")
    assert lost(bulkhead.analyze(paths)) == []


def test_without_its_runtime_svf_is_a_blind_spot(analyse, monkeypatch, caplog):
    def refuse():
        raise BulkheadError("no network")

    monkeypatch.setattr(runtime, "command", refuse)
    policy = bulkhead.analyze(analyse.compile(SHARED, a=TWO_ITEMS % ""), cache=False)
    assert [name for name, _ in lost(policy)] == ["a"]
    assert "no network" in caplog.text


@pytest.mark.parametrize("value", ["0", "-1", "soon", "1e9"])
def test_a_mistyped_limit_is_named(analyse, monkeypatch, value):
    monkeypatch.setenv("BULKHEAD_SVF_SECONDS", value)
    with pytest.raises(BulkheadError, match="BULKHEAD_SVF_SECONDS"):
        analyse(svf=True, a="int n;")
