"""What a rules file does to a policy, and when it is refused."""

import pytest

from bulkhead import BulkheadError

SOURCES = {
    "shared": """
    struct hook { long calls, spare; void (*run)(void); char name[8]; };
    void nft_help(void), nft_idle(void), clock_tick(void);
    """,
    "core": "int ticks; void clock_tick(void) { ticks++; }",
    "nf_tables": """
    static volatile int n;
    void nft_help(void) { n++; } EXPORT_SYMBOL(nft_help);
    void nft_idle(void) { n--; } EXPORT_SYMBOL(nft_idle);
    static void run(void) { n = 0; }
    void attach(struct hook *hook) { hook->run = run; }
    """,
    "nft_ct": "void f(void) { nft_help(); clock_tick(); }",
    "e1000": "void g(struct hook *hook) { hook->calls++; hook->run(); }",
}


def gates(policy):
    return [(gate["source"], gate["target"], gate["function"]) for gate in policy.query("gates")]


def test_without_rules(analyse):
    assert gates(analyse(**SOURCES)) == [
        ("e1000", "nf_tables", "run"),
        ("nft_ct", "core", "clock_tick"),
        ("nft_ct", "nf_tables", "nft_help"),
    ]


def test_merged_modules_need_no_gate_between_them(analyse):
    policy = analyse(**SOURCES, rules='[compartments]\nnetfilter = ["nf-tables", "nft_*"]')
    assert gates(policy) == [("e1000", "netfilter", "run"), ("netfilter", "core", "clock_tick")]
    assert policy.query("compartments", source="nft_ct")[0]["modules"] == ["nf_tables", "nft_ct"]


def test_a_path_splits_the_core(analyse):
    policy = analyse(**SOURCES, rules='[compartments]\nclock = ["core.c"]')
    assert ("nft_ct", "clock", "clock_tick") in gates(policy)


def test_deny_removes_a_callback_and_is_remembered(analyse, tmp_path):
    policy = analyse(**SOURCES, rules='[[deny]]\nsource = "e1000"\ntarget = "nf_tables"')
    assert [gate for gate in gates(policy) if gate[0] == "e1000"] == []
    policy.save(tmp_path / "policy.json")
    assert '"removed":1,"evidence":{"file":"rules.toml","line":1}' in (
        (tmp_path / "policy.json").read_text()
    )


def test_allow_adds_a_function_or_all_exports_or_a_field(analyse):
    policy = analyse(
        **SOURCES,
        rules="""\
        [[allow]]
        source = "e1000"
        function = "clock_tick"
        [[allow]]
        source = "e1000"
        target = "nf_tables"
        [[allow]]
        source = "nft_ct"
        object = "hook"
        field = "spare"
        """,
    )
    found = policy.query("gates", source="e1000")
    assert [
        (gate["function"], gate["evidence"]["line"]) for gate in found if gate["kind"] == "call"
    ] == [
        ("clock_tick", 1),
        ("nft_help", 4),
        ("nft_idle", 4),
    ]
    (write,) = policy.query("writes", source="nft_ct")
    assert (write["field"], write["offset"], write["evidence"]["file"]) == (
        "spare",
        8,
        "rules.toml",
    )


def test_deny_removes_only_a_write_that_was_widened(analyse):
    source = "void f(struct hook *hook, long n) { memset(&hook->spare, 0, n); }"
    rule = '[[deny]]\nsource = "a"\nobject = "struct hook"\nfield = "run"'
    before, after = (analyse(SOURCES["shared"], rules, a=source) for rules in (None, rule))
    assert [row["field"] for row in before.query("writes")] == ["spare", "run", "name"]
    assert [row["field"] for row in after.query("writes")] == ["spare", "name"]


def test_a_function_that_writes_a_protected_struct_must_switch(analyse):
    sources = {
        "shared": "struct key { long n; }; void set(struct key *);",
        "core": "void set(struct key *key) { key->n = 1; }",
        "a": "void f(struct key *key) { set(key); }",
    }
    plain, guarded = (analyse(**sources, rules=rules) for rules in (None, 'protect = ["key"]'))
    assert [policy.query("gates")[0]["switch"] for policy in (plain, guarded)] == [False, True]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ('\nprotect = ["struct hok"]', ":2: .*no object 'struct hok'.*'struct hook'"),
        ('[compartments]\nx = ["nf_table"]', ":2: 'nf_table' matches no module.*'nf_tables'"),
        ('[compartments]\nx = ["net/*"]', ":2: 'net/\\*' matches no source file"),
        ('[compartments]\nx = ["core"]', ":2: the core cannot be moved whole"),
        ('[compartments]\nx = ["nf*"]\ny = ["nft_ct"]', ":3: .*'nft_ct' would be in both"),
        ('[[deny]]\nsource = "e100"\ntarget = "core"', ":1: .*no compartment 'e100'.*'e1000'"),
        ('[[deny]]\nsource = "nft_ct"\ntarget = "core"', ":1: this contradicts nft_ct.c:2"),
        ('[[deny]]\nsource = "e1000"\nobject = "hook"', ":1: this contradicts e1000.c:2.*calls"),
        ('[[deny]]\nsource = "e1000"\nobject = "hook"\nfield = "cals"', ":1: .*'calls'"),
        ('[[allow]]\nsource = "e1000"\nfunction = "nft_hlp"', ":1: .*no function.*'nft_help'"),
        ('[[allow]]\nsource = "core"\ntarget = "e1000"', ":1: 'e1000' exports nothing"),
        ('[[allow]]\nsource = "core"\nfunction = "clock_tick"', ":1: .*would not leave"),
    ],
)
def test_a_rule_that_matches_nothing_or_contradicts_the_code_names_its_line(
    analyse, rules, message
):
    with pytest.raises(BulkheadError, match=f"rules.toml{message}"):
        analyse(**SOURCES, rules=rules)
