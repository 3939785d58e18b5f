"""The ground truth: each call that a running kernel makes across compartments has a gate.

Both ends of each call and tail jump are named from the ELF symbols and each load's section
addresses. An indirect call is missed if an interrupt arrives just as it is made, so the count
varies a little between runs.
"""

import re

import pytest

import bulkhead
from call_trace.observe import observe

pytestmark = pytest.mark.kernel

STEPS = "loading rules ping tcp wire network ext2 vfat overlay devices unloading reloading"


@pytest.fixture(scope="module")
def observed(demo_kernel, tmp_path_factory):
    return observe(demo_kernel, tmp_path_factory.mktemp("trace"))


def test_the_workload_succeeds(observed):
    assert observed.steps == STEPS.split()
    assert not re.findall(r"(?:BUG|WARNING|Oops): .*", observed.console)


def test_many_calls_are_seen_in_every_direction(observed):
    crossings = {(call.source, call.target, call.symbols) for call in observed.calls}
    assert sum(target == "core" for _, target, _ in crossings) > 1000
    assert sum(source == "core" for source, _, _ in crossings) > 400
    assert sum("core" not in (source, target) for source, target, _ in crossings) > 150


@pytest.mark.parametrize(
    ("source", "target", "function"),
    [
        ("ext2", "core", "register_filesystem"),
        ("core", "dummy", "init_module"),
        ("core", "dummy", "cleanup_module"),
        ("core", "dummy", "dummy_xmit"),
        ("core", "veth", "veth_xmit"),
        ("core", "e1000", "e1000_intr"),
        ("core", "ipv6", "ipv6_rcv"),
        ("core", "brd", "brd_submit_bio"),
        ("core", "loop", "loop_queue_rq"),
        ("core", "overlay", "ovl_lookup"),
        ("nf_tables", "nft_nat", "nft_nat_inet_eval"),
        ("vfat", "fat", "fat_fill_super"),
    ],
)
def test_calls_that_the_workload_must_make_are_seen(source, target, function, observed):
    assert any(call[:2] == (source, target) and function in call.symbols for call in observed.calls)


def test_no_return_or_interrupt_is_taken_for_a_call(observed):
    assert [call for call in observed.calls if not call.symbols] == []
    names = {name for call in observed.calls for name in call.symbols}
    assert [name for name in names if name.startswith(("asm_", "irq_entries"))] == []


def ungated(calls, policy):
    gates = {
        (gate["source"], gate["target"], name)
        for gate in policy.query("gates")
        for name in (gate["function"], *gate["aliases"])
    }
    return [
        f"{call.source}:{call.caller} -> {call.target}:{'/'.join(call.symbols)}"
        for call in calls
        if not any((call.source, call.target, name) in gates for name in call.symbols)
    ]


def test_every_observed_call_has_a_gate(observed, demo_policy):
    missing = ungated(observed.calls, bulkhead.load(demo_policy))
    assert not missing, "\n".join(missing)


def test_the_ko_files_alone_give_a_gate_for_every_call_into_a_module(observed, binary_policy):
    missing = ungated([call for call in observed.calls if call.target != "core"], binary_policy)
    assert not missing, "\n".join(missing)
