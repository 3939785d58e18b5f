"""Who can write an object, held against the port of the monitor's rows.c and against `why`."""

import random
from pathlib import Path

import pytest
from msgspec.structs import replace

import sample_policy as build
from bulkhead_policy import model, storage
from bulkhead_policy.diff import compare
from bulkhead_policy.rights import Rights
from bulkhead_policy.why import explain
from models.rows import Instance, Monitor
from random_structs import WRITERS, mediated, random_policy

EXAMPLE = Path(__file__).parents[2] / "notebooks/examples/policy.json"


def ways(policy, name):
    (placed,) = (row for row in policy.objects if row.object == name)
    return {row.compartment: row.by for row in Rights(policy).writers(placed)}


def with_objects(*objects, writes=(), **tables):
    return build.sample(objects=objects, writes=tuple(writes), **{"grants": ()} | tables)


def test_keys_transfers_and_rows_are_told_apart():
    policy = build.sample()
    assert ways(policy, "struct sk_buff") == {
        "core": ("owner",),
        "e1000": ("class", "row"),
        "netfilter": ("shared-key",),
    }
    assert ways(policy, "page data") == {"core": ("owner",), "e1000": ("transfer", "row")}
    assert ways(policy, "struct cred") == {"core": ("owner",), "netfilter": ("row",)}


def test_the_core_has_the_key_of_every_class_and_of_a_modules_caches():
    ring = build.placement("ring", "share", ("e1000", "netfilter"), sharing_class="net")
    site = model.Site("e1000", "kmem_cache_alloc", "private", build.WHERE)
    cached = build.placement("cached", "private", ("e1000",), sites=(site,))
    heap = replace(cached, object="heap", sites=(replace(site, allocator="__kmalloc"),))
    policy = with_objects(ring, cached, heap)
    assert ways(policy, "ring")["core"] == ways(policy, "cached")["core"] == ("shared-key",)
    assert ways(policy, "heap") == {"e1000": ("owner",)}


def test_a_right_to_a_holder_counts_only_where_the_struct_lies():
    inner = mediated("inner", size=8)
    outer = mediated("outer", parts=(model.Part("inner", None, 16),))
    writes = [build.write("e1000", outer, "a", 20, 4), build.write("netfilter", outer, "b", 24, 8)]
    assert ways(with_objects(inner, outer, writes=writes), "inner") == {
        "core": ("owner",),
        "e1000": ("holder",),
    }


@pytest.mark.parametrize(("offset", "is_listed"), [(0, False), (56, True)])
def test_a_parts_tail_counts_only_at_the_end(offset, is_listed):
    tail = mediated("tail of inner", kind="buffer", size=None)
    inner = mediated("inner", size=8, parts=(model.Part(tail.object, None, 8),))
    outer = mediated("outer", parts=(model.Part("inner", None, offset),))
    policy = with_objects(tail, inner, outer, writes=[build.write("e1000", tail, None, 0, None)])
    assert ("e1000" in ways(policy, "outer")) == is_listed


@pytest.mark.slow
def test_whom_the_monitor_lets_write_is_listed_and_nobody_else_but_by_a_holder():
    for seed in range(100):
        policy, structs = random_policy(random.Random(seed))
        monitor = Monitor(policy)
        for placed, _ in structs:
            instance = Instance(placed.size, name="variable", type=placed.object)
            listed = ways(policy, placed.object)
            for who in WRITERS[1:]:
                is_open = any(monitor.allows(who, instance, byte) for byte in range(placed.size))
                assert is_open == (listed.get(who, ("holder",)) != ("holder",)), (seed, who)
                assert (explain(policy, who, placed.object).verdict == "yes") == (who in listed)


def test_on_the_example_why_names_all_who_can_write_a_socket():
    policy = storage.load(EXAMPLE)
    listed = ways(policy, "struct sock")
    assert listed["nf_nat"] == ("shared-key",) and listed["nf_conntrack"][0] == "class"
    for row in policy.compartments:
        (answer,) = explain(policy, row.name, "sock").answers
        others = [step.text.partition(": ")[2] for step in answer.steps if step.label == "others"]
        assert set(", ".join(others).split(", ")) == listed.keys() - {row.name}
        assert (answer.verdict == "yes") == (row.name in listed)


def test_diff_shows_a_writer_that_a_part_lets_in():
    inner = mediated("inner", size=8)
    outer = mediated("outer", parts=(model.Part("inner", None, 16),))
    old = with_objects(inner, outer)
    new = replace(old, writes=(build.write("e1000", inner, "a", 0, 4),))
    found = {(c.subject, c.widening) for c in compare(old, new) if c.kind == "access"}
    assert found == {("inner", True), ("outer", True)}
    apart = with_objects(inner, replace(outer, parts=()))
    assert [(c.kind, c.widening) for c in compare(apart, old)] == [("part", False)]
