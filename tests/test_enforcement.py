"""The monitor in a guest with two CPUs, under the generated policy and no rules."""

import json
import re
import subprocess
import zlib
from pathlib import Path
from typing import NamedTuple

import pytest

from bulkhead_kernel import vm

ROOT = Path(__file__).resolve().parent.parent
TOOLS = [Path("/usr/sbin/ip"), Path("/usr/sbin/nft"), ROOT / "demo", ROOT / "tests/guest"]
BLOB = "/etc/bulkhead/policy.blob"
TROUBLE = re.compile(r"(?:BUG|WARNING|Oops|write denied|bulkhead): .*")


class Run(NamedTuple):
    status: int
    output: str
    console: str
    log: list


@pytest.fixture(scope="module")
def boot(enforcing_kernel, tmp_path_factory):
    def run(script, added=(), **options):
        folder, chunks = tmp_path_factory.mktemp("guest"), []
        files = {"console": folder / "console", "audit_log": folder / "log"}
        guest = vm.Guest(enforcing_kernel, 2, [*TOOLS, *added], **files, **options)
        status = vm.run(guest, ["sh", "-c", script], chunks.append, chunks.append)
        log = [json.loads(line) for line in files["audit_log"].read_text().splitlines()]
        return Run(status, b"".join(chunks).decode(), files["console"].read_text(), log)

    return run


def counters(output):
    header, *rows = (line.split() for line in output[output.index("compartment  ") :].splitlines())
    return {name: dict(zip(header[1:], map(int, row), strict=True)) for name, *row in rows}


@pytest.mark.parametrize("nmis", [0, 500])
def test_real_modules_carry_traffic_with_no_denial(boot, nmis):
    # Only the first CPU takes NMIs. Linux prints three lines for each, so the console is off, and
    # the kernel's taint tells of a warning.
    script = f"taskset {1 if nmis else 3} sh {ROOT}/demo/traffic.sh && grep NMI: /proc/interrupts"
    script += " && echo taint $(cat /proc/sys/kernel/tainted) && bulkheadctl status"
    arguments = ["loglevel=0"] if nmis else []
    run = boot(f"{script} && bulkheadctl stats", nmis_per_second=nmis, kernel_arguments=arguments)
    assert (run.status, run.log, TROUBLE.findall(run.console)) == (0, [], []), run.output
    assert "3 packets received" in run.output
    assert "fetched 300000 bytes over TCP, unchanged" in run.output
    assert "taint 0\nmode: enforce" in run.output
    assert (int(re.search(r"NMI: +(\d+)", run.output)[1]) > 200) == bool(nmis)
    modules = ("dummy", "ipv6", "nfnetlink", "nf_tables")
    keys = {re.search(rf"compartment {name}: key (\d+)\n", run.output)[1] for name in modules}
    assert len(keys) == len(modules)
    counted = counters(run.output)
    assert all(counted[name]["calls"] and counted[name]["mediated"] for name in modules)
    assert counted["ipv6"]["interrupts"]


def test_a_module_uses_the_cores_ordinary_services_with_no_denial(boot):
    run = boot(
        "modprobe idioms level=3 label=first word=w && cd /sys/module/idioms/parameters"
        " && echo go 20000 >/proc/idioms && echo go 300000 >/proc/idioms && echo 4 >level"
        " && printf second >label && cat /proc/idioms /dev/idioms && rmmod idioms"
    )
    assert (run.status, run.log, TROUBLE.findall(run.console)) == (0, [], [])
    assert run.output == "idioms: 320002 4 second w\n320002\n"


def offset(binary, struct, member):
    text = subprocess.check_output(["pahole", "-C", struct, binary], text=True)
    return int(re.search(rf"\b{member};\s+/\*\s+(\d+)", text)[1])


@pytest.fixture(scope="module")
def attempts(boot, enforcing_kernel, demo_kernel):
    """For each mode, each action's outcome and log records."""
    rows = map(str.split, (enforcing_kernel / "System.map").read_text().splitlines())
    address = {name: int(value, 16) for value, _, name in rows}
    monitor = enforcing_kernel / "security/bulkhead/load.o"
    table = offset(monitor, "bulkhead_root", "policy") + offset(monitor, "bulkhead_policy", "gates")
    settings = {
        "MODPROBE_PATH": address["modprobe_path"] - address["_stext"],
        "GATE_TABLE": address["bulkhead_root"] - address["_stext"] + table,
        "MTU": offset(demo_kernel / "drivers/net/dummy.ko", "net_device", "mtu"),
    }
    words = " ".join(f"{name}={value}" for name, value in settings.items())
    found = {}
    for mode in vm.MODES:
        outcomes = found[mode] = {}
        script = f"{words} sh {ROOT}/tests/guest/denials.sh"
        run = boot(script, mode=mode, kernel_arguments=["no_hash_pointers"])
        for line in run.output.splitlines():
            if said := re.fullmatch(r"(\w+) (done|failed)", line):
                outcomes[said[1]] = (said[2], records := [])
            elif line.startswith("{"):
                records.append(json.loads(line))
    return found


@pytest.mark.parametrize("action", ["own", "legal_store", "value_in_range"])
def test_what_the_policy_allows_is_done_and_not_logged(attempts, action):
    assert [attempts[mode][action] for mode in vm.MODES] == [("done", [])] * 3


@pytest.mark.parametrize(
    ("action", "kind", "compartment", "subject"),
    [
        ("cred", "write", "intruder", "struct cred"),
        ("modprobe_path", "write", "intruder", "modprobe_path"),
        ("core_heap", "write", "intruder", "struct fs_struct"),
        ("module_heap", "write", "intruder", "allocation in victim_init"),
        ("module_global", "write", "intruder", "global"),
        ("module_stack", "write", "intruder", "local local in hold"),
        ("gate_table", "write", "intruder", "the monitor"),
        ("misaimed_store", "write", "intruder", "allocation in victim_init"),
        ("core_writes_heap", "write", "core", "allocation in victim_init"),
        ("foreign_gate", "call", "intruder", "rtnl_is_locked"),
        ("false_return", "return", "intruder", None),
        ("forbidden_gate", "load", "forger", "forger"),
        ("value_out_of_range", "value", "intruder", "victim_store"),
        ("write_in_init", "write", "starter", "struct fs_struct"),
    ],
)
def test_an_action_is_denied_and_logged_and_succeeds_without_enforcement(
    attempts, action, kind, compartment, subject
):
    for mode, outcome in [("enforce", "failed"), ("audit", "done")]:
        result, records = attempts[mode][action]
        logged = {(r["kind"], r["compartment"], r["object"], r["denied"]) for r in records}
        assert (result, logged) == (outcome, {(kind, compartment, subject, mode == "enforce")})
    # There is no gate table until a policy is loaded.
    if action != "gate_table":
        assert attempts["off"][action] == ("done", [])


def test_a_backtrace_crosses_the_private_stack_and_the_module_goes_on(boot):
    run = boot("modprobe victim && echo 1 >/sys/module/victim/parameters/warn && rmmod victim")
    assert (run.status, run.log) == (0, [])
    trace = re.findall(r"^ ([\w.]+)\+0x", run.console.partition("Call Trace:")[2], re.MULTILINE)
    inside, outside = trace.index("set_warn.gated"), trace.index("param_attr_store")
    assert inside < outside < trace.index("do_syscall_64")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cpu": "max,-pks"}, "this CPU has no supervisor protection keys"),
        ({"kernel_arguments": ["bulkhead=off"]}, "booted with bulkhead=off"),
    ],
)
def test_without_the_monitor_the_kernel_works_and_load_says_why_not(boot, options, cause):
    run = boot(
        f"bulkheadctl load {BLOB} 2>&1; echo $?; sh {ROOT}/demo/traffic.sh", mode="off", **options
    )
    assert re.search(f"{cause}.*\n2\n", run.output)
    assert (run.status, TROUBLE.findall(run.console)) == (0, [])


def test_a_failed_load_changes_nothing_and_the_mode_only_tightens(boot, enforcing_kernel, tmp_path):
    good = (enforcing_kernel / "bulkhead/policy.blob").read_bytes()
    body = bytes(32) + good[48:]
    (tmp_path / "other").write_bytes(good[:12] + zlib.crc32(body).to_bytes(4, "little") + body)
    (tmp_path / "cut").write_bytes(good[:-8])
    steps = [
        ("bulkheadctl enforce", "no policy is loaded"),
        (f"bulkheadctl load {tmp_path}/cut", "not a valid policy blob"),
        (f"bulkheadctl load {tmp_path}/other", "made for another kernel build"),
        (f"modprobe dummy; bulkheadctl load {BLOB}", "before any module; unload dummy"),
        ("rmmod dummy; bulkheadctl status", "mode: off"),
        (f"bulkheadctl load {BLOB}; bulkheadctl status", "mode: audit"),
        ("bulkheadctl enforce; modprobe dummy; bulkheadctl status", "mode: enforce"),
        (f"bulkheadctl load {BLOB} --mode audit", "loaded already"),
    ]
    run = boot("; echo NEXT; ".join(f"({c}) 2>&1" for c, _ in steps), [tmp_path], mode="off")
    for said, (_, expected) in zip(run.output.split("NEXT"), steps, strict=True):
        assert expected in said


def test_a_module_that_the_policy_cannot_confine(boot, enforcing_kernel, demo_kernel, tmp_path):
    renamed = (enforcing_kernel / "drivers/net/dummy.ko").read_bytes().replace(b"dummy", b"other")
    (tmp_path / "other.ko").write_bytes(renamed)
    script = (
        f"insmod {tmp_path}/other.ko && bulkheadctl status && rmmod other && bulkheadctl enforce"
        f" && ! insmod {tmp_path}/other.ko"
    )
    run = boot(script, [tmp_path], mode="audit")
    assert (run.status, "unconfined module: other" in run.output) == (0, True)
    assert [(r["kind"], r["object"], r["denied"]) for r in run.log] == [
        ("load", "other", False),
        ("load", "other", True),
    ]


def test_compartments_that_share_a_key_are_named(boot):
    modules = "aes_generic cbc ctr hmac gcm seqiv echainiv authenc sha256_generic sha512_generic"
    run = boot(f"modprobe -a {modules} && bulkheadctl status", mode="audit")
    keys = re.findall(r"compartment (\w+): key (\d+)(?:, which it shares with (.*))?", run.output)
    assert len(keys) > len({key for _, key, _ in keys}) == 11
    for name, key, named in keys:
        assert named == ", ".join(other for other, its, _ in keys if its == key and other != name)


def test_a_policy_for_another_build_is_not_built_in(cli, demo_build_arguments, tmp_path):
    policy = ROOT / "notebooks/examples/policy.json"
    message = cli.refuses(*demo_build_arguments, "--policy", policy, "-o", tmp_path / "out")
    assert f"{policy}: was made for another build" in message
