import struct
import zlib
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sample_policy as build
from bulkhead_generators import blob, layout
from bulkhead_policy import model
from bulkhead_policy.errors import BulkheadError
from monitor_tables import TABLES, Malformed, meaning_of_policy, meaning_of_tables, read_blob
from policy_strategies import policies

SAMPLE = blob.render(build.sample())


@pytest.mark.parametrize("policy", [build.sample(), build.empty()], ids=["sample", "empty"])
def test_holds_the_policy(policy):
    fingerprint, tables = read_blob(blob.render(policy))
    assert fingerprint == policy.fingerprint
    assert meaning_of_tables(tables) == meaning_of_policy(policy)


def test_the_sample_fills_every_table():
    assert len(TABLES) == 18
    assert all(read_blob(SAMPLE)[1].values())


@settings(max_examples=50)
@given(policies())
def test_holds_any_policy_in_the_documented_order(policy):
    _, tables = read_blob(blob.render(policy))
    assert meaning_of_tables(tables) == meaning_of_policy(policy)
    orders = [
        [row["name"].encode() for row in tables["compartments"]],
        [(row["space"], row["compartment"]) for row in tables["spaces"]],
        [(r["compartment"], r["name"].encode(), r["file"] or "") for r in tables["functions"]],
        [(r["source"], r["function"], layout.GateKind[r["kind"]]) for r in tables["gates"]],
        [
            (r["function"].encode(), r["line"], r["compartment"], r["object"])
            for r in tables["sites"]
        ],
        [(row["name"].encode(), row["file"] or "") for row in tables["objects"]],
    ]
    for row in tables["objects"]:
        writes = [tables["writes"][number] for number in row["writes"]]
        orders.append([(write["compartment"], write["offset"]) for write in writes])
        orders.append([tables["parts"][number]["offset"] for number in row["parts"]])
    assert orders == [sorted(order) for order in orders]


def test_the_order_of_the_policys_rows_does_not_matter():
    policy = build.sample()
    names = ("compartments", "spaces", "gates", "objects", "writes", "checks")
    assert blob.render(build.sample(**{n: getattr(policy, n)[::-1] for n in names})) == SAMPLE


def test_a_line_number_beyond_32_bits_is_refused():
    site = model.Site("core", "kmalloc", "private", model.Evidence("a.c", 2**32, "f"))
    placed = build.placement("struct a", "private", ("core",), sites=(site,))
    with pytest.raises(BulkheadError, match=r"a\.c:4294967296 has a line number"):
        blob.render(build.empty(objects=(placed,)))


def test_a_string_is_stored_once():
    assert SAMPLE.count(b"\0e1000\0") == SAMPLE.count(build.E1000.encode()) == 1


def test_every_cut_and_every_flipped_bit_is_detected():
    for at in range(len(SAMPLE)):
        flipped = bytearray(SAMPLE)
        flipped[at] ^= 1 << at % 8
        for damaged in (SAMPLE[:at], flipped):
            with pytest.raises(Malformed):
                read_blob(damaged)


@settings(max_examples=200)
@given(st.integers(12, len(SAMPLE) // 4 - 1), st.sampled_from([0, 1, 7, 999, 2**31, 2**32 - 1]))
def test_the_documented_checks_keep_a_forged_blob_within_bounds(word, value):
    forged = bytearray(SAMPLE)
    struct.pack_into("<I", forged, 4 * word, value)
    struct.pack_into("<I", forged, 12, zlib.crc32(forged[16:]))
    try:
        _, tables = read_blob(bytes(forged))
    except Malformed:
        return
    # This follows every reference, and would raise on one that leads outside its table.
    assert len(meaning_of_tables(tables)["gates"]) == len(tables["gates"])


@pytest.mark.parametrize("enum", layout.ENUMS)
def test_every_choice_of_the_model_has_a_number(enum):
    # The tables have a value for a write, and for an argument with no use.
    assert set(enum.__members__) - {"store", "none"} == set(get_args(getattr(model, enum.__name__)))
