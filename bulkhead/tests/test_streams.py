"""An output that is an open descriptor loses nothing, keeps its order, and holds only the data."""

import json
import os
import pty
import socket
import subprocess
import sys
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from bulkhead_policy import files, storage
from bulkhead_policy.errors import BulkheadError

CHANNELS = ("pipe", "non-blocking pipe", "socket", "terminal", ">", ">>")


def _drain(reader):
    data = b""
    # A terminal ends with an error.
    with suppress(OSError):
        while chunk := os.read(reader, 1 << 16):
            data += chunk
    os.close(reader)
    return data


@contextmanager
def channel(kind, folder):
    """Yields a descriptor, and a buffer that then gets what went between two lines of ours."""
    got = bytearray()
    with ThreadPoolExecutor() as pool:
        if kind.startswith(">"):
            flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if kind == ">>" else 0)
            writer, read = (
                os.open(folder / "job.log", flags, 0o644),
                (folder / "job.log").read_bytes,
            )
        else:
            pairs = {"socket": lambda: [end.detach() for end in socket.socketpair()]}
            reader, writer = (pairs | {"terminal": pty.openpty}).get(kind, os.pipe)()
            if kind == "terminal":
                tty.setraw(writer)
            read = pool.submit(_drain, reader).result
        try:
            os.write(writer, b"before\n")
            os.set_blocking(writer, kind != "non-blocking pipe")
            yield writer, got
            os.set_blocking(writer, True)
            os.write(writer, b"after\n")
        finally:
            os.close(writer)
        whole = read()
    assert whole.startswith(b"before\n") and whole.endswith(b"after\n")
    got += whole.removeprefix(b"before\n").removesuffix(b"after\n")


@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd", "links"])
def test_a_descriptor_is_added_to(kind, folder, tmp_path):
    data = bytes(range(256)) * 2000
    with channel(kind, tmp_path) as (number, got):
        path = f"{folder}/{number}"
        if folder == "links":
            (tmp_path / "fds").symlink_to("/dev/fd")
            (tmp_path / "near").symlink_to(f"fds/{number}")
            (path := tmp_path / "far").symlink_to("near")
        files.write_bytes(path, data)
        files.write_bytes(path, b"again")
    assert got == data + b"again"


def test_a_descriptor_that_cannot_be_written_is_refused_early(tmp_path):
    (tmp_path / "input").write_text("kept")
    with (tmp_path / "input").open() as stream:
        path = f"/dev/fd/{stream.fileno()}"
        with pytest.raises(BulkheadError, match="is not open for writing"):
            files.write_bytes(path, b"new")
    with pytest.raises(BulkheadError, match="is not open for writing"):
        files.check_writable(path)
    assert (tmp_path / "input").read_text() == "kept"


@pytest.fixture
def tiny(tmp_path):
    command = ["clang-19", "-g", "-emit-llvm", "-xc", "-c", "-", "-o", tmp_path / "tiny.bc"]
    subprocess.run(command, input=b"struct s { int a; } v; void f(void) { v.a = 1; }", check=True)
    return tmp_path / "tiny.bc"


@pytest.mark.parametrize(
    ("kind", "path", "taken", "summary"),
    [
        ("pipe", "/dev/stdout", ["stdout"], "stderr"),
        ("socket", "/proc/self/fd/1", ["stdout"], "stderr"),
        (">", "/dev/stderr", ["stderr"], "stdout"),
        (">>", "job.log", ["stdout"], "stderr"),
        ("terminal", "/dev/stdout", ["stdout", "stderr"], None),
    ],
)
def test_the_summary_makes_way_for_the_policy(kind, path, taken, summary, cli, tiny, tmp_path):
    with channel(kind, tmp_path) as (number, got):
        options = dict.fromkeys(taken, number)
        result = cli("analyze", "--no-svf", tiny, "-o", path, cwd=tmp_path, **options)
    assert result.returncode == 0
    (tmp_path / "policy").write_bytes(got)
    assert [row.name for row in storage.load(tmp_path / "policy").compartments] == ["tiny"]
    assert not summary or f"{path}: a policy" in getattr(result, summary)


def test_a_discarded_policy_leaves_the_summary_where_it_is(cli, tiny):
    result = cli("analyze", "--no-svf", tiny, "-o", os.devnull, stdout=subprocess.DEVNULL)
    assert (result.returncode, "a policy" in result.stderr) == (0, False)


@pytest.mark.parametrize("command", [("generate", "--format", "cpm"), ("report",)])
def test_a_generated_file_is_the_same_in_a_log(command, cli, saved, tmp_path):
    cli.ok(*command, saved(), "-o", tmp_path / "plain")
    with channel(">", tmp_path) as (number, got):
        cli.ok(*command, saved(), "-o", "/dev/stdout", stdout=number)
    assert got == (tmp_path / "plain").read_bytes()


def test_the_descriptor_of_the_calling_shell_is_added_to(cli, saved, tmp_path):
    with channel(">>", tmp_path) as (number, got):
        cli.ok("generate", saved(), "--format", "dot", "-o", f"/proc/{os.getpid()}/fd/{number}")
    assert b"digraph" in got


def test_a_rewritten_program_does_not_make_the_log_one(cli, tmp_path):
    subprocess.run(["as", "-o", tmp_path / "code.o"], input=b".globl f; f: ret\n", check=True)
    (tmp_path / "code.o").chmod(0o755)
    with channel(">", tmp_path) as (number, got):
        result = cli("rewrite", tmp_path / "code.o", "--json", "-o", "/dev/stdout", stdout=number)
    assert got == (tmp_path / "code.o").read_bytes()
    assert json.loads(result.stderr) == []
    assert not (tmp_path / "job.log").stat().st_mode & 0o111


@pytest.mark.slow
def test_a_saved_policy_comes_after_what_the_program_printed(saved, tmp_path):
    script = (
        "import bulkhead, sys; print(1); bulkhead.load(sys.argv[1]).save('/dev/stdout'); print(2)"
    )
    with channel(">", tmp_path) as (number, got):
        subprocess.run([sys.executable, "-c", script, saved()], stdout=number, check=True)
    assert got == b"1\n" + saved().read_bytes() + b"2\n"


def test_a_policy_can_come_from_a_socket(cli, saved):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(saved().read_bytes())
        ours.shutdown(socket.SHUT_WR)
        assert cli.ok("check", "/dev/stdin", stdin=theirs) == "/dev/stdin: valid\n"


def test_a_closed_standard_output_is_an_error(cli, saved):
    for command in (("check",), ("generate", "--format", "dot", "-o", "/dev/stdout")):
        assert "out" in cli.refuses(*command, saved(), preexec_fn=lambda: os.close(1))
