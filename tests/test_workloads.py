"""Whole subsystems under `enforce`, with the generated policy and no rules."""

import re

import pytest

import guests
from guests import NO_TROUBLE, ROOT

WORKLOADS = ROOT / "tests/workloads"


def steps(run):
    return re.findall(r"^done (\w+)", run.output, re.MULTILINE)


def test_the_network_works_with_no_denial(boot):
    run = boot(f"sh {WORKLOADS}/run.sh network && bulkheadctl stats")
    assert run.trouble == NO_TROUBLE, run.output
    assert steps(run) == ["rules", "ping", "tcp", "wire", "network"]
    for name in ("ipv6", "nf_tables", "nf_conntrack", "nf_nat", "veth", "e1000"):
        assert run.counters[name]["calls"] > 50
    # Its registers, rings and packets all have keys of the driver's.
    assert run.counters["e1000"]["faults"] < run.counters["e1000"]["calls"] / 10


def test_file_systems_work_with_no_denial_and_pass_pages_back_and_forth(boot):
    run = boot(f"sh {WORKLOADS}/run.sh file_systems && bulkheadctl stats")
    assert run.trouble == NO_TROUBLE, run.output
    assert steps(run) == ["ext2", "vfat", "overlay"]
    for name in ("core", "brd", "ext2", "fat"):
        assert run.counters[name]["transferred"]
    assert run.counters["loop"]["calls"] and run.counters["overlay"]["calls"]


def check_soak(run, cycles):
    assert run.trouble == NO_TROUBLE, run.output
    assert steps(run) == ["cycles", "soak"]
    assert all(int(count) for count in re.findall(r"^rounds \w+ (\d+)", run.output, re.MULTILINE))
    early, late = (
        {name: int(kib) for name, kib in re.findall(r"(\w+):(\d+)", line)}
        for line in re.findall(r"^memory .*", run.output, re.MULTILINE)
    )
    print(run.output)
    # One leaked stack or heap slab for each cycle would be 16 KiB or 4.
    slack = 256 + cycles
    assert early["MemFree"] - late["MemFree"] < 4 * slack
    assert late["SUnreclaim"] - early["SUnreclaim"] < slack
    assert late["VmallocUsed"] - early["VmallocUsed"] < slack
    assert late["Percpu"] - early["Percpu"] < slack


def test_a_short_soak(boot):
    check_soak(boot(f"sh {WORKLOADS}/soak.sh 20 10"), 20)


@pytest.mark.optional
@pytest.mark.soak
def test_ten_minutes_and_200_cycles_with_preemption(preemptible_kernel, tmp_path):
    script = f"dmesg | grep 'Dynamic Preempt: full' && sh {WORKLOADS}/soak.sh 200 600"
    check_soak(guests.run(preemptible_kernel, tmp_path, script, seconds=3600), 200)


@pytest.mark.optional
@pytest.mark.soak
def test_the_workloads_with_preemption(preemptible_kernel, tmp_path):
    script = f"sh {WORKLOADS}/run.sh network file_systems"
    run = guests.run(preemptible_kernel, tmp_path, script, seconds=900)
    assert run.trouble == NO_TROUBLE, run.output
    assert steps(run)[-1] == "overlay"
