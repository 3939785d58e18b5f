import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bulkhead_kernel.build import IMAGE
from bulkhead_toolchain import process

NEEDED = "64BIT BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT PROC_FS DEVTMPFS TTY SERIAL_8250"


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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cpus", "2"], "Build it with CONFIG_SMP=y"),
        (["--add", "absent"], "absent: no such file"),
        (["--add", "/"], "/: the guest needs that path"),
        (["--add", "/dev/null"], "/dev/null: the guest needs that path"),
        (["--console", "."], "is a folder"),
        ([], "QEMU failed: qemu"),
    ],
)
def test_what_cannot_boot_is_explained(options, message, cli, junk):
    assert message in cli.refuses("vm", junk, *options, "--", "true")


def test_a_folder_with_no_kernel_is_refused(cli, tmp_path):
    assert f"{tmp_path}: has no {IMAGE}" in cli.refuses("vm", tmp_path, "--", "true")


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
def test_an_unknown_command_gives_the_shells_status(cli, demo_kernel):
    result = cli("vm", demo_kernel, "--", "no-such-command")
    assert (result.returncode, result.stdout) == (127, "")
    assert "no-such-command: not found" in result.stderr


@pytest.mark.kernel
def test_a_guest_that_stops_is_no_success(cli, demo_kernel, tmp_path):
    log = tmp_path / "log"
    message = cli.refuses("vm", demo_kernel, "--console", log, "--", "reboot", "-f")
    assert "stopped before the command ended" in message
    assert "Linux version 6.1" in log.read_text()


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
    with subprocess.Popen([*command, "echo up; sleep 9999"], stdout=subprocess.PIPE, env=env) as vm:
        assert vm.stdout.readline() == b"up\n"
        qemu = Path("/proc", Path(f"/proc/{vm.pid}/task/{vm.pid}/children").read_text().strip())
        assert (qemu / "comm").read_text().startswith("qemu")
        vm.send_signal(signal.SIGTERM)
    assert vm.returncode == 130
    assert not qemu.exists()
    assert list(tmp_path.iterdir()) == []
