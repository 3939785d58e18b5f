"""`bulkheadctl` against a folder of ordinary files in the place of /proc/bulkhead."""

import os
import resource
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import guests
from bulkhead_kernel import ctl_program, vm

BLOB = bytes(range(256)) * 1000


@pytest.fixture
def proc(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/control").touch()
    (tmp_path / "blob").write_bytes(BLOB)
    (tmp_path / "empty").touch()
    return tmp_path / "proc"


@pytest.fixture
def ctl(proc):
    def run(*arguments, **options):
        return subprocess.run(
            [ctl_program.build(), *arguments],
            cwd=proc.parent,
            env={"BULKHEAD_PROC": str(proc)},
            check=False,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )

    return run


def refusal(result):
    assert result.returncode == 2
    assert not result.stdout
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("bulkheadctl: ")
    return line.removeprefix("bulkheadctl: ")


def writes_fail_after(size):
    """Options under which a file takes only `size` bytes. SIGXFSZ stays ignored, as in Python."""
    limit = (resource.RLIMIT_FSIZE, (size, size))
    return {"preexec_fn": lambda: resource.setrlimit(*limit), "restore_signals": False}


def test_it_is_static_and_compiles_without_warnings():
    program = ctl_program.build()
    with program.open("rb") as stream:
        assert not list(ELFFile(stream).iter_segments("PT_INTERP"))
    assert (program.parent / "build.log").read_text() == ""


@pytest.mark.parametrize(
    ("arguments", "request_"),
    [
        ("load blob", b"load\n" + BLOB),
        ("load blob --mode enforce", b"load enforce\n" + BLOB),
        ("load --mode audit blob", b"load audit\n" + BLOB),
        ("load --mode=enforce /dev/stdin", b"load enforce\n" + BLOB),
        ("enforce", b"enforce\n"),
        ("enforce e1000", b"enforce e1000\n"),
        ("audit nf-tables", b"audit nf-tables\n"),
        ("resume loop", b"resume loop\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_reaches_the_control_file(arguments, request_, ctl, proc):
    result = ctl(*arguments.split(), input=BLOB)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert (proc / "control").read_bytes() == request_


@pytest.mark.parametrize("name", ["status", "log", "stats"])
def test_a_file_is_copied_whole(name, ctl, proc):
    (proc / name).write_bytes(name.encode() + BLOB)
    result = ctl(name)
    assert (result.returncode, result.stdout) == (0, name.encode() + BLOB)


@pytest.mark.parametrize(("report", "status"), [(b"0 problems\n", 0), (b"10 problems\n", 1)])
def test_check_fails_if_there_is_a_problem(report, status, ctl, proc):
    (proc / "check").write_bytes(report)
    result = ctl("check")
    assert (result.returncode, result.stdout) == (status, report)


@pytest.mark.parametrize("arguments", ["help", "--help", "-h", "load --help"])
def test_help(arguments, ctl):
    result = ctl(*arguments.split())
    assert result.returncode == 0
    assert b"load BLOB [--mode audit|enforce]" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no command was given"),
        ("control", "'control' is not a command"),
        ("enforce e1000 now", "enforce does not take 'now'"),
        ("enforce --all", "'--all' is not a module's name"),
        ("audit", "audit needs a module"),
        ("resume", "resume needs a module"),
        ("status --json", "status does not take '--json'"),
        ("load", "load needs a file"),
        ("load blob blob", "load does not take 'blob'"),
        ("load --force blob", "load does not take '--force'"),
        ("load blob --mode", "'' is not a mode"),
        ("load blob --mode off", "'off' is not a mode"),
        ("load absent", "absent: No such file or directory. Give a blob"),
        ("load proc", "proc: Is a directory. Give a blob"),
        ("load empty", "empty: is empty"),
    ],
)
def test_a_mistake_is_explained_and_sends_nothing(arguments, message, ctl, proc):
    assert refusal(ctl(*arguments.split())).startswith(message)
    assert (proc / "control").read_bytes() == b""


def test_a_blob_over_the_limit_is_not_sent(ctl, proc):
    os.truncate(proc.parent / "blob", 64 * 2**20 + 1)
    assert "larger than 64 MiB" in refusal(ctl("load", "blob"))
    assert (proc / "control").read_bytes() == b""


@pytest.mark.parametrize("arguments", ["load blob", "enforce", "status"])
def test_a_kernel_without_a_monitor_is_named(arguments, ctl, proc):
    (proc / "control").unlink()
    proc.rmdir()
    assert "this kernel has no monitor" in refusal(ctl(*arguments.split()))


@pytest.mark.parametrize("arguments", ["load blob", "enforce"])
@pytest.mark.parametrize(
    ("answer", "reason"), [("the CPU has no PKS\n", "the CPU has no PKS"), ("", "File too large")]
)
def test_a_refusal_gives_the_monitors_reason_or_the_errno(arguments, answer, reason, ctl, proc):
    (proc / "control").write_text(answer)
    result = ctl(*arguments.split(), **writes_fail_after(0))
    assert refusal(result) == f"cannot {arguments}: {reason}"


def test_the_request_is_one_write_and_a_part_of_it_is_no_success(ctl):
    result = ctl("load", "blob", **writes_fail_after(100_000))
    assert refusal(result).endswith(f"took only 100000 of {len(BLOB) + 5} bytes")


def test_lost_output_is_no_success(ctl, proc):
    (proc / "log").write_text("{}\n")
    with (proc.parent / "saved").open("wb") as saved:
        result = ctl("log", stdout=saved, **writes_fail_after(0))
    assert refusal(result).startswith("cannot write the output")


@pytest.mark.parametrize(
    ("cpu", "status"), [("max", "0 0 0"), ("max,-pks", "1 1 0"), ("max,-pks,-pku", "1 1 1")]
)
def test_it_says_whether_the_cpu_has_keys(demo_kernel, cpu, status):
    guest = vm.Guest(demo_kernel, added=[ctl_program.build()], cpu=cpu)
    script = "for backend in '' pks pku; do $0 cpu $backend >&2; echo $?; done"
    *found, said = guests.capture(guest, ["sh", "-c", script, str(*guest.added)])[1].split(
        maxsplit=3
    )
    assert found == status.split()
    assert ["pks" in said, "pku" in said] == [code == "0" for code in found[1:]]
