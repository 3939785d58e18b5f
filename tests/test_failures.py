"""A module that fails is unwound and fenced, and the machine goes on."""

import re

import pytest
from msgspec.structs import replace

import guests
from bulkhead_generators import blob
from bulkhead_policy import storage
from guests import BLOB, ROOT, SETPRIV, symbols

ACTIONS = f". {ROOT}/tests/guest/actions.sh"
CONTEXTS = ("setter", "work", "timer", "interrupt")
COMPLAINT = re.compile(r"(?:BUG|WARNING|Oops|INFO(?!: NMI)|Kernel panic|cannot unwind)\b.*")


def canary(kernel):
    return symbols(kernel)["modprobe_path"] + 200


def fail_everywhere(kernel, folder, mode, then="true"):
    script = f"CANARY={canary(kernel)} sh {ROOT}/tests/guest/failures.sh; {then}"
    # The HPET would take the clock chip's line.
    run = guests.run(
        kernel, folder, script, mode=mode, kernel_arguments=["hpet=disable"], seconds=60
    )
    return run, {c: re.search(rf"^{c}: (.*)", run.output, re.M)[1].split() for c in CONTEXTS}


def assert_contained(run, said):
    three_times = ["failed"] * 3 + ["done"] + ["done", "failed"] * 3
    assert said == {key: ["0x0", *three_times, "done", "0x0"] for key in CONTEXTS}, run.console
    assert COMPLAINT.findall(run.console) == []
    assert {(r["kind"], r["object"], r["denied"]) for r in run.log} == {
        ("write", "modprobe_path", True)
    }
    assert re.search(r"^failed: failer, 16 calls unwound, [1-9]\d* refused$", run.output, re.M)
    assert run.output.count("unloaded, and kept in memory: failer\n") == len(CONTEXTS)


def test_a_write_with_locks_held_is_unwound_in_every_context(enforcing_kernel, tmp_path):
    assert_contained(*fail_everywhere(enforcing_kernel, tmp_path, "enforce"))


def test_without_enforcement_each_of_those_writes_lands(enforcing_kernel, tmp_path):
    _, said = fail_everywhere(enforcing_kernel, tmp_path, "off")
    for number, context in enumerate(CONTEXTS):
        assert said[context] == [hex(6 * number), *["done"] * 11, hex(6 * number + 6)]


@pytest.mark.optional
@pytest.mark.lockdep
def test_lockdep_sees_every_lock_released(lockdep_kernel, tmp_path):
    then = "grep debug_locks: /proc/lockdep_stats"
    run, said = fail_everywhere(lockdep_kernel, tmp_path, "enforce", then)
    assert_contained(run, said)
    assert re.search(r"debug_locks: +1", run.output)


@pytest.mark.parametrize("action", ["by_setter 8", "divide 0", "have_copied 8"])
def test_an_oops_in_a_module_or_its_callee_is_unwound_too(boot, action):
    script = f"modprobe failer; echo {action.split()[1]} >/sys/module/failer/parameters/"
    script += f"{action.split()[0]}; bulkheadctl status; {ACTIONS}; lift failer; act failer check 0"
    run = boot(script)
    assert (run.status, run.log) == (0, [])
    assert "fenced module: failer" in run.output and "Input/output error" in run.output


def test_where_unwinding_is_unsafe_the_task_ends_with_the_reason(boot, enforcing_kernel):
    address = f'"$(add "$(symbol _stext)" {canary(enforcing_kernel)})"'
    script = f"{ACTIONS}; modprobe failer; act failer without_callers_lock {address}; echo $?"
    run = boot(f"{script}; bulkheadctl status")
    reason = "it has released a lock that it did not take"
    assert run.output.split()[0] == "139" and f"cannot unwind failer: {reason}" in run.console
    assert f"not unwound: failer, since {reason}" in run.output


def test_a_module_that_fails_in_its_init_does_not_load_and_can_be_tried_again(
    boot, enforcing_kernel
):
    address = f'"$(add "$(symbol _stext)" {canary(enforcing_kernel)})"'
    script = (
        f"{ACTIONS}; for n in 1 2; do modprobe starter address={address}; done; cat /proc/modules"
    )
    run = boot(script)
    assert run.output.count("Input/output error") == 2 and "Live" not in run.output
    assert COMPLAINT.findall(run.console) == []


def withhold(boot, policy, folder, module, right):
    """Run a module's work, and take a gate or the rows of an object from it meanwhile."""
    gates = tuple(g for g in policy.gates if (g.source, g.function) != (module, right))
    writes = tuple(w for w in policy.writes if (w.compartment, w.object) != (module, right))
    assert len(gates + writes) < len(policy.gates + policy.writes)
    (folder / "blob").write_bytes(blob.render(replace(policy, gates=gates, writes=writes)))
    script = f"sh {ROOT}/tests/workloads/withheld.sh {module} {folder}/blob {BLOB}"
    return boot(script, [folder / "blob", SETPRIV], seconds=120)


@pytest.mark.parametrize(
    ("module", "right"),
    [
        ("e1000", "napi_gro_receive"),
        ("e1000", "dma_map_page_attrs"),
        ("ext2", "__block_write_begin"),
        ("ext2", "clear_inode"),
        ("overlay", "backing_file_open"),
        ("overlay", "vfs_rename"),
        ("nf_tables", "nla_put"),
    ],
)
def test_a_driver_fails_under_load_and_works_again_once_reloaded(
    boot, guest_policy, tmp_path, module, right
):
    run = withhold(boot, storage.load(guest_policy), tmp_path, module, right)
    assert run.status == 0, run.output + run.console
    assert f"fenced module: {module}\n" in run.output and f'"object": "{right}"' in run.output
    assert run.output.endswith("done others\ndone reloaded\n")
    assert COMPLAINT.findall(run.console) == []
