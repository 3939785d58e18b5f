"""Runs other programs, and turns their failures into messages."""

import errno
import functools
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError

from . import limits

Command = Sequence[str | Path]

# "error" counts only as a word of its own: builds also print `-Werror` and `lib/error-inject.o`.
_FAILURE = re.compile(
    r"(?<!-W)error(?![\w./-])|\*\*\*|not found|No space left|No such file", re.IGNORECASE
)
#: These come from outside, and say nothing about a program's input.
_FROM_OUTSIDE = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL),
    *(signal.SIGXCPU, signal.SIGXFSZ),
)

_running: set[subprocess.Popen[bytes]] = set()


def _cannot_start(command: Command, error: OSError) -> BulkheadError:
    is_shortage = error.errno in (errno.EMFILE, errno.EAGAIN, errno.ENOMEM)
    remedy = "" if is_shortage else " `bulkhead doctor` lists what to install."
    cause = limits.explain(OSError(error.errno, error.strerror))
    return BulkheadError(f"{command[0]}: cannot run: {cause}{remedy}")


def which(name: str) -> Path | None:
    """Look for a program on the `PATH`, and in the `sbin` folders that Debian leaves off it."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    return Path(found).absolute() if found else None


def find(name: str) -> Path:
    """Return the path of a program that has to be installed."""
    if path := which(name):
        return path
    raise BulkheadError(f"{name}: not found. Run `bulkhead doctor --fix` to install it.")


def cause(text: str) -> str:
    """Pick the line of a program's output that best explains why it failed."""
    lines = [line.strip() for line in text.splitlines() if line.strip(" *")]
    return next(filter(_FAILURE.search, lines), lines[-1] if lines else "no message")


def killed(status: int) -> str | None:
    """Return the cause and remedy if a program's status shows that it was ended from outside."""
    if -status not in _FROM_OUTSIDE:
        return None
    why = ", perhaps for lack of memory" * (-status == signal.SIGKILL)
    return f"was ended by {signal.Signals(-status).name}{why}.{limits.advice()}"


def _check_room(said: str) -> None:
    """Raise a failed program's full disk as our own. The caller knows where it was to write."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number) in said:
            raise OSError(number, os.strerror(number))


def _with_advice(message: str) -> str:
    return f"{message.rstrip('.')}.{advice}" if (advice := limits.advice()) else message


@functools.cache
def _tie() -> list[str]:
    """Return the words that have Linux kill a program when the thread that started it ends."""
    setpriv = shutil.which("setpriv") or shutil.which("setpriv", path=os.defpath)
    # That of BusyBox, or of util-linux before 2.33, lacks the option.
    usage = setpriv and subprocess.run([setpriv, "--help"], capture_output=True, check=False).stdout
    return [setpriv, "--pdeathsig=KILL", "--"] if setpriv and b"pdeathsig" in (usage or b"") else []


@contextmanager
def started(command: Command, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program that ends with the block or this thread. The options are `Popen`'s."""
    try:
        # Behind setpriv, a missing program would look like one that failed.
        tie = _tie() if shutil.which(command[0]) else []
        child = subprocess.Popen([*tie, *command], **options)
    except OSError as error:
        raise _cannot_start(command, error) from error
    with child:
        try:
            _running.add(child)
            yield child
        finally:
            child.kill()
            child.wait()
            _running.discard(child)


def kill_all() -> None:
    """End what any thread has `started`."""
    for child in _running.copy():
        child.kill()


def run(command: Command, *, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run a short command and return its status and output, unless the machine made it fail."""
    pipe = subprocess.PIPE
    with started(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as child:
        printed, said = (data.decode(errors="replace") for data in child.communicate())
    if why := killed(child.returncode):
        raise BulkheadError(f"{Path(command[0]).name} {why}")
    if child.returncode:
        _check_room(said)
    return subprocess.CompletedProcess(command, child.returncode, printed, said)


def output(command: Command, *, cwd: Path | None = None) -> str:
    """Run a short command that has to succeed, and return what it printed."""
    result = run(command, cwd=cwd)
    if result.returncode:
        raise BulkheadError(_with_advice(f"{Path(command[0]).name} failed: {cause(result.stderr)}"))
    return result.stdout


def logged(
    command: Command,
    log: Path,
    what: str,
    *,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] = lambda line: None,
) -> None:
    """Run a long command with its output in `log`. All that it starts ends with this call."""
    # SIGTERM lets make and the compilers remove what is half written.
    with ExitStack() as stack, files.finally_run("kill -TERM 0") as group:
        try:
            child = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                process_group=group,
            )
        except OSError as error:
            raise _cannot_start(command, error) from error
        stack.enter_context(child)
        with log.open("w") as stream:
            for line in child.stdout or ():
                stream.write(line)
                on_line(line)
        child.wait()
    if child.returncode:
        _check_room(said := log.read_text())
        message = f"{what} failed: {cause(said)} (the full log is {log})"
        raise BulkheadError(_with_advice(message))


def default_jobs() -> int:
    """Return the number of CPUs that this process may use."""
    return len(os.sched_getaffinity(0))
