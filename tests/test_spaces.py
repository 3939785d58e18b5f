"""Every module in a compartment of its own, over several address spaces."""

import re
from collections import Counter

import pytest
from msgspec.structs import replace

import guests
from bulkhead_generators import blob
from bulkhead_kernel import vm
from bulkhead_policy import model, storage
from enforcement import cost
from guests import NO_TROUBLE, ROOT, capture, renamed

WORKLOADS = ROOT / "tests/workloads"
LOAD_ALL = f"sh {WORKLOADS}/modules.sh"


def loaded(output):
    return re.findall(r"^loaded (\w+)", output, re.MULTILINE)


def homes(policy):
    return {row.compartment: (row.key, row.space) for row in policy.spaces if row.home}


def check_apart(run):
    for names in run.spaces.values():
        assert len({run.compartments[name][0] for name in names}) == len(names)
    assert all(name in run.spaces[home] for name, (_, home) in run.compartments.items())


def test_every_module_loads_and_the_workloads_pass(boot, demo_kernel, guest_policy):
    _, plain = capture(vm.Guest(demo_kernel, 2, [WORKLOADS]), LOAD_ALL.split())
    steps = [
        "modprobe brd rd_nr=1 rd_size=8192",
        LOAD_ALL,
        f"sh {WORKLOADS}/run.sh network file_systems",
        "bulkheadctl check && bulkheadctl status && bulkheadctl stats",
    ]
    run = boot(" && ".join(steps), seconds=900)
    assert run.trouble == NO_TROUBLE, run.output
    assert loaded(run.output) == loaded(plain) == sorted(run.compartments)
    assert len(run.compartments) > 60
    check_apart(run)
    assert run.compartments.items() <= homes(storage.load(guest_policy)).items()
    assert len(run.spaces) > 8
    assert max(Counter(name for names in run.spaces.values() for name in names).values()) > 3
    assert sum(row["switches"] for row in run.counters.values()) > 1000


@pytest.fixture(scope="module")
def crowd(cli, enforcing_kernel, guest_policy, tmp_path_factory):
    """A folder with 110 more modules, and the blob of a policy that has them too."""
    folder = tmp_path_factory.mktemp("crowd")
    cli.ok("rewrite", ROOT / "build/guest/extra/0/crowd.ko", "-o", folder / "crowd")
    for number in range(110):
        (folder / f"cr{number:03}.ko").write_bytes(renamed(folder / "crowd", f"cr{number:03}"))
    inputs = ("--backend", guests.BACKEND, ROOT / "build/guest", *sorted(folder.glob("*.ko")))
    cli.ok("analyze", *inputs, "--base", guest_policy, "-o", folder / "policy.json")
    cli.ok("generate", folder / "policy.json", "--format", "blob", "-o", folder / "blob")
    return folder


def test_a_ping_costs_the_same_with_160_compartments(enforcing_kernel, crowd, tmp_path):
    load = f"bulkheadctl load {crowd}/blob --mode enforce"
    # The benchmark makes its own RAM disk, and its ping meets no hook but its own.
    many = (
        f"{load} && {LOAD_ALL} quickly >/dev/null && rmmod brd"
        f" && for module in {crowd}/*.ko; do insmod $module; done"
        " && bulkheadctl check >/dev/null && bulkheadctl status >/tmp/status"
        " && test $(grep '^compartment' /tmp/status | grep -vc unloaded) -ge 160"
    )
    few, all_ = (
        cost.measure(enforcing_kernel, tmp_path, first, [crowd, WORKLOADS], "off").operations[
            "ping"
        ]
        for first in (load, many)
    )
    print(few, all_, sep="\n")
    assert all_.cycles < 1.05 * few.cycles


@pytest.fixture(scope="module")
def twins(guest_policy, tmp_path_factory):
    """A folder with blobs in which `victim` and `bypass` have one key, in different spaces."""
    policy, folder = storage.load(guest_policy), tmp_path_factory.mktemp("twins")
    spaces = 1 + max(row.space for row in policy.spaces)
    key, _ = homes(policy)["victim"]
    evicted = [row.compartment for row in policy.spaces if (row.key, row.space) == (key, 0)]
    for case, victim, bypass in (("0", 0, spaces), ("1", spaces, 0), ("2", spaces, spaces + 1)):
        moved = dict.fromkeys(evicted, spaces + 2) | {"victim": victim, "bypass": bypass}
        rows = [row for row in policy.spaces if row.compartment not in moved]
        rows += [model.Residence(home, name, key, True) for name, home in moved.items()]
        changed = replace(policy, spaces=tuple(rows))
        (folder / case).write_bytes(blob.render(changed))
    return folder


@pytest.mark.parametrize("case", "012")
@pytest.mark.parametrize("mode", ["audit", "enforce"])
def test_two_modules_with_one_key_cannot_write_each_others_memory(boot, twins, case, mode):
    script = f"bulkheadctl load {twins}/{case} --mode {mode} && sh {ROOT}/tests/guest/twins.sh"
    run = boot(script, [twins], mode="off", kernel_arguments=["no_hash_pointers"])
    (key, home), (other_key, other_home) = (run.compartments[n] for n in ("victim", "bypass"))
    assert key == other_key and home != other_home
    assert re.search(r"victim: .*, unloaded, but [1-9]\d* pages are still its own", run.output)
    attempts = run.attempts
    assert attempts.pop("own") == ("done", [])
    assert len(attempts) == 8
    for name, (result, records) in attempts.items():
        assert result == ("failed" if mode == "enforce" else "done"), name
        writer = "victim" if name == "reverse" else "bypass"
        assert {(r["kind"], r["compartment"]) for r in records} == {("write", writer)}, name
