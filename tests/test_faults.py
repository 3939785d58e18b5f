"""Random faults change nothing outside a module's rights, and the machine survives nearly all."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults import GUARDS, Fault, Injector

COMPARTMENTS = ("ipv6", "ext2", "e1000", "nf_tables", "dm_mod")


@pytest.fixture(scope="module")
def injector(enforcing_kernel, guest_policy, tmp_path_factory):
    return Injector(enforcing_kernel, guest_policy, COMPARTMENTS, tmp_path_factory.mktemp("faults"))


def report(injector, faults):
    """Print the figures, and return the escapes."""
    for kind in ("store", "call", "argument"):
        own = [fault for fault in faults if fault.kind == kind]
        ends = Counter(fault.cause or fault.said[0] for fault in own)
        print(f"{kind}: {len(own)} faults,", ", ".join(f"{n} {end}" for end, n in ends.items()))
    print("landed:", dict(Counter(s for f in faults for s in f.said if s.startswith("landed"))))
    print("fatal:", dict(Counter(f"{f.aim} ({f.cause})" for f in faults if f.cause).most_common()))
    return [(fault, what) for fault in faults if (what := injector.escapes(fault))]


def test_without_enforcement_each_guard_is_seen_to_change(injector):
    stores = [["store", f"g{number}", "n1"] for number in range(len(GUARDS))]
    faults = injector.run([Fault("e1000", "store", "a guard", words) for words in stores], "audit")
    assert [injector.escapes(fault) & GUARDS.keys() for fault in faults] == [{g} for g in GUARDS]


def test_some_stores_and_calls_change_nothing_and_are_survived(injector):
    faults = [fault for fault in injector.draw("e1000", 150, 0) if fault.kind != "argument"]
    assert report(injector, injector.run(faults)) == []
    assert [fault for fault in faults if fault.cause] == []


@pytest.mark.optional
@pytest.mark.faults
def test_ten_thousand_faults(injector):
    drawn = [list(injector.draw(name, 10_000 // len(COMPARTMENTS), 0)) for name in COMPARTMENTS]
    with ThreadPoolExecutor(2) as pool:
        faults = [fault for own in pool.map(injector.run, drawn) for fault in own]
    assert report(injector, faults) == []
    assert sum(bool(fault.cause) for fault in faults) <= len(faults) // 100
