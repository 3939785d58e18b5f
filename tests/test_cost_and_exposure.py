"""The counts and shares of docs/cost.md stay within their limits. No time is measured."""

import re
import subprocess
from dataclasses import replace

import pytest

from enforcement import cost, exposure, guest


@pytest.fixture(scope="module")
def counted(enforcing_kernel, tmp_path_factory):
    return cost.measure(enforcing_kernel, tmp_path_factory.mktemp("cost"))


def test_a_ping_and_a_fetch_stay_within_their_calls_and_faults(counted):
    assert cost.LIMITS == {"ping": (35, 2), "fetch": (265, 10)}
    assert cost.exceeded(counted) == []


def test_page_tables_cost_no_more_in_the_model_than_the_docs_say(counted, demo_kernel, tmp_path):
    plain = cost.measure(demo_kernel, tmp_path)
    assert cost.overhead(plain, counted, "fault") < cost.MOST_OVERHEAD["fault"] == 0.4
    # This one is above the paper's, and must at least not grow.
    assert cost.overhead(plain, counted, "fork") < 0.65
    assert all(counted.operations[name].pkrs_writes >= 2 for name in cost.MOST_OVERHEAD)


def test_one_unlucky_address_layout_moves_no_figure(counted):
    for name in cost.MOST_OVERHEAD:
        _, *others = counted.runs[name]
        for instructions in (0, 10**9):
            runs = {name: [*others, replace(others[0], instructions=instructions)]}
            found = replace(counted, runs=runs).operations[name]
            assert found.cycles == pytest.approx(counted.operations[name].cycles, rel=0.02)


def test_the_plugin_agrees_with_the_monitor_and_with_qemus_clock(counted):
    for name in ("ping", "fetch", "file"):
        assert counted.operations[name].pkrs_writes >= 2 * counted.operations[name].calls > 0
    # The guest's clock gains a nanosecond for each instruction.
    said = re.search(r"syscall: \d+ times, \d+ page faults, (\d+) ns each \((.*)\)", counted.output)
    assert counted.operations["syscall"].instructions == pytest.approx(int(said[1]), rel=0.02)
    assert said[2] == "emulated CPU: this time means nothing"


@pytest.mark.slow
def test_the_workload_runs_outside_a_guest(tmp_path):
    workload = guest.compile_("clang", "workload.c", ["-static"], tmp_path / "workload")
    said = subprocess.check_output([workload, "file", "3", "echo run"], cwd=tmp_path, text=True)
    assert re.fullmatch(
        r"run\nrun\nfile: 3 times, \d+ page faults, \d+ ns each \(.*CPU.*\)\n", said
    )
    assert subprocess.run([workload, "file", "3x"], capture_output=True).returncode == 2


@pytest.fixture(scope="module")
def observed(demo_kernel, enforcing_kernel, tmp_path_factory):
    return exposure.observe(demo_kernel, enforcing_kernel, tmp_path_factory.mktemp("exposure"))


def test_no_module_can_write_over_six_percent_of_memory_or_a_sensitive_object(observed):
    found = exposure.survey(*observed)
    assert {"ipv6", "nf_tables", "nf_conntrack", "nf_nat", "veth", "e1000"} <= {*found.compartments}
    assert {"ext2", "fat", "overlay", "brd", "loop"} <= {*found.compartments}
    assert all(own.kernel_pages for own in found.compartments.values())
    assert (exposure.MOST_SHARE, found.misses()) == (0.06, [])


def test_the_survey_finds_what_is_there(observed):
    memory, _, root = observed
    # The guest may have been paused in the midst of an allocation.
    assert len(memory.free_in_blocks()) == pytest.approx(memory.counted_free(), abs=1024)
    unconfined = exposure.survey(memory, {"all keys": exposure.Rights(0, [root])}, root)
    own = unconfined.compartments["all keys"]
    assert unconfined.shares(own) == (1, 1)
    assert own.sensitive == ["cred", "task_struct", "msg_msg", "pipe_buffer"]
    assert len(unconfined.misses()) == 1
