"""The export is read back by the rules of the CPM format."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from hypothesis import given
from msgspec.structs import replace

import sample_policy as build
from bulkhead_generators import cpm
from bulkhead_policy import storage, validate
from bulkhead_policy.model import Evidence, Lent, Site
from large_policy import large
from policy_strategies import HOSTILE_NAMES, hostile, policies

ROOT = Path(__file__).parents[2]
SUBJECT = re.compile(r"[^|]+\|[^|]+")
#: HEAP has a line and no name, and may have a field. OTHER may not. GLOBAL and STACK_REGION need a
#: line that a policy does not have.
OBJECT = re.compile(r"HEAP\|[^|]+\|[1-9]\d*\|(\.[A-Za-z_]\w*)*|OTHER\|[^|]*\|\|[^|.]+")
ADAPTER_SITE = f"HEAP|{build.E1000}|10|"
SKB_C = "net/core/skbuff.c"


def domains(listing, key, form):
    """Return the identifiers of each domain, having checked that none is listed twice."""
    names = [domain["name"] for domain in listing]
    members = [member for domain in listing for member in domain[key]]
    assert all(set(domain) == {"name", key} for domain in listing)
    assert len(set(names)) == len(names)
    assert len(set(members)) == len(members)
    assert all(re.fullmatch(r"[A-Za-z0-9_.]+", name) and name != "all" for name in names)
    assert [member for member in members if not form.fullmatch(member)] == []
    return {domain["name"]: domain[key] for domain in listing}


def short(identifier):
    """Return a HEAP identifier whole, and of any other the name as a policy spells it."""
    name = identifier.split("|")[-1]
    if identifier.startswith("OTHER|") and identifier.count("|") == 3:
        return unquote(name.replace("/", "."))
    return identifier if identifier.count("|") == 3 else unquote(name)


def read(policy):
    """Return the subjects of each domain, and what it may call, return to, read and write."""
    assert validate.problems(policy) == []
    document = yaml.load(cpm.render(policy), yaml.CSafeLoader)
    assert list(document) == ["object_map", "subject_map", "privileges"]
    subjects = domains(document["subject_map"], "subjects", SUBJECT)
    objects = domains(document["object_map"], "objects", OBJECT)
    assert not set(subjects) & set(objects)
    assert sorted(row["principal"]["subject"] for row in document["privileges"]) == sorted(subjects)
    known = {}

    def allowed(names, among):
        assert isinstance(names, list)
        if id(names) not in known:
            known[id(names)] = {short(member) for name in names for member in among[name]}
        return known[id(names)]

    rights, all_code = {}, list(subjects)
    for row in document["privileges"]:
        assert set(row) - {"can_return"} == {"principal", "can_call", "can_read", "can_write"}
        (reads,), (writes,) = row["can_read"], row["can_write"]
        assert reads == {"objects": list(objects)}
        rights[row["principal"]["subject"]] = {
            "call": allowed(row["can_call"], subjects),
            "return": allowed(row.get("can_return", all_code), subjects),
            "read": allowed(reads["objects"], objects),
            "write": allowed(writes["objects"], objects),
        }
    return subjects, rights


def listed(policy):
    return {member for members in read(policy)[0].values() for member in members}


def with_sites(skb, cred=(), **tables):
    """The sample policy, with allocation sites for `struct sk_buff` and `struct cred`."""
    changed = (replace(build.SKB, sites=tuple(skb)), replace(build.CRED, sites=tuple(cred)))
    return build.sample(objects=(build.COUNTER, build.PAGE, *changed), **tables)


def site(line, file=SKB_C, compartment="core", mode="share", allocator="kmalloc"):
    return Site(compartment, allocator, mode, Evidence(file, line, "make"))


def heap(policy, domain, right="write"):
    return {name for name in read(policy)[1][domain][right] if name.startswith("HEAP|")}


def test_a_module_gets_its_gates_and_fields_and_no_more():
    subjects, rights = read(build.sample())
    own = {"e1000_probe", "e1000_init_module", "e1000_intr", "e1000_open"}
    assert rights["e1000"]["call"] == rights["e1000"]["return"] == own | {"kfree", "skb_put"}
    assert rights["e1000"]["write"] == {
        ADAPTER_SITE,
        "page data",
        "struct e1000_adapter",
        "struct sk_buff.ip_summed",
        "struct sk_buff.len",
        "struct sk_buff.protocol",
    }
    assert rights["netfilter"]["call"] == {"kfree", "nft_gc", "nft_parse_register"}
    assert rights["netfilter"]["write"] == {"nft_counter", "struct cred.fsuid.val"}
    entry = next(name for name, held in subjects.items() if f"{build.E1000}|e1000_open" in held)
    assert rights[entry] == rights["e1000"]


def test_unknown_is_everything_and_none_is_nothing():
    _, rights = read(build.sample())
    assert rights["ipv6"]["write"] == rights["ipv6"]["read"] > rights["core"]["write"]
    assert not any(read(build.empty())[1]["core"].values())


def test_unconfined_calls_list_every_domain():
    free = tuple(replace(row, confined=()) for row in build.sample().compartments)
    policy = build.sample(compartments=free)
    rights = read(policy)[1]["ipv6"]
    assert rights["call"] == rights["return"] == set(map(short, listed(policy)))
    assert b"can_return:" in cpm.render(policy)


def test_a_whole_write_covers_the_fields():
    writes = (*build.sample().writes, build.write("netfilter", build.COUNTER, "bytes", 0, 8))
    assert "nft_counter.bytes" in read(build.sample(writes=writes))[1]["core"]["write"]


def test_a_write_to_unnamed_bytes_does_not():
    tail = (*build.sample().writes[1:], build.write("core", build.COUNTER, None, 56, 8))
    written = read(build.sample(writes=tail))[1]["core"]["write"]
    assert {name for name in written if "counter" in name} == {"nft_counter.(unnamed bytes)"}


@pytest.mark.parametrize("kind", ["global", "local", "allocation", "type", "buffer", "unknown"])
def test_what_has_no_line_is_other_and_its_name_is_no_field(kind):
    placed = build.placement("f.once", "mediate", ("core", "e1000"), kind=kind, file="a.c")
    policy = build.sample(
        objects=(placed,), writes=(build.write("e1000", placed, "a.b", 0, 4),), grants=()
    )
    found = re.findall(rb"\w+\|a\.c\|.*", cpm.render(policy))
    assert found == [b"OTHER|a.c||f%2Eonce", b"OTHER|a.c||f%2Eonce/a/b"]


def test_a_shared_site_has_the_fields_of_its_struct():
    unnamed = [build.write("e1000", build.SKB, field, 40, 1) for field in (None, "cb[0]")]
    twice = [site(7), site(7, allocator="vmalloc")]
    policy = with_sites(twice, writes=(*build.sample().writes, *unnamed))
    fields = {f"HEAP|{SKB_C}|7|.{name}" for name in ("ip_summed", "len", "protocol")}
    assert heap(policy, "e1000") == fields
    assert heap(policy, "core") == fields | {f"HEAP|{SKB_C}|7|"}
    assert heap(policy, "netfilter") == set()


def test_a_private_site_of_a_shared_struct_stays_private():
    policy = with_sites([site(7, build.NFT, "netfilter", "private")])
    assert heap(policy, "netfilter") == {f"HEAP|{build.NFT}|7|"}
    assert heap(policy, "core") == heap(policy, "e1000") == set()


@pytest.mark.parametrize(
    ("skb", "cred"),
    [
        ([site(0)], []),
        ([site(7, build.SKBUFF)], []),
        ([site(7), site(7, mode="private")], []),
        ([site(7)], [site(7)]),
    ],
)
def test_a_site_without_a_line_of_its_own_is_not_heap(skb, cred):
    policy = with_sites(skb, cred)
    assert heap(policy, "core", "read") == set()
    assert f"HEAP names 0 of the policy's {len(skb + cred)} ".encode() in cpm.render(policy)


def test_functions_that_are_only_mentioned_are_listed_once_and_stay_closed():
    def write(file, function):
        return build.write("e1000", build.SKB, "len", 112, 4, evidence=Evidence(file, 1, function))

    more = (write(build.E1000, "xmit"), write(build.E1000, "init_module"), write(SKB_C, "pull"))
    policy = build.sample(writes=(*build.sample().writes, *more), lent=(Lent("push", SKB_C, ()),))
    assert listed(policy) - listed(build.sample()) == {f"{build.E1000}|xmit", f"{SKB_C}|push"}
    assert f"{build.E1000}|xmit" in read(policy)[0]["e1000"]
    assert "xmit" not in read(policy)[1]["core"]["call"]


def test_each_copy_of_a_function_and_one_with_no_file_have_a_unit():
    calls = [("e1000", "f", "a.h"), ("ipv6", "f", "a.h"), ("ipv6", "g", None)]
    gates = tuple(build.gate(2 * n, "core", *call) for n, call in enumerate(calls))
    assert {"e1000:a.h|f", "ipv6:a.h|f", "ipv6|g"} <= listed(build.sample(gates=gates))


def test_names_that_could_be_confused_stay_apart():
    names = [("a", None), ("a", ""), ("a", "%"), ("a/b", None), ("a.b", None)]
    objects = tuple(build.placement(n, "mediate", ("core", "all"), file=f) for n, f in names)
    policy = replace(
        build.empty(compartments=tuple(map(build.compartment, ["core", "all"]))),
        spaces=(replace(build.sample().spaces[0], compartment="all"),),
        objects=objects,
        writes=(build.write("all", objects[0], "b", 0, 4),),
    )
    assert list(read(policy)[0]) == ["all.1", "core"]


def test_the_file_says_what_it_is_and_what_it_lacks():
    text = cpm.render(build.sample()).decode()
    assert text.splitlines()[0].endswith("version 1.4.")
    assert "not listed is a violation" in text
    assert "no value ranges, so this file drops the policy's 2 value" in text
    assert f'\n# e1000: ["{build.E1000}"]\n# ipv6: []\n' in text


def test_returns_that_are_too_many_to_list_are_left_open_and_that_is_said(monkeypatch, caplog):
    whole = read(build.sample())[1]["e1000"]
    assert cpm.render(build.sample()).count(b"can_return:") == len(read(build.sample())[0])
    monkeypatch.setattr(cpm, "MAX_RETURNS", 5)
    cut = read(build.sample())[1]["e1000"]
    assert (cut["call"], cut["write"]) == (whole["call"], whole["write"])
    assert cut["return"] > whole["return"]
    assert b"`can_return` is omitted" in cpm.render(build.sample())
    assert "leaves returns open" in caplog.text


def test_everything_is_spelled_out_once_however_many_may_read_it():
    text = cpm.render(large(20))
    assert text.count(b"can_read: &") == 1
    assert text.count(b"can_read: *") == text.count(b"principal:") - 1


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_a_name_stays_one_string(name):
    assert {f"kfree{name}", f"nft_gc{name}"} <= next(
        row["call"] for domain, row in read(hostile(name))[1].items() if domain[0] == "n"
    )
    last = cpm.render(hostile(name)).decode().splitlines()[-1]
    assert json.loads(last.partition(": ")[2]) == [build.NFT + name]


@pytest.mark.slow
@given(policies())
def test_every_callee_is_listed_whatever_the_names(policy):
    assert set(map(short, listed(policy))) == {gate.function for gate in policy.gates}


def assert_allows_its_policy(policy):
    _, rights = read(policy)
    assert all(gate.function in rights[gate.source]["call"] for gate in policy.gates)
    named = [write for write in policy.writes if write.field]
    assert all(f"{w.object}.{w.field}" in rights[w.compartment]["write"] for w in named)


@pytest.mark.parametrize("path", ["notebooks/examples/policy.json", "tests/version1/policy.json"])
def test_each_compartment_of_a_stored_policy_can_do_what_it_says(path):
    assert_allows_its_policy(storage.load(ROOT / path))


def test_each_compartment_of_the_demo_can_do_what_its_policy_says(demo_policy):
    assert_allows_its_policy(storage.load(demo_policy))
