"""The ranking, by what an object is and what it reaches."""

import tomllib

import pytest
from msgspec.structs import replace

import sample_policy as build
from bulkhead_policy import model, risks
from bulkhead_policy.diff import compare
from policy_strategies import HOSTILE_NAMES, hostile

ROOT_AT_ONCE = build.gate(40, "netfilter", "core", "commit_creds")


def scores(policy, kind=None):
    found = (risk for risk in risks.find(policy) if kind in (None, risk.kind))
    return {(risk.compartment, risk.object): risk.score for risk in found}


def adding(**tables):
    policy = build.sample()
    return replace(policy, **{k: (*getattr(policy, k), *rows) for k, rows in tables.items()})


def test_the_sample_has_its_risks_in_order():
    policy = adding(gates=[ROOT_AT_ONCE])
    assert [(r.kind, r.compartment, r.object) for r in risks.find(policy)] == [
        ("callee", "netfilter", "commit_creds"),
        ("file-pages", "e1000", "page data"),
        ("chain", "ipv6", "commit_creds"),
        ("credentials", "netfilter", "struct cred"),
        ("length", "ipv6", "nft_parse_register"),
        ("code-pointer", "e1000", "struct sk_buff"),
        ("code-pointer", "netfilter", "struct sk_buff"),
        ("blind-spot", "ipv6", "ipv6.ko"),
        ("length", "netfilter", "nft_parse_register"),
    ]


def test_a_field_that_decides_outranks_one_that_does_not_and_a_key_opens_all():
    inode = build.placement("struct inode", "mediate", ("core", "e1000", "netfilter"))
    writes = [
        build.write("e1000", inode, "i_mode", 0, 2, exact=False),
        build.write("netfilter", inode, "i_size", 8, 8),
    ]
    found = scores(adding(objects=[inode], writes=writes), "inode")
    assert found["e1000", "struct inode"] > 4 * found["netfilter", "struct inode"]
    shared = replace(
        inode,
        mode="share",
        members=("core", "e1000"),
        sharing_class="net",
        over_shared=("netfilter",),
    )
    assert set(scores(adding(objects=[shared]), "inode").values()) == {max(found.values())}


def test_what_a_rule_protects_is_a_risk_for_all_but_its_owner():
    table = build.placement("struct table", "mediate", ("netfilter", "e1000"), protected=True)
    policy = adding(objects=[table], writes=[build.write("e1000", table, "next", 0, 8)])
    assert list(scores(policy, "protected")) == [("e1000", "struct table")]


@pytest.mark.parametrize(("number", "is_risk"), [(40, True), (None, False)])
def test_a_powerful_callee_counts_only_with_the_cores_rights(number, is_risk):
    policy = adding(gates=[build.gate(number, "e1000", "core", "call_usermodehelper_exec")])
    assert bool(scores(policy, "callee")) == is_risk


def test_a_pointer_weighs_more_for_a_powerful_target():
    (pointer,) = build.sample().pointers
    targets = (*pointer.targets, model.Target("core", "commit_creds", None))
    worse = build.sample(pointers=(replace(pointer, targets=targets),))
    key = ("e1000", "struct sk_buff")
    assert scores(worse)[key] > scores(build.sample())[key] + 20


def test_a_chain_names_each_module_on_the_way_and_fades():
    state = build.placement("state", "mediate", ("ipv6", "far"), kind="global")
    policy = adding(
        compartments=[build.compartment("far")],
        gates=[ROOT_AT_ONCE],
        objects=[state],
        writes=[build.write("far", state, None, 0, 64)],
    )
    near, far = (risk for risk in risks.find(policy) if risk.kind == "chain")
    assert (far.compartment, far.through) == ("far", ("ipv6", "netfilter"))
    assert far.score < near.score < 100


def test_a_rule_that_checks_the_value_closes_a_length():
    check = build.check("nft_parse_register", "netfilter", ((0, 4),), origin="rule")
    assert scores(build.sample(), "length") and not scores(adding(checks=[check]), "length")


def test_names_stay_text_in_the_rules():
    name = "".join(HOSTILE_NAMES)
    found = [risk for risk in risks.find(hostile(name)) if risk.rule]
    rules = [(risk, tomllib.loads(risk.rule)) for risk in found]
    denials = [(risk, rule) for risk, file in rules for rule in file.get("deny", ())]
    assert denials and all(rule["source"] == risk.compartment for risk, rule in denials)


def test_diff_has_the_risks_that_come_and_go():
    old = build.sample()
    new = adding(gates=[build.gate(40, "e1000", "core", "commit_creds")])
    for first, second, change in ((old, new, ("added", True)), (new, old, ("removed", False))):
        (found,) = (c for c in compare(first, second) if c.kind == "risk")
        assert (found.change, found.widening, found.subject) == (*change, "commit_creds")
