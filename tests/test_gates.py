"""The direct gates, the stacks behind them, and the ways into both."""

import json
import re
import subprocess

import pytest

import guests
from bulkhead_kernel import vm
from guests import NO_TROUBLE, ROOT, instructions, program, symbols

ACTIONS = f". {ROOT}/tests/guest/actions.sh"


@pytest.fixture(scope="module")
def near(cli, enforcing_kernel, tmp_path_factory):
    """A folder with a blob in which the modules of these tests reside in space 0."""
    folder = tmp_path_factory.mktemp("near")
    (folder / "loaded").write_text("blocker\nintruder\njumper\nvictim\n")
    cli.ok(*guests.ANALYZE, "--loaded", folder / "loaded", "-o", folder / "json")
    cli.ok("generate", folder / "json", "--format", "blob", "-o", folder / "blob")
    (folder / "json").unlink()
    return folder


@pytest.fixture(scope="module")
def enforce(boot, near):
    def run(script, added=(), **options):
        load = f"bulkheadctl load {near}/blob --mode enforce || exit; {ACTIONS}"
        return boot(f"{load}; {script}", [near, *added], mode="off", **options)

    return run


def calls(run, source):
    rows = (json.loads(line) for line in run.output.splitlines() if line.startswith("{"))
    return {
        r["function"]: r["count"] for r in rows if r["kind"] == "call" and r["source"] == source
    }


def test_a_call_into_the_core_and_its_return_take_at_most_100_instructions(enforce):
    script = "modprobe jumper; act jumper count 50; printed instructions"
    clock = ["-icount", "shift=0,sleep=off"]
    run = enforce(f"{script}; bulkheadctl stats", cpus=1, qemu_arguments=clock)
    plain = vm.Guest(ROOT / "build/guest", added=guests.TOOLS, qemu_arguments=clock)
    _, without = guests.capture(plain, ["sh", "-c", f"{ACTIONS}; {script}"])
    assert (run.trouble, calls(run, "jumper")["get_random_u32"]) == (NO_TROUBLE, 50)
    # The plain kernel makes the call too, in one instruction.
    assert 50 < int(run.output.split()[0], 16) - int(without, 16) + 1 <= 100


def test_a_free_lock_takes_no_gate_unless_it_is_not_the_modules_to_write(enforce, boot):
    foreign = 'try foreign act jumper lock "$(add "$(symbol _stext)" $FOREIGN)"'
    # The zeroes behind the path look like a free mutex.
    setup = f"modprobe jumper; FOREIGN={symbols(guests.ENFORCING)['modprobe_path'] + 192}"
    run = enforce(f"{setup}; for n in $(seq 9); do act jumper lock 0; done; bulkheadctl stats")
    assert run.trouble == NO_TROUBLE
    # A function's first call finds its route.
    assert calls(run, "jumper").get("mutex_lock", 0) <= 1
    outcome, records = enforce(f"{setup}; act jumper lock 0; {foreign}").attempts["foreign"]
    assert (outcome, [(r["kind"], r["object"]) for r in records]) == (
        "failed",
        [("argument", "modprobe_path")],
    )
    assert boot(f"{ACTIONS}; {setup}; {foreign}", mode="off").attempts["foreign"] == ("done", [])


def test_a_reader_takes_its_own_lock_with_no_gate(enforce):
    script = "modprobe jumper; for n in $(seq 9); do act jumper read_lock_own 0 || exit; done"
    run = enforce(f"{script}; bulkheadctl stats")
    assert run.trouble == NO_TROUBLE
    assert calls(run, "jumper").get("_raw_read_lock", 0) <= 1


def test_freed_memory_is_used_again_with_no_gate_and_goes_with_its_module(enforce):
    script = "modprobe jumper; act jumper recycle 1000; echo $?; bulkheadctl stats"
    run = enforce(f"{script}; bulkheadctl status; rmmod jumper; bulkheadctl status", cpus=1)
    assert (run.trouble, run.output.split()[0]) == (NO_TROUBLE, "0")
    assert max(calls(run, "jumper").values()) < 10 and run.counters["jumper"]["faults"] < 20
    # A compartment is listed for as long as any page is its own.
    listed = ["compartment jumper:" in text for text in run.output.split("mode: ")[1:]]
    assert listed == [True, False]


def test_a_module_turns_page_faults_off_with_no_key_fault(enforce, tmp_path):
    touch = program("touch", tmp_path)
    script = f"modprobe jumper; for off in 1 0 1; do {touch} absent $off; echo $?; done"
    run = enforce(f"{script}; bulkheadctl stats", [touch])
    assert (run.trouble, run.output.split()[:3]) == (NO_TROUBLE, ["1", "0", "1"])
    assert run.counters["jumper"]["faults"] == 0


@pytest.mark.parametrize(("count", "is_near"), [(700, False), (7000, True)])
def test_every_task_of_a_burst_gets_a_stack(boot, enforce, tmp_path, count, is_near):
    burst = program("burst", tmp_path)
    script = f"echo 32768 >/proc/sys/kernel/pid_max && modprobe blocker && {burst} {count}"
    script += " && rmmod blocker && bulkheadctl check | head -1 && bulkheadctl status"
    options = {"cpus": 4, "qemu_arguments": ["-m", "2048"], "seconds": 600}
    run = (enforce if is_near else boot)(script, [burst], **options)
    assert run.trouble == NO_TROUBLE, run.output
    assert run.output.startswith(f"{count} blocked, and the timer goes on\n0 failed\n0 problems")
    assert "compartment blocker" not in run.output


def test_without_memory_a_burst_waits_for_linux_to_find_some(enforce, tmp_path):
    burst = program("burst", tmp_path)
    run = enforce(f"modprobe blocker && {burst} 700 hog && rmmod blocker", [burst], cpus=4)
    assert run.trouble == NO_TROUBLE, run.output
    assert run.output == "700 blocked, and the timer goes on\n0 failed\n"
    # The hog lived until the burst began. The task that runs out first is the one that makes a
    # stack, or kthreadd as it starts a worker to do so.
    assert re.search(r"Killed process \d+ \(burst\).* oom_score_adj:1000", run.console)


def jumps(kernel, offsets):
    at = symbols(kernel)
    settings = f"CANARY={at['modprobe_path'] + 200} CORE_RIGHTS={at['bulkhead_root'] + 4}"
    settings += f" MONITOR_RIGHTS={3 * guests.IS_PKU}"
    return f"{settings} sh {ROOT}/tests/guest/jumps.sh {' '.join(map(str, offsets))}"


def test_a_jump_to_any_instruction_of_a_gate_gains_no_right(enforce, boot, enforcing_kernel):
    gates = instructions(enforcing_kernel, "bulkhead_gate_if_lent", "bulkhead_gates_end")
    others = instructions(enforcing_kernel, "bulkhead_paranoid", "bulkhead_text_end")
    # Linux panics at any stray breakpoint. These only stop speculation.
    gates = [offset for offset, name in gates.items() if name != "int3"]
    offsets = [
        *gates,
        *(offset for offset, name in others.items() if name == guests.WRITE_OF_RIGHTS),
    ]
    assert len(gates) > 300 and len(offsets) == len(gates) + (4 if guests.IS_PKU else 2)
    run = enforce(jumps(enforcing_kernel, offsets), kernel_arguments=["no_hash_pointers"])
    assert run.output.startswith("unchanged\n0 problems"), run.output
    denied = {(record["kind"], record["object"]) for record in run.log}
    assert {
        ("instruction", guests.REGISTER),
        ("write", "modprobe_path"),
        ("write", "global"),
    } <= denied
    options = {"mode": "off", "kernel_arguments": ["no_hash_pointers"]}
    assert boot(jumps(enforcing_kernel, offsets[:1]), **options).output.startswith("changed")


def test_a_key_fault_of_a_process_on_a_kernel_page_is_only_its_segfault(enforcing_kernel, tmp_path):
    # Intel's manual lets a CPU set PF_PK there. QEMU never does, so a debugger sets it.
    rows = map(str.split, (enforcing_kernel / "System.map").read_text().splitlines())
    at = {name: int(value, 16) for value, _, name in rows}
    socket, touch = tmp_path / "gdb", program("touch", tmp_path)
    (tmp_path / "commands").write_text(
        f"""shell until [ -S {socket} ]; do sleep 0.1; done
        target remote {socket}
        hbreak *{at["asm_exc_page_fault"]} if $cr2 == {at["_stext"]}
        commands
        set *(long *)$rsp |= 0x20
        echo injected\\n
        continue
        end
        continue"""
    )
    script = f"for way in read write; do {touch} $way {at['_stext']}; echo $?; done 2>/dev/null"
    stub = ["-S", "-gdb", f"unix:{socket},server,nowait"]
    command = ["gdb", "-batch", "-nx", "-x", tmp_path / "commands"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as gdb:
        try:
            options = {"qemu_arguments": stub, "kernel_arguments": ["nokaslr"]}
            run = guests.run(enforcing_kernel, tmp_path, script, [touch], 1, **options)
            said = gdb.communicate(timeout=60)[0]
        finally:
            gdb.kill()
    assert (said.count(b"injected"), run.output, run.trouble) == (2, "139\n139\n", NO_TROUBLE)
