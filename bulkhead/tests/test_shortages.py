"""Commands under low limits, with a full TMPDIR, and with streams that cannot be written."""

import os
import resource
import subprocess
import sys

import pytest

import bulkhead
from bulkhead_analyzer import extractor
from bulkhead_kernel import initramfs
from bulkhead_kernel.build import IMAGE
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import limits

MIB = 1 << 20
RECORD = '{"kind": "call", "compartment": "core", "object": "f"}'


def limited(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


@pytest.fixture
def tiny(tmp_path):
    extractor.build()
    source = b"struct s { int a; } v; void f(void) { v.a = 1; }"
    command = ["clang-19", "-g", "-emit-llvm", "-xc", "-c", "-", "-o", tmp_path / "tiny.bc"]
    subprocess.run(command, input=source, check=True)
    return tmp_path / "tiny.bc"


@pytest.mark.parametrize(
    ("kind", "value"), [(resource.RLIMIT_AS, 3000 * MIB), (resource.RLIMIT_CPU, 500)]
)
def test_a_hard_limit_below_ours_changes_nothing(kind, value, cli, tiny):
    command = ("analyze", tiny, "--no-cache", "-o", "/dev/stdout")
    assert cli.ok(*command, **limited(kind, value)) == cli.ok(*command)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("kill -KILL $$", "ended by SIGKILL, perhaps for lack of memory"),
        ("echo no libLLVM >&2; exit 127", "cannot start: no libLLVM"),
    ],
)
def test_an_extractor_that_cannot_work_does_not_blame_the_input(
    script, message, tiny, tmp_path, monkeypatch
):
    (program := tmp_path / "extractor").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setattr(extractor, "build", lambda: program)
    with pytest.raises(BulkheadError, match=message):
        bulkhead.analyze(tiny, svf=False, cache=False)


def test_a_lack_of_memory_is_no_answer(cli):
    message = cli.refuses("check", "/dev/zero", **limited(resource.RLIMIT_AS, 500 * MIB))
    assert message == "bulkhead: out of memory. Raise `ulimit -v` (now 512000 KiB)."


def test_numpy_does_not_answer_for_a_command(cli, tmp_path):
    for command in (("scan", "/bin/true"), ("rewrite", "/bin/true", "-o", tmp_path / "out")):
        assert "out of memory" in cli.refuses(*command, **limited(resource.RLIMIT_AS, 100 * MIB))


def test_only_what_the_machine_caused_is_explained():
    wrapped = ImportError("see above")
    wrapped.__cause__ = ImportError("x.so: failed to map segment from shared object")
    assert limits.explain_any(wrapped).startswith("out of memory")
    assert limits.explain_any(RuntimeError("can't start new thread"))
    assert not limits.explain_any(KeyError("a fault of ours"))


@pytest.fixture
def kernel(tmp_path):
    """A folder that looks like a kernel with a monitor, and has 1 MiB of modules."""
    options = "64BIT BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT PROC_FS DEVTMPFS TTY SERIAL_8250"
    contents = dict.fromkeys((IMAGE, initramfs.BLOB, initramfs.CTL, "System.map"), "junk") | {
        "include/config/kernel.release": "6.1.0",
        ".config": "".join(f"CONFIG_{name}=y\n" for name in options.split()),
        "large.ko": "x" * MIB,
    }
    for name, text in contents.items():
        (tmp_path / "kernel" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "kernel" / name).write_text(text)
    return tmp_path / "kernel"


@pytest.fixture
def with_tmpdir(tmp_path):
    """Runs Python with a TMPDIR of some size, and returns the last line of its errors."""
    (small := tmp_path / "small").mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", small]).returncode:
        pytest.skip("no file system can be mounted here")

    def run(size, *arguments):
        script = f'mount -t tmpfs -o size={size} none "$TMPDIR" && exec "$@"'
        command = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, *arguments]
        env = os.environ | {"TMPDIR": str(small)}
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode
        return result.stderr.splitlines()[-1].partition(": ")[2]

    return run


def full(tmp_path):
    return (
        f"{tmp_path}/small: cannot write temporary files: No space left on device. "
        "Free some space, or set TMPDIR to another folder."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "command"),
    [
        ("64k", "vm kernel -- true"),
        # The files fit, and the archive that cpio makes of them does not.
        ("4m", "vm kernel -- true"),
        ("64k", "kernel package kernel -o packages"),
        ("1m,nr_inodes=3", "analyze tiny.bc --no-svf --no-cache -o policy.json"),
    ],
)
def test_a_full_tmpdir_is_named(size, command, with_tmpdir, kernel, tiny, tmp_path):
    assert with_tmpdir(size, "-m", "bulkhead", *command.split()) == full(tmp_path)


def test_a_compiler_that_fills_tmpdir_is_not_blamed_on_the_cache(
    with_tmpdir, tmp_path, monkeypatch
):
    monkeypatch.setenv("BULKHEAD_CACHE", str(tmp_path / "cache"))
    (tmp_path / "big.c").write_text("char big[100000] = {1}; int main() {}")
    script = """if True:
        from bulkhead_toolchain import cache, process
        cache.folder("a", "b", lambda at: process.logged(["gcc", "big.c"], at / "log", "Work"))
    """
    assert with_tmpdir("8k", "-c", script) == full(tmp_path)


@pytest.fixture
def commands(saved, tmp_path):
    (log := tmp_path / "log").write_text(RECORD)
    return [("learn", saved(), log), ("summary", saved()), ("schema",), ("--version",), ("-h",)]


def test_a_closed_or_full_output_is_exit_2(cli, commands):
    with open("/dev/full", "w") as device:
        for command in commands:
            assert "standard output" in cli.refuses(*command, preexec_fn=lambda: os.close(1))
            assert "standard output: No space" in cli.refuses(*command, stdout=device)


def test_a_closed_or_full_standard_error_changes_no_result(cli, commands):
    learn = commands[0]
    printed = cli.ok(*learn)
    with open("/dev/full", "w") as device:
        for options in ({"preexec_fn": lambda: os.close(2)}, {"stderr": device}):
            assert cli.ok(*learn, **options) == printed
            for failing in (("check", "absent"), ("no-such-command",)):
                result = cli(*failing, **options)
                assert (result.returncode, result.stdout) == (2, "")


def test_analyze_needs_no_input_and_no_standard_error(cli, tiny, tmp_path):
    def close():
        os.close(0)
        os.close(2)

    cli.ok("analyze", tiny, "--no-cache", "-o", tmp_path / "policy", preexec_fn=close)


def test_a_reader_that_leaves_is_no_answer(cli, saved):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert cli("check", saved(), stdout=pipe).returncode == 141
