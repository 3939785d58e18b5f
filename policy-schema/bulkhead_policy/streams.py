"""Paths that stand for an open descriptor, such as `/dev/stdout` or a link to `/dev/fd/3`.

Opening one again would start a file anew, and fails for a socket. So the descriptor is used.
"""

import errno
import fcntl
import os
import re
import select
import sys
from contextlib import suppress

STDOUT, STDERR = 1, 2

_ENTRY = re.compile(r"(?P<process>/proc/\d+)(?:/task/\d+)?/fd/(?P<number>0|[1-9]\d{0,8})")
#: As many as Linux follows.
_MOST_LINKS = 40


def _entry(path: str | os.PathLike[str]) -> re.Match[str] | None:
    """Follow links as far as a process's list of descriptors, and not through it."""
    name = os.fspath(path)
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(os.path.dirname(name))
        name = os.path.join(folder, os.path.basename(name))
        if entry := _ENTRY.fullmatch(name):
            return entry
        if not os.path.islink(name):
            break
        name = os.path.join(folder, os.readlink(name))
    return None


def leads_to(path: str | os.PathLike[str], number: int) -> bool:
    """Say whether what is written to a path mixes with what is written to a descriptor."""
    try:
        found = os.stat(path)
        is_discarded = os.path.samestat(found, os.stat(os.devnull))
        return not is_discarded and os.path.samestat(found, os.fstat(number))
    except OSError:
        return False


def descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return the descriptor of this process that a path stands for, be it open or not.

    The file that standard output or error goes to counts under any name, since replacing it would
    lose all that is printed.
    """
    entry = _entry(path)
    if entry and entry["process"] == os.path.realpath("/proc/self"):
        return int(entry["number"])
    return next((number for number in (STDOUT, STDERR) if leads_to(path, number)), None)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Say whether a path is to be added to, and never replaced."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or bool(_entry(path)) or descriptor(path) is not None


def check(path: str | os.PathLike[str]) -> None:
    """Raise `OSError` if a stream is closed, or open only for reading."""
    number = descriptor(path)
    if number is None:
        os.stat(path)
    elif fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))


def write_all(number: int, data: bytes | bytearray) -> None:
    """Write every byte, also where another process has made the descriptor non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(number, rest) :]
        except BlockingIOError:
            waiter = select.poll()
            waiter.register(number, select.POLLOUT)
            waiter.poll()


def append(path: str | os.PathLike[str], data: bytes | bytearray) -> None:
    """Write to a stream, after all that this process has printed."""
    for printed in filter(None, (sys.stdout, sys.stderr)):
        # A failure there is for whoever prints to report.
        with suppress(OSError, ValueError):
            printed.flush()
    if (number := descriptor(path)) is not None:
        write_all(number, data)
        return
    number = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY)
    try:
        write_all(number, data)
    finally:
        os.close(number)
