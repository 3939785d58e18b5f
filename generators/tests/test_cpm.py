"""The export is read back by the rules of the CPM format."""

import re
from urllib.parse import unquote

import pytest
import yaml
from hypothesis import given

import sample_policy as build
from bulkhead_generators import cpm
from bulkhead_policy import storage
from policy_strategies import HOSTILE_NAMES, hostile, policies

KINDS = {"GLOBAL", "HEAP", "STACK_FRAME", "STACK_REGION", "IO", "OTHER"}


def domains(listing, key, parts):
    """Return the split identifiers of each domain, having checked that none is listed twice."""
    names = [domain["name"] for domain in listing]
    members = [member for domain in listing for member in domain[key]]
    assert len(set(names)) == len(names)
    assert len(set(members)) == len(members)
    assert all(re.fullmatch(r"[A-Za-z0-9_.]+", name) for name in names)
    assert all(member.count("|") == parts - 1 for member in members)
    return {d["name"]: [tuple(map(unquote, m.split("|"))) for m in d[key]] for d in listing}


def read(policy):
    """Return the subjects of each domain, and the names that it may call, return to and write."""
    document = yaml.load(cpm.render(policy), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    assert list(document) == ["object_map", "subject_map", "privileges"]
    subjects = domains(document["subject_map"], "subjects", 2)
    objects = domains(document["object_map"], "objects", 4)
    assert all(parts[0] in KINDS for members in objects.values() for parts in members)
    assert sorted(row["principal"]["subject"] for row in document["privileges"]) == sorted(subjects)

    def allowed(names, among):
        return {parts[-1] for name in (among if names is None else names) for parts in among[name]}

    rights = {}
    for row in document["privileges"]:
        assert set(row) <= {"principal", "can_call", "can_return", "can_write"}
        writes = row["can_write"][0]["objects"] if "can_write" in row else None
        rights[row["principal"]["subject"]] = {
            "call": allowed(row.get("can_call"), subjects),
            "return": allowed(row.get("can_return"), subjects),
            "write": allowed(writes, objects),
        }
    return subjects, rights


def test_a_module_gets_its_gates_and_fields_and_no_more():
    subjects, rights = read(build.sample())
    own = {"e1000_probe", "e1000_init_module", "e1000_intr", "e1000_open"}
    assert rights["e1000"] == {
        "call": own | {"kfree", "skb_put"},
        "return": own | {"kfree", "skb_put"},
        "write": {
            "page data",
            "struct e1000_adapter",
            "struct sk_buff.ip_summed",
            "struct sk_buff.len",
            "struct sk_buff.protocol",
        },
    }
    assert rights["netfilter"]["call"] == {"kfree", "nft_gc", "nft_parse_register"}
    assert rights["netfilter"]["write"] == {"nft_counter", "struct cred.fsuid.val"}
    entry = next(name for name, held in subjects.items() if (build.E1000, "e1000_open") in held)
    assert rights[entry] == rights["e1000"]


def test_unknown_is_everything_and_none_is_nothing():
    _, rights = read(build.sample())
    assert rights["ipv6"]["write"] == set().union(*(row["write"] for row in rights.values()))
    assert read(build.empty())[1] == {"core": {"call": set(), "return": set(), "write": set()}}
    assert b"can_write:" in cpm.render(build.empty())


def test_a_whole_write_covers_the_fields():
    writes = (*build.sample().writes, build.write("netfilter", build.COUNTER, "bytes", 0, 8))
    assert "nft_counter.bytes" in read(build.sample(writes=writes))[1]["core"]["write"]


def test_a_write_to_unnamed_bytes_does_not():
    tail = (*build.sample().writes[1:], build.write("core", build.COUNTER, None, 56, 8))
    written = read(build.sample(writes=tail))[1]["core"]["write"]
    assert {name for name in written if "counter" in name} == {"nft_counter.(unnamed bytes)"}


def test_the_file_says_that_it_drops_the_checks():
    assert b"no value ranges, so this file drops the policy's 2 value" in cpm.render(build.sample())


def test_returns_that_are_too_many_to_list_are_left_open_and_that_is_said(monkeypatch, caplog):
    whole = read(build.sample())[1]["e1000"]
    monkeypatch.setattr(cpm, "MAX_RETURNS", 5)
    short = read(build.sample())[1]["e1000"]
    assert (short["call"], short["write"]) == (whole["call"], whole["write"])
    assert short["return"] > whole["return"]
    assert b"`can_return` is omitted" in cpm.render(build.sample())
    assert "leaves returns open" in caplog.text


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_a_name_stays_one_string(name):
    assert {f"kfree{name}", f"nft_gc{name}"} <= next(
        row["call"] for domain, row in read(hostile(name))[1].items() if domain[0] == "n"
    )


@pytest.mark.slow
@given(policies())
def test_every_callee_is_listed_whatever_the_names(policy):
    listed = {function for held in read(policy)[0].values() for _, function in held}
    assert listed == {gate.function for gate in policy.gates}


def test_each_compartment_of_the_demo_can_do_what_its_policy_says(demo_policy):
    policy = storage.load(demo_policy)
    _, rights = read(policy)
    assert all(gate.function in rights[gate.source]["call"] for gate in policy.gates)
    named = [write for write in policy.writes if write.field]
    assert all(f"{w.object}.{w.field}" in rights[w.compartment]["write"] for w in named)
