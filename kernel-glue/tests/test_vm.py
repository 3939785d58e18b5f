import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from bulkhead_kernel import ctl_program, vm
from bulkhead_kernel.build import IMAGE
from bulkhead_kernel.initramfs import BLOB, CTL
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process

NEEDED = "64BIT BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT PROC_FS DEVTMPFS TTY SERIAL_8250"
#: Keeps its arguments and the loaded modules in the log, to which a test's command may add.
MOCK_CTL = """#!/bin/sh
case $1 in
load) echo "$* with $(cat "$2") and $(wc -l </proc/modules) modules" >/tmp/log ;;
log) cat /tmp/log ;;
esac
"""


@pytest.fixture
def junk(tmp_path):
    """A folder that looks like a built kernel, but whose image is no kernel."""
    contents = {
        IMAGE: "junk",
        "include/config/kernel.release": "6.1.0\n",
        ".config": "".join(f"CONFIG_{name}=y\n" for name in NEEDED.split()),
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture
def mocked(demo_kernel, tmp_path):
    """The plain kernel in a folder that looks as if it had a monitor."""
    folder = tmp_path / "mocked"
    for name in (IMAGE, "include/config/kernel.release", ".config"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(demo_kernel / name)
    (folder / BLOB).parent.mkdir()
    (folder / BLOB).write_text("the blob")
    (folder / CTL).write_text(MOCK_CTL)
    (folder / CTL).chmod(0o755)
    return folder


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cpus", "2"], "Build it with CONFIG_SMP=y"),
        (["--add", "absent"], "absent: no such file"),
        (["--add", "/"], "/: the guest needs that path"),
        (["--add", "/dev/null"], "/dev/null: the guest needs that path"),
        (["--console", "."], "is a folder"),
        (["--mode", "strict"], "'strict' is not a mode"),
        (["--mode", "audit"], "has no monitor, which --mode audit needs"),
        (["--mode", "enforce"], "has no monitor, which --mode enforce needs"),
        (["--audit-log", "log"], "has no monitor, which --audit-log needs"),
        (["--audit-log", "."], "is a folder"),
        (["--audit-log", "log", "--console", "./log"], "is also the --console file"),
        (["--audit-log", "/dev/stderr", "--console", "/dev/fd/2"], "which --audit-log needs"),
        (["--mode", "off"], "QEMU failed: qemu"),
        ([], "QEMU failed: qemu"),
    ],
)
def test_what_cannot_boot_is_explained(options, message, cli, junk):
    assert message in cli.refuses("vm", junk, *options, "--", "true")


def test_a_blob_without_the_program_is_refused(cli, junk):
    (junk / BLOB).parent.mkdir()
    (junk / BLOB).touch()
    assert f"has no {CTL}" in cli.refuses("vm", junk, "--", "true")


def test_a_folder_with_no_kernel_is_refused(cli, tmp_path):
    assert f"{tmp_path}: has no {IMAGE}" in cli.refuses("vm", tmp_path, "--", "true")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a program in QEMU's place that prints its process id as the guest, and never ends."""
    (program := tmp_path / "bin/qemu-system-x86_64").parent.mkdir()
    program.write_text("#!/bin/sh\necho $$ >stdout; exec sleep 9999\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_neither_qemu_nor_its_files_outlive_the_command(number, junk, stand_in, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    host = subprocess.Popen(
        [sys.executable, "-m", "bulkhead", "vm", junk, "--", "true"],
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(folder)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    with host, open(os.pidfd_open(int(host.stdout.readline()))) as qemu:
        host.send_signal(number)
        assert select.select([qemu], [], [], 300)[0]
    assert host.returncode == (130 if number == signal.SIGHUP else -number)
    deadline = time.monotonic() + 300
    while any(folder.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_the_time_limit_holds_while_the_output_is_not_read(junk, stand_in):
    def wait_for_the_end(line):
        with suppress(ProcessLookupError), open(os.pidfd_open(int(line))) as qemu:
            assert select.select([qemu], [], [], 300)[0]

    with pytest.raises(BulkheadError, match="stopped after 1 s"):
        vm.run(vm.Guest(junk, seconds=1), ["true"], wait_for_the_end, print)


@pytest.mark.kernel
def test_arguments_bytes_errors_and_status_pass_unchanged(cli, demo_kernel, tmp_path):
    data, word = bytes(range(256)) * 400, 'it\'s "$HOME" *\n--cpus \u00e9'
    (tmp_path / "my files/deep").mkdir(parents=True)
    (tmp_path / "my files/deep/data").write_bytes(data)
    script = 'cat "my files/deep/data"; printf %s "$1" >&2; nproc; sleep 9999 & exit 42'
    command = ["--cpus", 2, "--add", "my files", "--", "sh", "-c", script, "sh", word]
    result = cli("vm", demo_kernel, *command, cwd=tmp_path, text=False)
    assert (result.returncode, result.stderr) == (42, word.encode())
    assert result.stdout == data + b"2\n"


@pytest.mark.kernel
def test_an_added_program_has_its_libraries_and_hides_the_applet(cli, demo_kernel):
    assert "iproute2" in cli.ok("vm", demo_kernel, "--add", process.find("ip"), "--", "ip", "-V")


@pytest.mark.kernel
def test_a_process_that_ends_late_does_not_cost_the_status(cli, demo_kernel):
    # The report's port is held up (TCXONC), and meanwhile init gets a SIGCHLD for an orphan.
    script = """
        flow() { /usr/bin/perl -e "open PORT, '/dev/ttyS3'; ioctl PORT, 0x540A, $1 or die"; }
        flow 0 && mount -t tmpfs hidden /proc || exit
        (sleep 1 &) >/dev/null 2>&1
        (sleep 2; flow 1) >/dev/null 2>&1 &
        exit 42
    """
    result = cli("vm", demo_kernel, "--add", "/usr/bin/perl", "--", "sh", "-c", script)
    assert (result.returncode, result.stderr) == (42, "")


@pytest.mark.kernel
def test_an_unknown_command_gives_the_shells_status(cli, demo_kernel):
    result = cli("vm", demo_kernel, "--", "no-such-command")
    assert (result.returncode, result.stdout) == (127, "")
    assert "no-such-command: not found" in result.stderr


@pytest.mark.kernel
def test_a_guest_that_stops_is_no_success(cli, demo_kernel, tmp_path):
    log = tmp_path / "log"
    message = cli.refuses("vm", demo_kernel, "--console", log, "--", "reboot", "-f")
    assert "stopped before the command ended" in message
    assert "Linux version 6.12" in log.read_text()


@pytest.mark.kernel
def test_a_panic_is_quoted(cli, demo_kernel):
    script = "echo 1 >/proc/sys/vm/panic_on_oom; tail /dev/zero"
    assert "Kernel panic" in cli.refuses("vm", demo_kernel, "--", "sh", "-c", script)


@pytest.mark.kernel
def test_the_time_limit_ends_a_guest(cli, demo_kernel):
    message = cli.refuses("vm", demo_kernel, "--timeout", 1, "--", "sleep", 9999)
    assert "stopped after 1 s. Raise --timeout" in message


@pytest.mark.kernel
def test_output_arrives_while_the_guest_runs_and_an_interrupt_cleans_up(demo_kernel, tmp_path):
    command = [sys.executable, "-m", "bulkhead", "vm", demo_kernel, "--", "sh", "-c"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [*command, "echo up; sleep 9999"], stdout=subprocess.PIPE, env=env
    ) as host:
        assert host.stdout.readline() == b"up\n"
        children = Path(f"/proc/{host.pid}/task/{host.pid}/children").read_text().split()
        folders = (Path("/proc", child) for child in children)
        (qemu,) = (path for path in folders if (path / "comm").read_text().startswith("qemu"))
        host.send_signal(signal.SIGTERM)
    assert host.returncode == 130
    assert not qemu.exists()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("options", "mode"), [([], "enforce"), (["--mode", "audit"], "audit")])
def test_the_policy_is_loaded_first_and_the_log_comes_back(options, mode, cli, mocked, tmp_path):
    log, data = tmp_path / "log", b"status 9\nfailed no\n" + bytes(range(256)) * 100
    (tmp_path / "data").write_bytes(data)
    command = ["--add", "data", "--", "sh", "-c", "cat data >>/tmp/log; exit 3"]
    result = cli("vm", mocked, *options, "--audit-log", log, *command, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (3, "", "")
    loaded = f"load /etc/bulkhead/policy.blob --mode {mode} with the blob and 0 modules\n"
    assert log.read_bytes() == loaded.encode() + data


def test_off_loads_nothing_but_leaves_the_means(cli, mocked):
    script = "ls /tmp/log; which bulkheadctl; cat /etc/bulkhead/policy.blob"
    output = cli.ok("vm", mocked, "--mode", "off", "--", "sh", "-c", script)
    assert output == "/usr/sbin/bulkheadctl\nthe blob"


def test_a_failed_load_stops_the_command(cli, mocked):
    (mocked / CTL).write_bytes(ctl_program.build().read_bytes())
    message = cli.refuses("vm", mocked, "--", "echo", "ran")
    assert "bulkheadctl: /proc/bulkhead/control: not found, so this kernel has no" in message


def test_a_log_that_cannot_be_read_leaves_the_old_file(cli, mocked, tmp_path):
    log = tmp_path / "log"
    log.write_text("old")
    assert "can't open" in cli.refuses("vm", mocked, "--audit-log", log, "--", "rm", "/tmp/log")
    assert log.read_text() == "old"


def test_no_part_of_a_report_counts_until_it_is_whole(tmp_path):
    status, path = b"started\nstatus 12\n", tmp_path / "report"
    whole = status + b"log 3\n{}\n"
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        report = vm._read_report(path)
        assert report.status == (12 if size >= len(status) else None)
        assert report.log == (b"{}\n" if size == len(whole) else None)


def test_the_cpu_can_be_chosen_and_nmis_arrive(demo_kernel):
    script = """
        grep -cw rdrand /proc/cpuinfo
        until [ "$(awk '/NMI:/ { print $2 }' /proc/interrupts)" -ge 100 ]; do sleep 0.1; done
    """
    guest = vm.Guest(demo_kernel, cpus=2, cpu="max,-rdrand", nmis_per_second=100)
    output = bytearray()
    assert vm.run(guest, ["sh", "-c", script], output.extend, output.extend) == 0
    assert output == b"0\n"
