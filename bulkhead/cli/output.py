"""Results on standard output, as text for a person or JSON for a program."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import msgspec

from bulkhead_policy.text import printable


def _write(text: str) -> None:
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError:
        # Python would flush again as it exits, and report the same failure a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def write_bytes(stream: TextIO, data: bytes) -> None:
    """Pass on another program's output at once, and as it is."""
    with open(stream.fileno(), "wb", closefd=False) as raw:
        raw.write(data)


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
