"""The steps of docs/install.md, on a Debian machine. Each test leaves it to the next."""

import re
import subprocess

import pytest

import debian_machine
from guests import ROOT

pytestmark = [pytest.mark.optional, pytest.mark.debian]

POLICY, HELPERS = ROOT / "build/debian.json", ROOT / "tests/guest/missed_write.sh"
CLEAN = 'test -z "$(bulkheadctl log)"; bulkheadctl check'


def steps(heading):
    """Return the commands that the page gives for the machine in one section."""
    section = (ROOT / "docs/install.md").read_text().partition(f"{heading}\n")[2]
    return re.search(r"```sh\n# On the machine.*\n((?s:.*?))```", section)[1]


def on_machine(heading):
    return steps(heading).replace("apt ", "apt -y ").replace("reboot", "true")


@pytest.fixture(scope="module")
def machine(cli, debian_kernel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    subprocess.run(["cp", "--sparse=always", debian_machine.image() / "disk", folder], check=True)
    cli.ok("kernel", "package", debian_kernel, "-o", folder / "packages")
    made = debian_machine.Machine(folder / "disk")
    script = f"{on_machine('Install')}cat /boot/grub/grub.cfg"
    made.menu = made.run(script, [folder / "packages"])
    return made


def test_only_its_own_entry_has_the_option(machine):
    lines = re.findall(r"(?m)^\s*linux\s+(.*)", machine.menu)
    assert [line.endswith(" bulkhead=audit") for line in lines] == [True] + [False] * 5
    assert "deb12" not in lines[0]


def test_it_starts_in_audit_with_an_empty_log(machine):
    output = machine.run(f"bulkheadctl status; {CLEAN}\n{on_machine('Enforce')}{CLEAN}")
    assert "mode: audit" in output
    for module in ("ext4", "jbd2", "virtio_blk"):
        assert f"compartment {module}: key" in output
    assert "unconfined" not in output


def test_a_day_under_enforce(cli, machine, debian_kernel, tmp_path):
    script = f"""bulkheadctl status
        apt -y install /root/hello_*.deb; hello
        bpftrace -e 'kprobe:vfs_read {{ @reads = count(); }}' -c '/bin/cat /etc/fstab'
        perf record -g -o /tmp/perf.data -- dd if=/dev/zero of=/big bs=1M count=8 conv=fsync
        perf report -i /tmp/perf.data --stdio -g none --no-children | grep -c '\\[k\\]'
        for state in 0 1; do echo $state >/sys/devices/system/cpu/cpu1/online; done
        taskset 2 sync; {CLEAN}
        . ./missed_write.sh; says write; sleep 2
        {on_machine("Learn")} cat audit.log"""
    output = machine.run(script, [HELPERS], device="nvme")
    for said in ("mode: enforce", "compartment nvme: key", "Hello, world!", "write failed"):
        assert said in output
    assert re.search(r"@reads: [1-9]", output)

    log, rules, policy = (tmp_path / name for name in ("audit.log", "rules.toml", "new.json"))
    log.write_text(output)
    rules.write_text(cli.ok("learn", POLICY, log))
    cli.ok("analyze", ROOT / "build/debian", "--rules", rules, "--like", POLICY, "-o", policy)
    cli.ok("kernel", "package", debian_kernel, "--policy", policy, "-o", tmp_path / "packages")
    script = f""". ./missed_write.sh; says write
        head -c 9000 /usr/lib/bulkhead/*/policy.blob >damaged; says bulkheadctl load damaged
        says write
        {on_machine("Replace the policy")} says write; {CLEAN}"""
    output = machine.run(script, [HELPERS, tmp_path / "packages"])
    assert re.findall(r"(?m)^\w+ (done|failed)$", output) == ["failed", "failed", "failed", "done"]


def test_without_the_packages_the_stock_kernel_boots(machine):
    machine.run(on_machine("Remove"))
    output = machine.run("uname -r; ! grep bulkhead= /boot/grub/grub.cfg")
    assert output.splitlines()[0] == debian_machine.stock_release()
