"""The rules that an audit log leads to, and the explanation of its records."""

import json
import tomllib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import sample_policy as build
from bulkhead_policy import audit, model, rules
from bulkhead_policy.audit import Record
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.learn import learn, writing
from bulkhead_policy.why import records
from policy_strategies import HOSTILE_NAMES

POLICY = build.sample()


def wrote(object, offset=0, size=8, kind="write", compartment="ipv6", **keys):
    return Record(kind, compartment, "f+0x1/0x9", object, offset=offset, size=size, **keys)


def text(*logged, policy=POLICY):
    return "\n".join(writing.lines(learn(policy, logged)))


def allowed(*logged, policy=POLICY):
    return tomllib.loads(text(*logged, policy=policy)).get("allow", [])


def test_a_rule_follows_its_evidence_and_caution():
    assert text(wrote("struct sk_buff", 168, 2, field="protocol", count=1200)).splitlines() == [
        "",
        "# 1 rule proposed, 0 withheld, and 0 records that no rule fixes.",
        "",
        "# ipv6 wrote 2 bytes of struct sk_buff.protocol at offset 168: "
        "let through 1,200 times, at f+0x1/0x9",
        "# CAUTION: struct sk_buff is shared, so ipv6 joins net, which opens 1 object.",
        "[[allow]]",
        'source = "ipv6"',
        'object = "struct sk_buff"',
        'field = "protocol"',
    ]


@pytest.mark.parametrize(
    ("record", "keys"),
    [
        (wrote("jiffies", 0, 8), {"object": "jiffies", "offset": 0, "size": 8, "widen": True}),
        (wrote("nft_counter", 0, 64), {"object": "nft_counter"}),
        (wrote("struct sk_buff", 112, 4), {"object": "struct sk_buff", "field": "len"}),
        (
            wrote("local stack in module", 0, 2, owner="e1000"),
            {"object": "local stack in module", "owner": "e1000"},
        ),
        (Record("call", "ipv6", object="vfree.gated"), {"function": "vfree"}),
        (Record("call", "ipv6", object="vfree.constprop.0"), {"function": "vfree"}),
        # The monitor names only the first field of a longer store.
        (
            wrote("struct sk_buff", 112, 8, field="len"),
            {"object": "struct sk_buff", "offset": 112, "size": 8, "widen": True},
        ),
        (
            wrote("struct sk_buff", 128, 1, field="ip_summed"),
            {"object": "struct sk_buff", "offset": 128, "size": 1, "widen": True},
        ),
        (wrote("page data", 77, 3), {"object": "page data"}),
        (
            wrote("local a in f", 4, 0, "argument", function="mutex_lock", owner="core"),
            {"object": "local a in f", "owner": "core", "offset": 4, "size": 1, "widen": True},
        ),
        (
            wrote("struct e1000_adapter", kind="free", function="kfree", owner="e1000"),
            {"object": "struct e1000_adapter", "free": True},
        ),
        (Record("call", "ipv6", object="kfree"), {"function": "kfree"}),
        (Record("call", "ipv6", object="f", owner="e1000"), {"target": "e1000", "function": "f"}),
        (Record("load", "ipv6", object="ipv6", field="vfree"), {"function": "vfree"}),
    ],
)
def test_each_kind_gets_its_rule(record, keys):
    assert allowed(record) == [{"source": "ipv6", **keys}]


@pytest.mark.parametrize(
    "record",
    [
        wrote("struct cred", 4, 4),
        wrote("struct cred", kind="argument", function="memdup"),
        wrote("struct cred", kind="free", function="kfree"),
        wrote("init_cred", type="struct cred"),
        wrote("allocation in prepare_creds"),
        wrote("allocation in prepare_creds.constprop.0"),
        wrote("core_pattern", rule="the object is protected"),
    ],
)
def test_a_rule_for_a_protected_object_is_flagged_and_commented_out(record):
    site = model.Site("core", "kmalloc", "mediate", model.Evidence("cred.c", 3, "prepare_creds"))
    objects = [replace(o, sites=(site,)) if o is build.CRED else o for o in POLICY.objects]
    policy = build.sample(objects=tuple(objects))
    assert allowed(record, policy=policy) == []
    flag, _, rest = text(record, policy=policy).partition("# WITHHELD: ")[2].partition("\n")
    assert " is protected." in flag
    assert tomllib.loads(rest.replace("# ", ""))["allow"][0]["object"] == record.object


def test_a_store_that_may_be_to_an_array_in_a_union_is_left_to_the_analyzer():
    union = build.placement("union reply", "mediate", ("core",))
    writes = (build.write("core", union, "byte", 0, 1), build.write("core", union, "block", 0, 32))
    (rule,) = allowed(
        wrote(union.object, 0, 1), policy=build.sample(objects=(union,), writes=writes)
    )
    assert (rule.get("field"), rule["widen"]) == (None, True)


def test_a_tail_that_holds_a_protected_struct_is_withheld():
    host = build.placement(
        "host", "mediate", ("core",), parts=(model.Part("struct cred", None, 96),)
    )
    policy = build.sample(objects=(*POLICY.objects, host))
    assert "struct cred is protected" in text(wrote("host", 64, 8), policy=policy)
    assert len(allowed(wrote("host", 8, 8), policy=policy)) == 1


def test_a_rule_that_a_denial_may_cover_is_withheld():
    denial = model.Denial("e1*", None, None, "struct sk_buff", "len", 0, model.Evidence("r", 9))
    policy = build.sample(denials=(*POLICY.denials, denial))
    call = Record("call", "e1000", object="nft_gc", owner="netfilter")
    assert "[[deny]] at rules.toml:3" in text(call, policy=policy)
    assert allowed(call, wrote("struct sk_buff", compartment="e1000"), policy=policy) == []
    assert len(allowed(replace(call, owner="core"), wrote("struct sk_buff"), policy=policy)) == 2


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        (Record("lost", count=5), "The log was full"),
        (Record("return", "ipv6"), "look for a bug"),
        (Record("value", "ipv6", object="nft_parse_register", field="arg0"), "Fix the sender"),
        (wrote("struct sk_buff", kind="pointer", function="commit_creds"), "what corrupted it"),
        (wrote("a page table", kind="table"), "No rule opens a page table"),
        (wrote("new code", kind="instruction"), "bulkhead rewrite"),
        (wrote("code", kind="read"), "No rule makes code readable"),
        (wrote(None), "cannot name such memory"),
        (wrote(None, kind="free", rule="the memory is no live allocation"), "double free"),
        (wrote("the monitor", rule="only the monitor writes its own memory"), "No rule opens"),
        (wrote("jiffies", rule="the store runs past the object"), "an overflow"),
        (wrote("jiffies", 2**64 - 8), "corrupted pointer"),
        (Record("call", "ipv6", object="0xffff888000001000"), "No function lies there"),
        (Record("call", "ipv6", object="*"), "No function lies there"),
        (Record("call", "ipv6", object="kfree", rule="there is no free stack"), "out of stacks"),
        (Record("load", "core", object="x", rule="it was built without gates"), "kernel build"),
        (Record("call", "e1000", object="kfree"), "This policy allows it"),
        (wrote("struct sk_buff", 168, 2, compartment="e1000"), "This policy allows it"),
        (Record("newer", "ipv6"), "No rule applies"),
    ],
)
def test_what_no_rule_fixes_is_reported(record, advice):
    lesson = learn(POLICY, [record])
    ((said, quoted),) = lesson.unfixed.items()
    assert (lesson.proposals, quoted, advice in said) == ([], [record], True)
    assert f"# NO RULE: {said}.\n#   {record.summary()}" in text(record)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 8)), max_size=12), st.randoms())
def test_the_rules_cover_the_logged_bytes_once_and_no_others_in_any_order(stores, random):
    logged = [wrote("buffer", *store) for store in stores]
    spans = [range(r["offset"], r["offset"] + r["size"]) for r in allowed(*logged)]
    assert [byte for span in spans for byte in span] == sorted(
        {byte for offset, size in stores for byte in range(offset, offset + size)}
    )
    assert all(first.stop < second.start for first, second in pairwise(spans))
    assert text(*random.sample(logged, len(logged))) == text(*logged)


@pytest.mark.parametrize("name", [*HOSTILE_NAMES, '\n[[allow]]\nsource = "*"\x7f'])
def test_a_name_from_the_log_stays_text(name, tmp_path):
    record = Record("write", "ipv6", name, f"a{name}z", None, None, name, name, 0, 1)
    (tmp_path / "rules.toml").write_text(text(record))
    (rule,) = rules.load(tmp_path / "rules.toml").allow
    assert (rule.source, rule.object) == ("ipv6", f"a{name}z")


def test_logs_can_be_joined_and_saved_on_windows(tmp_path):
    line = json.dumps({"kind": "call", "compartment": "nf-tables", "object": "f", "count": 2})
    (tmp_path / "log").write_text(f"\ufeff{line}\r\n\r\n\ufeff{line}")
    assert audit.load(POLICY, tmp_path / "log") == [
        Record("call", "netfilter", object="f", count=4)
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"kind": "write", "compartment": "e10', "not a line of an audit log"),
        ('{"kind": "crossing", "source": "core"}', "it has no `compartment`"),
        ('{"kind": "write", "compartment": "ipv6", "offset": -1}', r"\$.offset"),
        ('{"kind": "write", "compartment": "e100"}', "no compartment 'e100'.*'e1000'"),
        ('{"kind": "lost", "x": ' + "[" * 30000, "nested too deeply"),
        (" x" * 40000, "longer than 65,536"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named(line, message, tmp_path):
    (tmp_path / "log").write_text(f'{{"kind": "lost", "count": 1}}\n{line}\n')
    with pytest.raises(BulkheadError, match=f"log:2: .*{message}"):
        audit.load(POLICY, tmp_path / "log")


def explained(record):
    (explanation,) = records.explain(POLICY, [record])
    return list(explanation.lines())


def test_a_write_is_explained_by_the_policy_and_ends_with_its_remedy():
    keys = {"field": "fsuid.val", "rule": "the object is protected", "denied": True}
    assert explained(wrote("struct cred", 28, 4, compartment="e1000", **keys)) == [
        "No: e1000 wrote 4 bytes of struct cred.fsuid.val at offset 28.",
        "  logged      denied 1 time, at f+0x1/0x9",
        "  because     the object is protected",
        "  policy      e1000 has no write to struct cred.fsuid.val: the analysis found none",
        "  others      by owning it: core",
        "  others      by a row: netfilter",
        "  object      type, owned by core",
        "  placement   mediate: for the tests",
        "  protected   it is never shared or transferred",
        '  remedy      [[allow]] with source = "e1000", object = "struct cred", '
        'field = "fsuid.val"',
        "  withheld    struct cred is protected",
    ]


@pytest.mark.parametrize(
    ("record", "line"),
    [
        (Record("call", "e1000", object="kfree"), "Yes: e1000 called kfree."),
        (Record("call", "e1000", object="nft_parse_register"), "rule        denies e1000 calls"),
        (Record("call", "netfilter", object="absent"), "netfilter has no gate to absent"),
        (
            Record("value", "ipv6", object="nft_parse_register", field="be32(arg1+4)"),
            "check       guard: be32(arg1+4) in 0..4, 8..23",
        ),
        (
            wrote("struct sk_buff", kind="pointer", field="destructor", function="evil"),
            "may hold    sock_wfree, e1000_open",
        ),
        (wrote("jiffies"), "policy      it has no row for jiffies"),
        (wrote("nft_counter", field="of.its.struct"), "ipv6 has no write to nft_counter, but"),
        (Record("lost", count=7), "No: the log lost 7 events."),
    ],
)
def test_each_kind_is_explained(record, line):
    assert line in "\n".join(explained(record))
