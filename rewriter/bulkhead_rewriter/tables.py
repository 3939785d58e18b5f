"""Reads the tables in which Linux lists places in its code. tables.toml describes them."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from bulkhead_policy.errors import BulkheadError

from . import decoding
from .profiles import REACH
from .program import Program

Rule = Literal["fixed", "redirectable", "movable", "free"]
#: A flag of an alternative, in the two bytes after its feature.
_DIRECT_CALL = 2
_MASK = (1 << 64) - 1


class Kind(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    section: str
    sizes: tuple[int, ...]
    rule: Rule
    kind: Literal["alternative", "jump"] | None = None
    bounds: tuple[str, str] | None = None
    absolute: bool = False
    sorted: bool = False
    takes_jumps: bool = False
    target: int | None = None
    becomes: tuple[str, ...] = ()


class Knowledge(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fixed: list[str]
    redirectable: list[str]
    entry: tuple[str, str]
    descriptions: list[str]
    table: list[Kind]


@cache
def knowledge() -> Knowledge:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=Knowledge)


@dataclass(frozen=True)
class Site:
    """A row of a table."""

    table: Kind
    rule: Rule
    #: Where the row is.
    row: int
    address: int
    length: int
    #: A handler, a label, or an alternative's replacement.
    target: int | None = None
    replacement_length: int = 0
    #: The replacement is a call, which Linux aims at whatever the original calls through memory.
    #: It does so by adding a distance, so the file's call must keep its target.
    is_placeholder: bool = False


def _rows(program: Program, kind: Kind, start: int, data: bytes, size: int) -> Iterator[Site]:
    rule = "fixed" if kind.sorted and program.file.is_linked else kind.rule
    for at in range(0, len(data) - size + 1, size):
        row = start + at
        (value,) = struct.unpack_from("<Q" if kind.absolute else "<i", data, at)
        if value == 0:  # Padding.
            continue
        address, target = value if kind.absolute else (row + value) & _MASK, None
        if kind.target:
            (value,) = struct.unpack_from("<i", data, at + kind.target)
            target = (row + kind.target + value) & _MASK
        if kind.kind == "alternative":
            # The two lengths follow the CPU feature, which has grown from two bytes to four.
            length, other = struct.unpack_from("BB", data, at + (12 if size == 14 else 10))
            is_placeholder = size == 14 and bool(data[at + 10] & _DIRECT_CALL)
            yield Site(kind, rule, row, address, length, target, other, is_placeholder)
        else:
            yield Site(kind, rule, row, address, 0, target)


def _measured(program: Program, site: Site) -> Site:
    if site.table.kind == "alternative":
        return site
    code = program.read(site.address, site.address + REACH).code
    return replace(site, length=next(decoding.sweep(code)).len)


def _content(program: Program, kind: Kind) -> tuple[int, bytes]:
    if section := program.file.section(kind.section):
        return program.bases[section.number], program.linked_content(section)
    if program.file.is_linked and kind.bounds:
        start, stop = map(program.address_of, kind.bounds)
        if start and stop and (section := program.section_at(start)):
            offset = section.offset - section.address
            return start, program.file.data[start + offset : stop + offset]
    return 0, b""


class Tables:
    """The rows of all tables, by the address of their instruction."""

    def __init__(self, program: Program) -> None:
        self.sites: dict[int, list[Site]] = defaultdict(list)
        #: The addresses of the tables themselves.
        self.extents: list[range] = []
        #: What to add to the field at each address of a table.
        self.corrections: dict[int, int] = defaultdict(int)
        for kind in knowledge().table:
            start, data = _content(program, kind)
            self.extents.append(range(start, start + len(data)))
            for size in kind.sizes:
                rows = list(_rows(program, kind, start, data, size))
                if all(program.block_at(site.address) for site in rows):
                    break
            else:
                raise BulkheadError(
                    f"its {kind.section} is not laid out as in Linux 6. Give a file for Linux 6."
                )
            for site in rows:
                self.sites[site.address].append(_measured(program, site))
        self.alternatives = [site for site in self if site.table.kind == "alternative"]
        self.longest = max((site.length for site in self), default=0)

    def __iter__(self) -> Iterator[Site]:
        return (site for sites in self.sites.values() for site in sites)

    def at(self, address: int) -> list[Site]:
        return self.sites.get(address, [])

    def overlapping(self, start: int, end: int) -> Iterator[Site]:
        for address in range(start - self.longest, end):
            yield from (site for site in self.at(address) if address + site.length > start)

    def replaced_from(self, start: int, end: int) -> Iterator[Site]:
        """Yield the alternatives whose replacements overlap a range."""
        for site in self.alternatives:
            if site.target and site.target < end and start < site.target + site.replacement_length:
                yield site

    def change(self, old: Site, new: Site) -> None:
        """Make a row name another place or target."""
        self.sites[old.address].remove(old)
        self.sites[new.address].append(new)
        if old.table.kind == "alternative":
            self.alternatives[self.alternatives.index(old)] = new
        self.corrections[old.row] += new.address - old.address
        if old.table.target and old.target and new.target:
            self.corrections[old.row + old.table.target] += new.target - old.target
