import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

import sample_policy as build
from bulkhead_policy import model, validate
from bulkhead_policy.diff import compare
from policy_strategies import policies

SAMPLE = build.sample()
ANY_POLICY = st.just(SAMPLE) | policies()


def edit(table, index, policy=SAMPLE, **changes):
    rows = list(getattr(policy, table))
    rows[index] = replace(rows[index], **changes)
    return replace(policy, **{table: tuple(rows)})


def add(table, *rows, policy=SAMPLE):
    return replace(policy, **{table: (*getattr(policy, table), *rows)})


def drop(table, index, policy=SAMPLE):
    rows = getattr(policy, table)
    return replace(policy, **{table: rows[:index] + rows[index + 1 :]})


def summary(old, new):
    """Risks, and access that parts give, follow from the other changes and have their own tests."""
    assert validate.problems(old) == validate.problems(new) == []
    return [
        f"{'WIDENING ' * c.widening}{c.change} {c.kind} {c.compartment} {c.subject}"
        for c in compare(old, new)
        if c.kind != "risk" and not re.search("struct in it|what holds it", c.detail)
    ]


def widens(old, new):
    assert validate.problems(old) == validate.problems(new) == []
    return any(change.widening for change in compare(old, new))


POINTER = SAMPLE.pointers[0]
PAIRS = build.PAGE.pairs
SITE = build.ADAPTER.sites[0]
#: A wider policy than the sample, and the change that says so.
WIDER = [
    (add("gates", build.gate(20, "ipv6", "core", "vfree")), "added gate ipv6 vfree"),
    (
        add("writes", build.write("e1000", build.SKB, "mark", 4, 4)),
        "added write e1000 struct sk_buff.mark",
    ),
    (edit("writes", 4, size=None), "changed write e1000 struct sk_buff.protocol"),
    (edit("checks", 1, ranges=((0, 23),)), "changed check netfilter nft_parse_register"),
    (drop("checks", 1), "removed check netfilter nft_parse_register"),
    (drop("checks", 0), "removed check e1000 e1000_open"),
    (edit("objects", 2, protected=False), "changed object core struct cred"),
    (edit("objects", 3, mode="mediate"), "changed object e1000 struct e1000_adapter"),
    (
        edit(
            "objects",
            4,
            edit("classes", 0, members=("core", "e1000", "ipv6", "netfilter")),
            over_shared=("ipv6", "netfilter"),
        ),
        "added access ipv6 struct sk_buff",
    ),
    (
        edit("objects", 1, pairs=(replace(PAIRS[0], checks=((0, 4095),)), PAIRS[1])),
        "changed transfer e1000 page data",
    ),
    (
        edit("objects", 3, sites=(SITE, replace(SITE, mode="share"))),
        "changed allocation e1000 struct e1000_adapter",
    ),
    (
        edit("pointers", 0, targets=(*POINTER.targets, model.Target("ipv6", "f", None))),
        "added pointer ipv6 struct sk_buff.destructor",
    ),
    (
        edit("objects", 0, parts=(model.Part(build.SKB.object, build.SKBUFF, 0),)),
        "added part netfilter nft_counter",
    ),
    (edit("compartments", 1, origin="binary"), "changed compartment e1000 e1000"),
    (edit("compartments", 1, confined=("calls",)), "changed compartment e1000 e1000"),
    (
        add("blind_spots", model.BlindSpot("assembly", "e1000", "f", "")),
        "added blind-spot e1000 f",
    ),
    (
        add("findings", replace(SAMPLE.findings[0], value="arg1")),
        "added finding netfilter nft_parse_register",
    ),
]


@pytest.mark.parametrize(("wider", "change"), WIDER, ids=[change for _, change in WIDER])
def test_what_widens_one_way_narrows_the_other(wider, change):
    assert summary(SAMPLE, wider) == [f"WIDENING {change}"]
    assert len(summary(wider, SAMPLE)) == 1
    assert not widens(wider, SAMPLE)


@pytest.mark.parametrize(
    "tighter",
    [
        edit("pointers", 0, constant=True),
        edit("pointers", 0, writers=("e1000",)),
        edit("objects", 1, pairs=PAIRS[:1]),
        add("objects", build.placement("secret", "private", ("core",), protected=True)),
        edit("checks", 0, source=None),
    ],
)
def test_what_tightens_widens_when_it_is_undone(tighter):
    assert not widens(SAMPLE, tighter)
    assert widens(tighter, SAMPLE)


@pytest.mark.parametrize(
    "other",
    [
        edit("gates", 3, id=None, switch=False),
        edit("checks", 1, ranges=((0, 5), (8, 22))),
        edit("objects", 0, owner="core"),
        edit("compartments", 3, modules=("nf_tables",)),
    ],
)
def test_what_widens_both_ways(other):
    assert widens(SAMPLE, other)
    assert widens(other, SAMPLE)


@pytest.mark.parametrize(
    ("other", "change"),
    [
        (edit("gates", 3, exact=False), "changed gate e1000 kfree"),
        (edit("gates", 1, kind="callback"), "changed gate core e1000_intr"),
        (edit("writes", 2, via=None), "changed write e1000 struct sk_buff.len"),
        (edit("checks", 1, error="EINVAL"), "changed check netfilter nft_parse_register"),
        (edit("reads", 0, fields=("len",)), "removed read netfilter struct sk_buff.protocol"),
        (drop("spaces", 3), "changed space ipv6 netfilter"),
        (drop("denials", 0), "removed denial e1000 *"),
        (add("objects", build.placement("own", "private", ("ipv6",))), "added object ipv6 own"),
        (
            add("writes", build.write("core", build.COUNTER, "bytes", 0, 8)),
            "added write core nft_counter.bytes",
        ),
    ],
)
def test_what_widens_neither_way(other, change):
    assert summary(SAMPLE, other) == [change]
    assert not widens(other, SAMPLE)


def test_unnamed_bytes_are_not_the_whole_object():
    tail = add("writes", build.write("netfilter", build.CRED, None, 56, 4))
    assert summary(tail, edit("writes", -1, tail, offset=48)) == []
    assert summary(tail, edit("writes", -1, tail, size=8)) == [
        "WIDENING changed write netfilter struct cred.(unnamed bytes)"
    ]
    assert widens(
        tail, add("writes", build.write("netfilter", build.CRED, "uid", 4, 4), policy=tail)
    )


def test_what_starts_to_cross_a_boundary_widens_only_for_the_newcomer():
    placed = build.placement("table", "mediate", ("core", "e1000"))
    writes = (build.write(name, placed, "size", 0, 4) for name in placed.members)
    assert summary(SAMPLE, add("writes", *writes, policy=add("objects", placed))) == [
        "WIDENING added write e1000 table.size",
        "WIDENING added access e1000 table",
        "added object core table",
        "added write core table.size",
    ]
    changes = compare(drop("pointers", 0), SAMPLE)
    assert [(c.compartment, c.detail) for c in changes if c.kind != "risk"] == [
        ("core", "calls it"),
        ("e1000", "writes it"),
        ("netfilter", "writes it"),
    ]


def test_a_check_may_go_with_its_gate():
    assert summary(SAMPLE, drop("gates", 5, drop("checks", 1))) == [
        "removed gate ipv6 nft_parse_register",
        "removed check netfilter nft_parse_register",
    ]


def test_a_guard_may_replace_a_bound_but_not_the_reverse():
    bound = edit("checks", 1, origin="bound")
    assert not widens(bound, SAMPLE)
    assert widens(SAMPLE, bound)


def test_a_compartment_may_come_but_not_go_nor_come_unconfined():
    def with_module(**changes):
        home = add("spaces", model.Residence(2, "brd", 5, True))
        return add("compartments", build.compartment("brd", **changes), policy=home)

    assert summary(SAMPLE, with_module()) == ["added compartment brd brd"]
    assert summary(with_module(), SAMPLE) == ["WIDENING removed compartment brd brd"]
    assert widens(SAMPLE, with_module(origin="binary", confined=("calls",)))


def test_a_function_may_move_but_a_second_of_its_name_is_new():
    assert summary(SAMPLE, edit("gates", 4, file="net/core/moved.c")) == []
    twin = build.gate(None, "e1000", "core", "skb_put", "twin.c")
    assert summary(SAMPLE, add("gates", twin)) == ["WIDENING added gate e1000 skb_put (twin.c)"]


def test_transfer_ranges_in_a_struct_may_move_with_its_layout():
    old = edit("objects", 1, kind="type")
    moved = edit("objects", 1, old, pairs=(replace(PAIRS[0], checks=((8, 71),)), PAIRS[1]))
    assert widens(old, moved)
    assert summary(old, replace(moved, fingerprint="f" * 64)) == []


def test_widening_comes_first_with_its_detail_and_evidence():
    first, second = compare(SAMPLE, edit("checks", 1, drop("gates", 0), ranges=((0, 23),)))
    assert first.detail == (
        "guard on be32(arg1+4): u32 0..4, 8..23 or else ERANGE -> u32 0..23 or else ERANGE"
    )
    assert (first.evidence, second.kind) == (build.WHERE, "gate")


def renumbered(value, key=""):
    """Change all that has no meaning, and reverse every table."""
    if isinstance(value, model.Write) and not value.field:
        # Here the offset tells the whole object from a part of it.
        return replace(value, evidence=renumbered(value.evidence))
    if isinstance(value, model.Record):
        return replace(value, **{k: renumbered(part, k) for k, part in asdict(value).items()})
    if isinstance(value, tuple) and key not in ("ranges", "checks", "bits"):
        return tuple(renumbered(part) for part in reversed(value))
    if isinstance(value, int) and key in ("line", "offset", "id", "key", "space", "sites"):
        return value + 2
    if key in ("fingerprint", "digest", "sharing_class") or (key, value) == ("name", "net"):
        return value and value[::-1]
    return value


@pytest.mark.slow
@given(ANY_POLICY)
def test_numbers_and_order_mean_nothing(policy):
    assert renumbered(policy) != policy
    assert compare(policy, policy) == []
    # Where a part lies decides how much of it a write to its holder covers.
    assert [c for c in compare(policy, renumbered(policy)) if "what holds it" not in c.detail] == []


@pytest.mark.slow
@given(ANY_POLICY, ANY_POLICY)
def test_the_reverse_comparison_is_the_mirror_image(old, new):
    mirror = {"added": "removed", "removed": "added", "changed": "changed"}
    forth = sorted((mirror[c.change], c.kind, c.subject) for c in compare(old, new))
    assert forth == sorted((c.change, c.kind, c.subject) for c in compare(new, old))


@pytest.mark.slow
@given(ANY_POLICY, st.data())
def test_taking_gates_and_writes_away_never_widens(policy, data):
    def some(rows):
        return tuple(row for row in rows if data.draw(st.booleans()))

    fewer = replace(policy, gates=some(policy.gates), writes=some(policy.writes))
    assert not any(change.widening for change in compare(policy, fewer))
