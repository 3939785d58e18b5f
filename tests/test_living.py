"""What an administrator does with a running monitor."""

import re

import pytest

import guests
from guests import BLOB, NO_TROUBLE, ROOT, SETPRIV

START = f". {ROOT}/tests/guest/missed_write.sh;"


def outcomes(run):
    return re.findall(r"^\w+ (done|failed)$", run.output, re.MULTILINE)


@pytest.fixture(scope="module")
def learned(cli, boot, guest_policy, tmp_path_factory):
    """Holds the kernel's log of a denial, and the blob with the rule that it teaches."""
    folder = tmp_path_factory.mktemp("learned")
    run = boot(f"{START} write; sleep 1; dmesg")
    (folder / "dmesg").write_text(run.output)
    rules = cli.ok("learn", guest_policy, folder / "dmesg")
    guests.ruled_policy(cli, rules, folder, "--like", guest_policy)
    return folder


def test_why_reads_the_kernels_log(cli, learned, guest_policy):
    before, after = (
        cli("why", policy, "--log", learned / "dmesg")
        for policy in (guest_policy, learned / "json")
    )
    assert (before.returncode, after.returncode) == (1, 0)
    assert "intruder wrote 1 byte of struct fs_struct" in before.stdout


def test_a_policy_is_replaced_under_traffic_and_a_damaged_one_is_refused(boot, learned):
    blob = (learned / "blob").read_bytes()
    (learned / "damaged").write_bytes(blob[:5000] + bytes([blob[5000] ^ 1]) + blob[5001:])
    script = f"""{START} cd {learned}
        says write
        says bulkheadctl load damaged; says write
        says bulkheadctl load blob; says write
        says bulkheadctl load {BLOB}; says write
        sh {ROOT}/tests/workloads/run.sh network file_systems >/tmp/out 2>&1 & work=$!
        while ! grep -q 'done overlay\\|failed' /tmp/out; do bulkheadctl load blob; sleep 2; done
        says wait $work; bulkheadctl status; bulkheadctl check"""
    run = boot(script, [learned])
    assert outcomes(run) == ["failed", "failed", "failed", "done", "done", "done", "failed", "done"]
    assert (run.status, run.log) == (0, [])
    assert "mode: enforce" in run.output and run.console.count('bulkhead: {"kind"') == 3


def test_a_policy_with_other_keys_needs_a_reboot(cli, boot, guest_policy, tmp_path):
    rules = '[compartments]\nfat = ["fat", "vfat"]\n'
    guests.ruled_policy(cli, rules, tmp_path)
    run = boot(f"bulkheadctl load {tmp_path}/blob", [tmp_path / "blob"])
    assert run.status == 2 and "its compartments differ" in run.output
    analyze = (*guests.ANALYZE, "--rules", tmp_path / "rules.toml")
    assert "takes a reboot" in cli.refuses(*analyze, "--like", guest_policy, "-o", tmp_path / "new")


def test_one_module_is_in_audit_and_the_rest_are_enforced(boot):
    script = f"""{START}
        bulkheadctl audit nf-tables; says write
        bulkheadctl audit intruder; says write; bulkheadctl status
        bulkheadctl enforce intruder; says write
        bulkheadctl audit intruder; bulkheadctl load {BLOB} --mode enforce; says write
        says bulkheadctl audit absent"""
    run = boot(script)
    assert outcomes(run) == ["failed", "done", "failed", "failed", "failed"]
    assert re.findall(r"in audit: (\w+)", run.output) == ["intruder", "nf_tables"]
    assert set(re.findall(r'bulkhead: .*"denied": ?(\w+)', run.console)) == {"true", "false"}


def test_loosening_takes_a_capability(boot):
    without = f"{SETPRIV} --bounding-set -mac_admin bulkheadctl"
    commands = ("audit dummy", "resume dummy", f"load {BLOB}", "enforce dummy")
    script = "".join(f"says {who} {c};" for who in (without, "bulkheadctl") for c in commands)
    run = boot(START + script, [SETPRIV])
    found = re.findall(r" (done|failed)$", run.output, re.MULTILINE)
    assert found == ["failed"] * 3 + ["done"] * 5
    assert run.output.count("takes CAP_MAC_ADMIN") == 3


def test_a_cpu_goes_offline_and_comes_back_confined(boot):
    script = f"""{START} modprobe dummy
        for state in 0 1 0 1; do echo $state >/sys/devices/system/cpu/cpu1/online || exit; done
        taskset -p 2 $$ && sh {ROOT}/demo/traffic.sh && bulkheadctl check"""
    assert boot(script).trouble == NO_TROUBLE
    assert outcomes(boot(f"{script}; says write")) == ["failed"]
