import pytest
from msgspec.structs import replace

import sample_policy as build
from bulkhead_policy import model, validate

SAMPLE = build.sample()


def changed(table, index, **changes):
    rows = list(getattr(SAMPLE, table))
    rows[index] = replace(rows[index], **changes)
    return build.sample(**{table: tuple(rows)})


def added(table, index, **changes):
    rows = getattr(SAMPLE, table)
    return build.sample(**{table: (*rows, replace(rows[index], **changes))})


def pair(*checks, target="e1000"):
    return changed("objects", 1, pairs=(model.Pair("core", target, checks),))


FAULTS = [
    (build.empty(compartments=()), "there is no compartment"),
    (added("compartments", 0), "compartment 'core' is listed twice"),
    (changed("gates", 3, target="e1000"), "does not leave its compartment"),
    (changed("gates", 3, id=None), "must have an id exactly if"),
    (changed("gates", 4, id=20), "must have an id exactly if"),
    (changed("gates", 3, id=7), "the odd id 7"),
    (changed("gates", 0, id=None, switch=False), "would lend the core's rights"),
    (changed("gates", 3, id=0), "gate id 0 is used twice"),
    (added("gates", 3, id=20), "to 'kfree' is listed twice"),
    (added("classes", 0, name="other"), "two classes have key 15"),
    (added("classes", 0, key=14), "class 'net' is listed twice"),
    (changed("classes", 0, key=2), "'net' has key 2, which is reserved"),
    (changed("spaces", 0, key=4), "'e1000' has key 4, which is reserved"),
    (changed("spaces", 0, key=15), "which belongs to a class"),
    (changed("spaces", 3, key=7), "different keys in different spaces"),
    (changed("spaces", 2, space=0), "key 5 is used twice in space 0"),
    (changed("spaces", 0, home=False), "'e1000' has 0 home spaces"),
    (changed("spaces", 3, home=True), "'netfilter' has 2 home spaces"),
    (added("spaces", 0, compartment="core", key=9), "the core is placed in a space"),
    (added("objects", 3), "object 'struct e1000_adapter' is listed twice"),
    (changed("objects", 3, owner="core"), "is not one of its members"),
    (changed("objects", 4, protected=True), "its mode cannot be share"),
    (changed("objects", 1, protected=True), "its mode cannot be transfer"),
    (changed("objects", 3, members=("e1000", "core")), "private, but has several members"),
    (changed("objects", 4, sharing_class="absent"), "must name an existing class"),
    (changed("objects", 3, sharing_class="net"), "must name an existing class"),
    (changed("objects", 4, over_shared=()), "not those of its class"),
    (changed("objects", 1, pairs=()), "must have pairs exactly if"),
    (pair(target="ipv6"), "that is no member"),
    (pair((9, 8)), "a transfer check"),
    (pair((-1, 8)), "a transfer check"),
    (pair((0, 2**64)), "a transfer check"),
    (changed("writes", 4, file="other.h"), "not among the objects"),
    (changed("writes", 4, mode="mediate"), "but the object's mode is share"),
    (changed("writes", 4, compartment="ipv6"), "but is not one of its members"),
    (changed("writes", 4, offset=223), "past its end"),
    (changed("writes", 3, bits=(7, 2)), "bits outside the bytes"),
    (changed("writes", 3, bits=(3, 0)), "bits outside the bytes"),
    (changed("checks", 1, ranges=()), "allows no value"),
    (changed("checks", 1, ranges=((4, 0),)), "reversed or does not fit"),
    (changed("checks", 1, ranges=((-1, 0),)), "reversed or does not fit"),
    (changed("checks", 0, ranges=((0, 2**31),)), "reversed or does not fit"),
    (changed("checks", 1, ranges=((0, 4), (4, 8))), "unsorted or not disjoint"),
    (changed("checks", 1, ranges=((8, 9), (0, 4))), "unsorted or not disjoint"),
    (changed("checks", 1, error="EBOGUS"), "unknown error 'EBOGUS'"),
    (changed("checks", 1, source=""), "the compartment ''"),
]


@pytest.mark.parametrize(("policy", "fault"), FAULTS, ids=[fault for _, fault in FAULTS])
def test_one_fault_gives_one_problem(policy, fault):
    (problem,) = validate.problems(policy)
    assert fault in problem


@pytest.mark.parametrize(
    ("table", "changes"),
    [
        ("gates", {"source": "ghost"}),
        ("gates", {"target": "ghost"}),
        ("writes", {"compartment": "ghost"}),
        ("reads", {"compartment": "ghost"}),
        ("spaces", {"compartment": "ghost"}),
        ("classes", {"members": ("ghost",)}),
        ("objects", {"owner": "ghost"}),
        ("objects", {"members": ("ghost",)}),
        ("objects", {"over_shared": ("ghost",)}),
        ("objects", {"sites": (model.Site("ghost", "kmalloc", "private", build.WHERE),)}),
        ("pointers", {"writers": ("ghost",)}),
        ("pointers", {"callers": ("ghost",)}),
        ("pointers", {"targets": (model.Target("ghost", "f", None),)}),
        ("checks", {"source": "ghost"}),
        ("checks", {"target": "ghost"}),
        ("findings", {"compartment": "ghost"}),
        ("blind_spots", {"compartment": "ghost"}),
    ],
)
def test_every_mention_of_a_compartment_is_checked(table, changes):
    problems = validate.problems(changed(table, 0, **changes))
    assert f"{table} name the compartment 'ghost', which does not exist" in problems


@pytest.mark.parametrize(
    "policy",
    [
        SAMPLE,
        build.empty(),
        added("gates", 3, id=20, file="a/static/namesake.c"),
        added("objects", 3, file="another.h"),
        changed("writes", 4, offset=222),
        changed("writes", 3, bits=(0, 8)),
        changed("checks", 0, ranges=((-(2**31), 2**31 - 1),)),
        pair((0, 2**64 - 1)),
    ],
)
def test_what_only_nears_a_limit_is_valid(policy):
    assert validate.problems(policy) == []
