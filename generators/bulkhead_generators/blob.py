"""The monitor's tables as one binary file. docs/monitor-tables.md gives the format.

The file holds counts and no offsets, so its tables cannot overlap or leave gaps.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

from bulkhead_policy.model import Policy

from . import layout
from .lowering import lower

MAGIC = b"BULKHEAD"

_CODES = {"u32": "I", "u64": "Q", "string": "I", "slice": "II"}


class _Strings:
    """NUL-terminated strings, each stored once. The empty one keeps the table from being empty."""

    def __init__(self) -> None:
        self.data = bytearray(1)
        self._offsets: dict[str | None, int] = {None: layout.NONE, "": 0}

    def offset(self, text: str | None) -> int:
        if text is not None and text not in self._offsets:
            self._offsets[text] = len(self.data)
            self.data += text.encode() + b"\0"
        return self._offsets[text]


def _numbers(record: tuple[Any, ...], strings: _Strings) -> Iterator[int]:
    for value in record:
        if isinstance(value, layout.Slice):
            yield from value
        else:
            yield value if isinstance(value, int) else strings.offset(value)


def render(policy: Policy) -> bytes:
    """Return the blob of a valid policy."""
    tables, strings = lower(policy), _Strings()
    directory, sections = [], []
    for name in layout.RECORDS:
        records = getattr(tables, name)
        shape = struct.Struct("<" + "".join(_CODES[c.encoding] for c in layout.columns(name)))
        directory.append(struct.pack("<II", len(records), shape.size))
        sections.append(b"".join(shape.pack(*_numbers(record, strings)) for record in records))
    directory.append(struct.pack("<II", len(strings.data), 1))
    sections.append(bytes(strings.data))
    padded = [section + bytes(-len(section) % 8) for section in sections]
    body = b"".join([bytes.fromhex(policy.fingerprint), *directory, *padded])
    return struct.pack("<8sII", MAGIC, layout.VERSION, zlib.crc32(body)) + body
