"""Results on standard output, as text for a person or JSON for a program."""

import errno
import io
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import msgspec

from bulkhead_policy import streams
from bulkhead_policy.text import printable

_STANDARD = (streams.STDOUT, streams.STDERR)


class _Printing:
    """Where text goes."""

    #: The descriptor for results, or None if they have no place.
    results: int | None = streams.STDOUT
    progress = logging.StreamHandler()


def _write_all(number: int, data: bytes) -> None:
    try:
        streams.write_all(number, data)
    except OSError as error:
        if number == streams.STDOUT:
            raise OSError(error.errno, error.strerror, "standard output") from error
        # Whoever closes standard error wants none of it.
        if error.errno != errno.EBADF:
            raise OSError(error.errno, error.strerror, "standard error") from error


class _Standard(io.FileIO):
    """Standard output or error. It holds nothing back, so nothing is left to fail at the exit."""

    def write(self, data: Any) -> int:
        try:
            _write_all(self.fileno(), data)
        except OSError:
            # A remark that cannot be printed is no reason to fail.
            if self.fileno() == streams.STDOUT:
                raise
        return len(data)


def open_streams() -> None:
    """Make the standard streams safe to use, even if they are closed or full."""
    for number in (0, *_STANDARD):
        try:
            os.fstat(number)
        except OSError:
            # This takes the number, which would go to some other file. A write to it still fails.
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            _Standard(number, "w", closefd=False),
            old.encoding if old else "utf-8",
            "backslashreplace",
            write_through=True,
        )
        for number, old in zip(_STANDARD, (sys.stdout, sys.stderr), strict=True)
    )
    _Printing.progress.setStream(sys.stderr)


def show_progress() -> None:
    """Print progress and warnings on standard error."""
    log = logging.getLogger("bulkhead")
    log.addHandler(_Printing.progress)
    log.setLevel(logging.INFO)


def make_way(destination: Path) -> None:
    """Keep results and progress out of an output file that is standard output or error.

    They take the other of the two. If that is the same, only warnings and errors are printed.
    """
    takes_out, takes_err = (streams.leads_to(destination, n) for n in _STANDARD)
    if takes_out and takes_err:
        _Printing.results = None
        logging.getLogger("bulkhead").setLevel(logging.WARNING)
    elif takes_out:
        _Printing.results = streams.STDERR
    elif takes_err:
        _Printing.progress.setStream(sys.stdout)
        # A progress bar knows only standard error.
        if os.isatty(streams.STDERR):
            logging.getLogger("bulkhead").setLevel(logging.WARNING)


def _write(text: str) -> None:
    if _Printing.results is None:
        return
    stream = sys.stdout if _Printing.results == streams.STDOUT else sys.stderr
    write_bytes(stream, text.encode(stream.encoding, "backslashreplace"))


def write_bytes(stream: TextIO, data: bytes) -> None:
    """Print bytes at once, and as they are."""
    _write_all(stream.fileno(), data)


def print_lines(lines: Iterable[str]) -> None:
    """Print lines of text."""
    _write("".join(printable(line) + "\n" for line in lines))


def print_json(rows: Sequence[Any]) -> None:
    """Print one array, with one object to a line."""
    body = b",\n ".join(map(msgspec.json.encode, rows)).decode()
    _write(f"[{body}]\n")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Align columns. A row stays on one line however long it is, so that `grep` works."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
