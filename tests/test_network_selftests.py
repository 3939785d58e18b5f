"""Some of Linux's own network selftests pass under `enforce`, as they do on the plain kernel."""

import re
import subprocess
from pathlib import Path

import pytest

import guests
from bulkhead_kernel import vm
from bulkhead_toolchain import llvm

SCRIPT = Path(__file__).resolve().parent / "selftests/run.sh"
COMMANDS = re.findall(r"^try (\./.*)", SCRIPT.read_text(), re.MULTILINE)
PASSED = [f"0 {command}" for command in COMMANDS]


@pytest.fixture(scope="module")
def programs(demo_kernel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("selftests")
    sources = demo_kernel / "source/tools/testing/selftests/net"
    for name in {command.split()[0] for command in COMMANDS}:
        build = [llvm.find().tool("clang"), "-w", "-O1", f"-I{sources.parent}"]
        # The system's is older than one of the programs needs.
        build += ["-include", demo_kernel / "source/include/uapi/linux/net_tstamp.h"]
        build += [sources / f"{name}.c", "-o", folder / name]
        subprocess.run(build, check=True)
    return folder


def results(build, programs, **options):
    guest = vm.Guest(
        build,
        added=[SCRIPT, programs, Path("/usr/sbin/nft")],
        seconds=1800,
        # The tests have short timeouts, so the guest's clock follows its instructions. With
        # such a clock, QEMU 7.2 cannot start a second CPU.
        qemu_arguments=["-icount", "shift=0,sleep=off"],
        **options,
    )
    script = 'sh "$0" "$1" && echo taint $(cat /proc/sys/kernel/tainted)'
    _, output = guests.capture(guest, ["sh", "-c", script, str(SCRIPT), str(programs)])
    return output.splitlines()


def test_they_pass_on_the_plain_kernel(demo_kernel, programs):
    assert results(demo_kernel, programs) == [*PASSED, "taint 0"]


def test_they_pass_under_enforce_with_no_denial_or_warning(enforcing_kernel, programs, tmp_path):
    found = results(enforcing_kernel, programs, mode="enforce", audit_log=tmp_path / "log")
    assert ((tmp_path / "log").read_text(), found) == ("", [*PASSED, "taint 0"])
