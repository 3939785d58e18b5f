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
    """NUL-terminated strings, each stored once. The empty one keeps the table from being empty.

    They are sorted, so that the parser checks the order of records by offset alone, in linear time.
    """

    def __init__(self, tables: layout.Tables) -> None:
        records = (record for table in vars(tables).values() for record in table)
        texts = {value for record in records for value in record if isinstance(value, str)}
        self.data = bytearray()
        self.offsets: dict[str | None, int] = {None: layout.NONE}
        for text in sorted(texts | {""}):
            self.offsets[text] = len(self.data)
            self.data += text.encode() + b"\0"


def _numbers(record: tuple[Any, ...], strings: _Strings) -> Iterator[int]:
    for value in record:
        if isinstance(value, layout.Slice):
            yield from value
        else:
            yield value if isinstance(value, int) else strings.offsets[value]


def render(policy: Policy) -> bytes:
    """Return the blob of a valid policy."""
    tables = lower(policy)
    strings = _Strings(tables)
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


def fingerprint(blob: bytes) -> str:
    """Return the fingerprint of the policy that a blob was made from."""
    return blob[16:48].hex()
