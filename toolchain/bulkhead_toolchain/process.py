"""Runs other programs, and turns their failures into messages."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bulkhead_policy.errors import BulkheadError

Command = Sequence[str | Path]

# "error" counts only as a word of its own: builds also print `-Werror` and `lib/error-inject.o`.
_FAILURE = re.compile(
    r"(?<!-W)error(?![\w./-])|\*\*\*|not found|No space left|No such file", re.IGNORECASE
)


def _cannot_start(command: Command, error: OSError) -> BulkheadError:
    return BulkheadError(
        f"{command[0]}: cannot run: {error.strerror}. `bulkhead doctor` lists what to install."
    )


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


def run(command: Command, *, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run a short command and return its status and output."""
    try:
        return subprocess.run(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise _cannot_start(command, error) from error


def output(command: Command, *, cwd: Path | None = None) -> str:
    """Run a short command that has to succeed, and return what it printed."""
    result = run(command, cwd=cwd)
    if result.returncode:
        raise BulkheadError(f"{Path(command[0]).name} failed: {cause(result.stderr)}")
    return result.stdout


def logged(
    command: Command,
    log: Path,
    what: str,
    *,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] = lambda line: None,
) -> None:
    """Run a long command with its output in `log`. An interrupt ends all that it started."""
    try:
        child = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        raise _cannot_start(command, error) from error
    with child, log.open("w") as stream:
        try:
            for line in child.stdout or ():
                stream.write(line)
                on_line(line)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)
            raise
    if child.returncode:
        raise BulkheadError(f"{what} failed: {cause(log.read_text())} (the full log is {log})")


def default_jobs() -> int:
    """Return the number of CPUs that this process may use."""
    return len(os.sched_getaffinity(0))
