"""What the back end `pku` adds, on a small kernel: two roots, the processes' keys, and PKRU.

`make test-pku` runs the tests that both back ends share.
"""

import re
import subprocess

import pytest

import guests
from bulkhead_kernel import vm
from bulkhead_policy.errors import BulkheadError
from guests import BLOB, NO_TROUBLE, ROOT, instructions, program, symbols

ACTIONS = f". {ROOT}/tests/guest/actions.sh; modprobe bypass; act bypass report 0"
#: Neither the CPU's SMEP nor its SMAP can take the credit here.
BARE_CPU = "max,-pks,-smep,-smap"


@pytest.fixture
def boot(small_pku_kernel, tmp_path):
    return lambda *arguments, **options: guests.run(
        small_pku_kernel, tmp_path, *arguments, **options
    )


def at(offset):
    return f'"$(add "$(symbol _stext)" {offset})"'


@pytest.mark.parametrize("cpu", ["max,-pks", "max,-pks,-la57", "EPYC-Milan"])
def test_a_module_is_confined_without_supervisor_keys(boot, small_pku_kernel, cpu):
    place = at(symbols(small_pku_kernel)["modprobe_path"] + 200)
    script = f"{ACTIONS}; try write act bypass write_at {place}; bulkheadctl check"
    run = boot(f"{script} && bulkheadctl status", cpu=cpu)
    outcome, records = run.attempts["write"]
    assert (run.status, outcome) == (0, "failed"), run.output
    assert [(r["object"], r["denied"]) for r in records] == [("modprobe_path", True)]
    assert "back end: pku, processes have 4 of 16 keys" in run.output
    assert boot(script, cpu=cpu, mode="off").attempts["write"] == ("done", [])


def test_a_process_that_opens_every_key_can_neither_read_nor_write_the_kernel(
    boot, small_pku_kernel, tmp_path
):
    opener, known = program("opener", tmp_path), symbols(small_pku_kernel)
    names = ("_stext", "entry_SYSCALL_64", "bulkhead_door", "modprobe_path", "bulkhead_root")
    places = [*(at(known[name]) for name in names), "$(printed spot)", "$(printed task)"]
    # The IDT, which both roots map.
    run = boot(f"{ACTIONS}; {opener} {' '.join(places)} 0xfffffe0000000000", [opener])
    assert (run.trouble, run.output) == (NO_TROUBLE, "fault fault\n" * (len(places) + 1))

    leak = f"{opener} -p /sys/module/bypass/parameters/open_root $(printed task)"
    assert boot(f"{ACTIONS}; {leak}", [opener], mode="audit").output == "done done\n"
    run = boot(f"{ACTIONS}; {leak}", [opener])
    assert ("done" in run.output, [r["object"] for r in run.log]) == (False, ["a page table"])


@pytest.mark.parametrize(
    ("crash", "survived", "stopped"),
    [
        ("EXEC_USERSPACE", "FAIL: func returned", "(0x0011) - permissions violation"),
        ("ACCESS_USERSPACE", "FAIL: survived bad read", "protection keys violation"),
    ],
)
def test_the_kernel_neither_runs_nor_reads_a_process_by_mistake(
    boot, small_pku_kernel, tmp_path, crash, survived, stopped
):
    # It loads unconfined under this name, so that no denial of a module's comes first.
    module = tmp_path / "crash.ko"
    module.write_bytes(guests.renamed(small_pku_kernel / "extra/1/lkdtm.ko", "crash"))
    script = f"insmod {module} cpoint_name=DIRECT cpoint_type={crash}"
    for mode in ("audit", "off"):
        console = boot(script, [module], cpu=BARE_CPU, mode=mode).console
        assert (stopped in console, survived in console) == (True, False), mode
    script = f"modprobe lkdtm cpoint_name=DIRECT cpoint_type={crash}; dmesg"
    plain = vm.Guest(ROOT / "build/small", cpu=BARE_CPU)
    assert survived in guests.capture(plain, ["sh", "-c", script])[1]


def test_both_cpus_come_up_without_acpi(boot):
    assert boot("nproc").output == "2\n"


def test_check_finds_a_global_page(boot):
    flip = "act bypass flip_global $(printed task); bulkheadctl check; echo status $?"
    output = boot(f"{ACTIONS}; {flip}; {flip}", mode="audit").output
    assert re.findall(r"(?m)^(?:kernel pages that are global: [1-9]|status \d)", output) == [
        "kernel pages that are global: 1",
        "status 1",
        "status 0",
    ]


def test_linuxs_selftest_passes_within_the_keys_left(boot, small_pku_kernel, tmp_path):
    source = ROOT / "build/small/source/tools/testing/selftests/mm/protection_keys.c"
    flags = ["-w", "-O1", "-static", "-mxsave", "-D_GNU_SOURCE=", f"-I{source.parents[3]}/include"]
    subprocess.run(["gcc", *flags, source, "-o", tmp_path / "selftest"], check=True)
    # As root, it would want huge pages.
    script = f"""echo user:x:1:1::/:/bin/sh >/etc/passwd; cp {tmp_path}/selftest /
        su user -c /selftest | tail -n 3; bulkheadctl check | head -n 1"""
    run = boot(script, [tmp_path / "selftest"])
    assert run.trouble == NO_TROUBLE, run.output
    assert "done (all tests OK)\n0 problems" in run.output


def test_turned_off_it_leaves_processes_all_keys(boot, tmp_path):
    counter = program("count_keys", tmp_path)
    assert boot(str(counter), [counter]).output == "3 keys, the last one binds\n"
    for isolation in ("pti=on", "pti=off"):
        run = boot(
            str(counter), [counter], mode="off", kernel_arguments=["bulkhead=off", isolation]
        )
        assert run.output == "15 keys, the last one binds\n", isolation


def test_a_process_keeps_its_rights_and_gets_no_descriptor_table(boot, tmp_path):
    compat = program("compat", tmp_path)
    assert boot(str(compat), [compat]).output == "pid 1, rights 1, table 1\n"
    run = boot(f"{compat}; bulkheadctl load {BLOB}", [compat], mode="off")
    assert run.output.startswith("pid 1, rights 1, table 0\n")
    assert "modify_ldt has been used" in run.output


def test_no_jump_loads_pkru(boot, small_pku_kernel):
    def found(first, last, name):
        listed = instructions(small_pku_kernel, first, last)
        return next(offset for offset in listed if listed[offset].startswith(name))

    writes = {
        "closing": found("bulkhead_close_process", "bulkhead_interrupt_access", "wrpkru"),
        "exiting": found("bulkhead_exiting", "bulkhead_exited", "wrpkru"),
        "door": found("bulkhead_door", "bulkhead_door_rights_end", "wrpkru"),
    }
    xrstor = found("bulkhead_xrstor", "bulkhead_xrstors", "xrstor")

    def attempts(way, **options):
        steps = [f"try {name} act bypass {way}write {at(x)}" for name, x in writes.items()]
        steps += [f"try xrstor act bypass {way}xrstor {at(xrstor)}"]
        return boot(
            f'{ACTIONS}; act bypass use_patcher "$(symbol text_poke)"; {"; ".join(steps)}',
            **options,
        )

    run = attempts("jump_to_")
    assert {outcome for outcome, _ in run.attempts.values()} == {"failed"}
    for name in ("closing", "exiting", "xrstor"):
        assert [(r["object"], r["denied"]) for r in run.attempts[name][1]] == [("PKRU", True)]
    assert "instruction fetch" in run.console
    # Without the doors, nothing else runs these, so their checks can be cut off.
    control = attempts("jump_to_bare_", mode="off", kernel_arguments=["bulkhead=off"])
    assert control.attempts == dict.fromkeys([*writes, "xrstor"], ("done", []))


def test_nmis_may_come_anywhere_on_the_way_in_and_out(boot):
    script = """echo 0 >/proc/sys/kernel/printk
        until [ $(awk '/NMI/ { print $2 }' /proc/interrupts) -gt 1000 ]; do
            dd if=/dev/zero of=/dev/null bs=64 count=2000 2>/dev/null || exit
        done
        bulkheadctl check >/dev/null; ! dmesg | grep -E 'BUG|WARNING|Oops'"""
    run = boot(script, cpus=1, nmis_per_second=300)
    assert run.trouble == NO_TROUBLE, run.output


def test_without_its_keys_the_kernel_says_so(boot):
    cpu, cause = "max,-pku", "this CPU has no user protection keys"
    with pytest.raises(BulkheadError, match=f"Kernel panic.*{cause}"):
        boot("true", cpu=cpu, mode="off", kernel_arguments=["bulkhead=enforce"])
    with pytest.raises(BulkheadError, match=cause):
        boot("true", cpu=cpu)
    # The two roots are then Linux's mitigation alone.
    run = boot("bulkheadctl status", cpu=cpu, mode="off", kernel_arguments=["pti=on"])
    assert cause in run.output and cause in run.console


def test_a_policy_may_not_use_the_processes_keys(cli, boot, small_pku_kernel, tmp_path):
    (tmp_path / "rules").write_text('[[pin]]\ncompartments = ["bypass"]\nkey = 12\n')
    cli.ok("analyze", ROOT / "build/small", "--rules", tmp_path / "rules", "-o", tmp_path / "json")
    cli.ok("generate", tmp_path / "json", "--format", "blob", "-o", tmp_path / "blob")
    run = boot(f"bulkheadctl load {tmp_path}/blob", [tmp_path / "blob"], mode="off")
    assert "analyse with --backend pku --user-keys 4" in run.output
