"""`--base` adds modules to a policy, and renumbers nothing."""

import pytest

import bulkhead
from fake_modules import Modules, gates

pytestmark = pytest.mark.slow

SHARED = """
struct ops { int (*run)(struct sk_buff *); };
struct dev { int mtu, flags; };
int attach(const struct ops *), send(struct sk_buff *);
extern struct dev *first;
"""
KERNEL = {
    "core": """
    struct dev *first;
    int send(struct sk_buff *s) { s->len = 0; first->mtu = 1; return 0; }
    """,
    "bus": """
    static const struct ops *known;
    int attach(const struct ops *o) { known = o; return 0; }
    int poke(struct sk_buff *s) { s->cb[0] = 1; return known->run(s) + send(s); }
    """,
    "old": """
    static int run_old(struct sk_buff *s) { return first->mtu = 2; }
    static const struct ops ops = { run_old };
    int start_old(void) { return attach(&ops); }
    """,
}
ADDED = """
static int run(struct sk_buff *s) { s->cb[0] = 2; first->flags = 1; return send(s); }
static const struct ops ops = { run };
int start(void) { return attach(&ops); }
"""


@pytest.fixture
def kernel(analyse):
    return analyse.compile(SHARED, **KERNEL)


@pytest.fixture
def base(kernel, tmp_path):
    bulkhead.analyze(kernel, svf=False).save(tmp_path / "base.json")
    return tmp_path / "base.json"


def require_kept(base, policy):
    old = bulkhead.load(base)
    for table in ("compartments", "gates", "spaces", "writes", "checks"):
        assert [row for row in old.query(table) if row not in policy.query(table)] == []
    assert [(c["name"], c["key"]) for c in old.query("classes")] == [
        (c["name"], c["key"]) for c in policy.query("classes")
    ]
    assert policy.fingerprint == old.fingerprint


@pytest.mark.parametrize("with_kernel", [False, True])
def test_an_added_module_gets_what_a_whole_analysis_gives_it(analyse, kernel, base, with_kernel):
    added = analyse.compile(SHARED, added=ADDED)
    policy = bulkhead.analyze(added + kernel * with_kernel, base=base, svf=False)
    require_kept(base, policy)
    whole = bulkhead.analyze(added + kernel, svf=False)
    guessed = set() if with_kernel else {"core>added:run callback"}
    assert set(gates(policy)) == set(gates(whole)) | guessed
    assert policy.query("gates", source="added", target="bus")[0]["file"] == "bus.c"
    writes = policy.query("writes", source="added")
    assert [(w["object"], w["offset"], w["mode"]) for w in writes if w["exact"]] == [
        ("struct dev", 4, "mediate"),
        ("struct sk_buff", 8, "share"),
    ]
    assert "added" in policy.query("classes", object="sk_buff")[0]["members"]
    (pointer,) = policy.query("pointers", object="struct ops")
    assert [target["function"] for target in pointer["targets"]] == ["run", "run_old"]


def test_a_module_without_ir_is_called_back_by_what_it_imports_from(base, tmp_path):
    policy = bulkhead.analyze(
        Modules(tmp_path, f"struct sk_buff {{ char cb[8]; }}; {SHARED}")(added=ADDED), base=base
    )
    require_kept(base, policy)
    assert gates(policy, target="added") == ["bus>added:run callback", "core>added:run callback"]


def test_modules_can_be_added_in_turn_until_they_need_a_new_space(base, tmp_path):
    (path,) = Modules(tmp_path, f"struct sk_buff {{ char cb[8]; }}; {SHARED}")(added=ADDED)
    content = path.read_bytes()
    for number in range(12):
        path.write_bytes(content.replace(b"name=added", b"name=new%02d" % number))
        policy = bulkhead.analyze(path, base=base)
        require_kept(base, policy)
        policy.save(base)
    assert {row["space"] for row in policy.query("spaces")} == {0, 1}
    assert bulkhead.analyze(path, base=base) == policy


def test_what_does_not_fit_the_base_is_refused(analyse, base):
    def add(shared=SHARED, **sources):
        return bulkhead.analyze(analyse.compile(shared, **sources), base=base, svf=False)

    with pytest.raises(bulkhead.BulkheadError, match=r"base.json: has another build of 'old'"):
        add(old=ADDED)
    with pytest.raises(bulkhead.BulkheadError, match=r"base.json: has a struct dev of 8 bytes"):
        add(SHARED.replace("int mtu,", "int more, mtu,"), added=ADDED)
    with pytest.raises(bulkhead.BulkheadError, match="'bus' already, which added cannot join"):
        bulkhead.analyze(f"bus={analyse.compile(SHARED, added=ADDED)[0]}", base=base, svf=False)


@pytest.mark.parametrize(
    "rule", ['function = "send"', 'object = "struct dev"\nfield = "flags"'], ids=["call", "write"]
)
def test_the_denials_of_the_base_hold_for_an_added_module(analyse, kernel, tmp_path, rule):
    (rules := tmp_path / "rules.toml").write_text(f'[[deny]]\nsource = "o*"\n{rule}\n')
    bulkhead.analyze(kernel, rules=rules, svf=False).save(base := tmp_path / "base.json")
    with pytest.raises(bulkhead.BulkheadError, match=r"rules.toml:1, which contradicts other.c"):
        bulkhead.analyze(analyse.compile(SHARED, other=ADDED), base=base, svf=False)
