"""Who refers to what in a relocatable object, from its symbols and relocations.

A place is a section's number and an offset in one integer. An import's place is its symbol's
index, in section 0.
"""

import functools
from bisect import bisect_right
from typing import NamedTuple

from .. import knowledge
from . import elf
from .elf import Elf, Section, Table
from .errors import Unreadable

_OFFSET_BITS = 40
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_MOST_SECTIONS = 1 << 16
_CALL, _JUMP, _TWO_BYTE_OPCODE, _CONDITIONAL_JUMP = 0xE8, 0xE9, 0x0F, 0x80


def place(section: int, offset: int) -> int:
    return section << _OFFSET_BITS | offset


def section_of(where: int) -> int:
    return where >> _OFFSET_BITS


def offset_of(where: int) -> int:
    return where & _OFFSET_MASK


class Reference(NamedTuple):
    """An address that is used as a value: an import's, or one in code or beside pointers."""

    origin: int
    target: int


@functools.cache
def _role(section: str) -> tuple[bool, bool]:
    return section in knowledge.EXPORT_SECTIONS, section in knowledge.BOOKKEEPING_SECTIONS


class References:
    """One object's symbols, and what its code and data do with them."""

    def __init__(self, file: Elf) -> None:
        import numpy as np

        self.file = file
        self.symbols, self.strings = file.symbols()
        sections = self.symbols["section"].astype(np.int64)
        self._places = np.where(
            sections == 0,
            np.arange(len(sections)),
            sections << _OFFSET_BITS | self.symbols["value"] & _OFFSET_MASK,
        )
        self.places: list[int] = self._places.tolist()
        self.infos: list[int] = self.symbols["info"].tolist()
        self._names: list[int] = self.symbols["name"].tolist()
        self._sizes: list[int] = self.symbols["size"].tolist()
        self.code = {section.number for section in file.sections[1:] if section.is_code}
        #: The named functions and variables that start at each place.
        self.at: dict[int, list[int]] = {}
        for index, (where, info) in enumerate(zip(self.places, self.infos, strict=True)):
            is_visible = info >> 4 != elf.STB_LOCAL
            if (is_visible or info in (elf.STT_FUNC, elf.STT_OBJECT)) and self._names[index]:
                self.at.setdefault(where, []).append(index)
        self._starts = sorted(self.at)
        #: The symbols that the export tables list, and those that a call or a jump goes to.
        self.listed: set[int] = set()
        self.called: set[int] = set()
        self.values: list[Reference] = []
        self._read_relocations()

    def _read_relocations(self) -> None:
        import numpy as np

        used: list[tuple[Section, Table]] = []
        for section, rows in self.file.relocations():
            lists_exports, is_bookkeeping = _role(section.name)
            if lists_exports:
                self.listed.update(rows["symbol"].tolist())
            elif not is_bookkeeping:
                used.append((section, rows))
        rows = np.frombuffer(b"".join(rows.tobytes() for _, rows in used), elf.RELOCATION)
        if not len(rows):
            return
        columns = np.array([(s.number, s.offset, s.size, s.is_code) for s, _ in used], np.int64)
        number, start, size, in_code = np.repeat(columns, [len(r) for _, r in used], axis=0).T
        offset, kind, symbol = rows["offset"], rows["type"], rows["symbol"]
        if symbol.max() >= len(self.symbols):
            raise Unreadable("a relocation names a symbol that does not exist")
        if ((offset < 0) | (offset >= size)).any():
            raise Unreadable("a relocation lies outside its section")
        data = np.frombuffer(self.file.data, np.uint8)
        opcode, escape = data[start + offset - 1], data[start + offset - 2]
        is_branch = (opcode == _CALL) | (opcode == _JUMP)
        is_branch |= (escape == _TWO_BYTE_OPCODE) & (opcode & 0xF0 == _CONDITIONAL_JUMP)
        is_relative = (kind == elf.R_PC32) | (kind == elf.R_PLT32)
        is_call = (in_code != 0) & is_relative & (is_branch | (kind == elf.R_PLT32))
        self.called.update(symbol[is_call].tolist())
        base = self._places[symbol]
        # A relative field counts from its own end. What is added to an import does not matter.
        moved = base + rows["addend"] + 4 * is_relative
        target = np.where((base > _OFFSET_MASK) & (moved ^ base <= _OFFSET_MASK), moved, base)
        is_value = ~is_call & ((in_code != 0) | (kind == elf.R_64))
        # Most addresses are those of strings and of other data that holds no pointer.
        leads_on = np.zeros(_MOST_SECTIONS, np.bool_)
        leads_on[[0, *self.code, *(section.number for section, _ in used)]] = True
        is_value &= leads_on[base >> _OFFSET_BITS]
        origin = number << _OFFSET_BITS | offset
        self.values = list(map(Reference, origin[is_value].tolist(), target[is_value].tolist()))

    def name(self, symbol: int) -> str:
        return elf.string_at(self.strings, self._names[symbol])

    def holder(self, where: int) -> int | None:
        """Return the start of the function or variable that a place lies in."""
        if where in self.at:
            return where
        before = bisect_right(self._starts, where)
        start = self._starts[before - 1] if before else 0
        if section_of(where) and any(
            where < start + self._sizes[n] for n in self.at.get(start, ())
        ):
            return start
        return None

    def imports(self) -> dict[str, int]:
        """Return the index of each undefined symbol."""
        return {self.name(n): n for n in self._starts[: bisect_right(self._starts, _OFFSET_MASK)]}
