import os
import select
import signal
import subprocess
import sys
import time

import pytest

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("CC a.o\na.c:1: error: bad\nmake: *** [a.o] Error 1\n", "a.c:1: error: bad"),
        ("  CC      lib/error-inject.o\n  CC [M]  fs/error.o\na.c: error: bad", "a.c: error: bad"),
        ("cc -Werror a.c\nsh: 1: bc: not found\n", "sh: 1: bc: not found"),
        ("***\n*** The tree is not clean\n***\n", "*** The tree is not clean"),
        ("first\nlast\n\n", "last"),
        ("", "no message"),
    ],
)
def test_the_cause_is_the_first_line_that_reports_a_failure(text, line):
    assert process.cause(text) == line


def test_output_survives_bad_bytes_and_reads_no_input():
    assert process.output(["sh", "-c", r"cat; printf 'a\377'"]) == "a\ufffd"


def test_a_failure_names_the_program_and_its_message(program):
    with pytest.raises(BulkheadError, match=r"^tool failed: it broke$"):
        process.output([program("tool", "echo it broke >&2; exit 3")])


def test_a_missing_program_points_to_the_doctor(tmp_path):
    absent = str(tmp_path / "absent")
    for attempt in (
        lambda: process.find(absent),
        lambda: process.run([absent]),
        lambda: process.logged([absent], tmp_path / "log", "Work"),
    ):
        with pytest.raises(BulkheadError, match=r"absent: .*bulkhead doctor"):
            attempt()


def test_sbin_is_searched_though_it_is_not_on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert process.find("ldconfig").parent.name == "sbin"


def test_a_long_command_is_followed_and_logged(tmp_path):
    log, lines = tmp_path / "log", []
    with pytest.raises(BulkheadError, match=f"Work failed: error: two .*{log}"):
        command = ["sh", "-c", "echo one; echo error: two >&2; exit 1"]
        process.logged(command, log, "Work", on_line=lines.append)
    assert log.read_text() == "".join(lines) == "one\nerror: two\n"


def test_an_interrupt_ends_grandchildren_too(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def interrupt(_):
        raise KeyboardInterrupt

    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        command = ["sh", "-c", '(echo started; exec sleep 600) 3>"$0" & wait', pipe]
        with pytest.raises(KeyboardInterrupt):
            process.logged(command, tmp_path / "log", "Work", on_line=interrupt)
        # The pipe ends when the last process that holds it does.
        assert select.select([reader], [], [], 300)[0]


@pytest.mark.parametrize("name", ["KILL", "TERM", "XCPU"])
def test_a_program_that_was_killed_has_given_no_answer(name):
    with pytest.raises(BulkheadError, match=f"sh was ended by SIG{name}"):
        process.run(["sh", "-c", f"ulimit -c 0; kill -{name} $$"])


HOLD = 'exec 3>"$0"; echo >&3; exec sleep 600'
WORK = """
import sys
from pathlib import Path
from bulkhead_policy import files
from bulkhead_toolchain import process, scratch
command = ["sh", "-c", *sys.argv[1:]]
with scratch.folder() as folder, files.replace_folder("out", "marker") as draft:
    (folder / "file").touch()
    (draft / "file").touch()
    {}
"""


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize(
    ("call", "script"),
    [
        ("process.run(command)", HOLD),
        ("process.logged(command, folder / 'log', 'Work')", f"({HOLD}) & wait"),
    ],
)
def test_nothing_outlives_sigkill(call, script, kill, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (folder := tmp_path / "work").mkdir()
    command = [sys.executable, "-c", WORK.format(call), script, pipe]
    env = os.environ | {"TMPDIR": str(folder)}
    options = {"cwd": folder, "env": env, "process_group": 0}
    with subprocess.Popen(command, **options) as parent, pipe.open() as reader:
        reader.readline()
        assert len(list(folder.iterdir())) == 2
        kill(parent.pid, signal.SIGKILL)
        assert select.select([reader], [], [], 300)[0]
    deadline = time.monotonic() + 300
    while any(folder.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
