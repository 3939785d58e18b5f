"""The counts and shares of docs/cost.md stay within their limits. No time is measured."""

import re
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from bulkhead_policy import storage
from bulkhead_policy.rights import Rights
from enforcement import cost, events, exposure, guest, measurement
from guests import BACKEND, REGISTER

PAGING = ("fork", "fault")
#: Some structs, each with the variable that points to a slab cache of them.
CACHES = [
    ("struct cred", "cred_jar"),
    ("struct task_struct", "task_struct_cachep"),
    ("struct file", "filp_cachep"),
    ("struct dentry", "dentry_cache"),
    ("struct buffer_head", "bh_cachep"),
    ("struct socket_alloc", "sock_inode_cachep"),
    ("struct fib_alias", "fn_alias_kmem"),
]


@pytest.fixture(scope="module")
def counted(enforcing_kernel, tmp_path_factory):
    return cost.measure(enforcing_kernel, tmp_path_factory.mktemp("cost"))


def test_a_ping_and_a_fetch_stay_within_their_calls_and_faults(counted):
    assert cost.exceeded(counted) == []
    over = replace(counted.operations["ping"], calls=cost.LIMITS["ping"].calls + 1)
    assert len(cost.exceeded(replace(counted, runs={"ping": [over]}))) == 1


def test_page_tables_cost_no_more_in_the_model_than_the_docs_say(counted, demo_kernel, tmp_path):
    plain = cost.measure(demo_kernel, tmp_path, operations=PAGING)
    paging = replace(counted, runs={name: counted.runs[name] for name in PAGING})
    assert cost.too_slow(plain, paging, BACKEND) == []
    for name in PAGING:
        assert counted.operations[name].events[f"{REGISTER.lower()}_writes"] >= 2
        assert plain.operations[name].events["pkrs_writes"] == 0
    fork, fault = (plain.operations[name].events for name in PAGING)
    assert fork["cr3_loads"] >= 2 and fork["invlpg"] >= 1
    assert fault["page_faults"] == pytest.approx(1, rel=0.01)
    assert fault["key_traps"] == fault["other_exceptions"] == fault["shootdowns"] == 0


def test_one_unlucky_address_layout_moves_no_figure(counted):
    for name in PAGING:
        _, *others = counted.runs[name]
        for instructions in (0, 10**9):
            runs = {name: [*others, replace(others[0], events={"instructions": instructions})]}
            found = replace(counted, runs=runs).operations[name]
            assert found.cycles == pytest.approx(counted.operations[name].cycles, rel=0.02)


def test_traps_count_by_their_kind_and_only_between_markers():
    def trap(vector, error_code=0):
        line = b"    17: v=%02x e=%04x i=0 cpl=0 IP=0010:ffffffff81000000\n" % (vector, error_code)
        return [b"check_exception old: 0xffffffff new 0xe\n", line, b"RAX=0000000000000000\n"]

    log = [*trap(14), b"mark instructions=5 rdmsr=1\n", *trap(14, 6), *trap(14, 0x23), *trap(1)]
    log += [*trap(2), *trap(0xFB), *trap(0xEC), b"mark instructions=25 rdmsr=4\n", *trap(1)]
    log += [b"mark instructions=30 rdmsr=4\n", b"mark instructions=31 rdmsr=4\n"]
    once = dict.fromkeys(("page_faults", "key_traps", "other_exceptions", "interrupts"), 1)
    first = {"instructions": 20, "rdmsr": 3, "shootdowns": 2, **once}
    assert events.parse(log) == [first, {"instructions": 1}]


def test_an_applications_start_is_left_out():
    row = '{"kind": "compartment", "calls": %d, "faults": 0, "switches": 0}\n'
    output = f"-{row % 100}+{row % 170}redis: 10 times, and so on\n"
    output += f"-{row % 200}+{row % 330}redis: 40 times, and so on\n"
    seen = [Counter(instructions=9000 + 7 * repeats) for repeats in (10, 40)]
    (counts,) = measurement.runs_of(output, seen)["redis"]
    assert (counts.cycles, counts.calls) == (7, 2)


def test_qemu_agrees_with_the_monitor_and_with_its_own_clock(counted):
    for name in ("ping", "fetch", "file"):
        counts = counted.operations[name]
        assert counts.events[f"{REGISTER.lower()}_writes"] >= 2 * counts.calls > 0
        assert counts.events["key_traps"] == pytest.approx(counts.faults, abs=0.5)
    # The guest's clock gains a nanosecond for each instruction.
    said = re.search(r"syscall: \d+ times, \d+ page faults, (\d+) ns each \((.*)\)", counted.output)
    instructions = counted.operations["syscall"].events["instructions"]
    assert instructions == pytest.approx(int(said[1]), rel=0.02)
    assert said[2] == "emulated CPU: this time means nothing"


@pytest.mark.slow
def test_the_workload_runs_outside_a_guest(tmp_path):
    workload = guest.compile_("clang", "workload.c", ["-static"], tmp_path / "workload")
    said = subprocess.check_output([workload, "file", "3", "echo run"], cwd=tmp_path, text=True)
    assert re.fullmatch(
        r"run\nrun\nfile: 3 times, \d+ page faults, \d+ ns each \(.*CPU.*\)\n", said
    )
    assert subprocess.run([workload, "file", "3x"], capture_output=True).returncode == 2
    client = subprocess.check_output([workload, "any", "5"], env={"CLIENT": "echo once"}, text=True)
    assert client.startswith("once\nany: 5 times, ")
    failed = subprocess.run([workload, "any", "5"], env={"CLIENT": "false"}, capture_output=True)
    assert (failed.returncode, failed.stdout) == (2, b"")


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


def test_the_page_tables_open_an_object_to_just_those_whom_the_policy_lists(observed, guest_policy):
    memory, loaded, _ = observed
    policy, slabs = storage.load(guest_policy), memory.slabs()
    rights, objects = Rights(policy), {row.object: row for row in policy.objects}
    roots = {root: memory.writable(root) for own in loaded.values() for root in own.roots}
    pages = {name: slabs[int(memory.variable(cache, "unsigned long"))] for name, cache in CACHES}
    for name in ("modprobe_path", "core_pattern", "init_net", "init_task"):
        if name in objects:
            pages[name] = {memory.frame(memory.variable(name, "char").address_)}
    seen = set()
    for name, frames in pages.items():
        keyed = {
            who
            for who, own in loaded.items()
            for key in range(16)
            if not own.pkrs >> 2 * key & 3 and any(frames & roots[r][key] for r in own.roots)
        }
        ways = {row.compartment: row.by[0] for row in rights.writers(objects[name])}
        listed = {who for who in loaded if ways.get(who) in ("class", "shared-key")}
        assert frames and keyed == listed, name
        seen.update(ways[who] for who in listed)
    assert seen == {"class", "shared-key"}
