"""The tables of an x86-64 ELF file, as arrays.

A distribution's modules hold six million relocations, and a library that makes an object of each
takes minutes over them. NumPy is imported where it is used, since a cached run reads no ELF file.
"""

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .errors import Unreadable

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC = 1, 2
SHT_SYMTAB, SHT_RELA, SHT_NOBITS = 2, 4, 8
SHF_ALLOC, SHF_EXECINSTR = 2, 4
STB_LOCAL, STB_WEAK = 0, 2
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE = range(5)
R_64, R_PC32, R_PLT32, R_32, R_32S, R_PC64 = 1, 2, 4, 10, 11, 24

Table: TypeAlias = "NDArray[Any]"

_EM_X86_64 = 62
_HEADER = struct.Struct("<4sBB10xHH20xQ10xHHH")
_SECTION = struct.Struct("<IIQQQQII16x")
_SYMBOL = [
    ("name", "<u4"),
    ("info", "u1"),
    ("other", "u1"),
    ("section", "<u2"),
    ("value", "<i8"),
    ("size", "<i8"),
]
RELOCATION = [("offset", "<i8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")]


class Section(NamedTuple):
    number: int
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)


def string_at(table: bytes, offset: int) -> str:
    """Return the string that starts at an offset."""
    end = table.find(b"\0", offset)
    if end < 0:
        raise Unreadable("a name lies outside its string table")
    return table[offset:end].decode(errors="replace")


class Elf:
    """One file. Every section is known to lie within it."""

    def __init__(self, data: bytes) -> None:
        if not data.startswith(MAGIC) or len(data) < _HEADER.size:
            raise Unreadable("it has no ELF header" if data else "the file is empty")
        _, width, order, self.type, machine, start, step, count, names = _HEADER.unpack_from(data)
        if (width, order, machine) != (2, 1, _EM_X86_64):
            raise Unreadable("it is not for x86-64")
        if step != _SECTION.size or names >= count:
            raise Unreadable("its header describes no table of sections")
        if start + count * step > len(data):
            raise Unreadable("its table of sections lies past the end of the file")
        self.data = data
        rows = list(_SECTION.iter_unpack(data[start : start + count * step]))
        if any(row[1] != SHT_NOBITS and row[4] + row[5] > len(data) for row in rows):
            raise Unreadable("a section lies past the end of the file")
        strings = data[rows[names][4] : rows[names][4] + rows[names][5]]
        self.sections = [
            Section(number, string_at(strings, row[0]), *row[1:]) for number, row in enumerate(rows)
        ]
        self._by_name = {section.name: section for section in self.sections}

    def find(self, name: str) -> Section | None:
        return self._by_name.get(name)

    def content(self, section: Section | None) -> bytes:
        """Return a section's bytes; none for a section that is absent or only reserves memory."""
        if section is None or section.type == SHT_NOBITS:
            return b""
        return self.data[section.offset : section.offset + section.size]

    def _table(self, section: Section, columns: list[tuple[str, str]]) -> Table:
        import numpy as np

        row = np.dtype(columns)
        if section.size % row.itemsize:
            raise Unreadable(f"{section.name} ends within a row")
        return np.frombuffer(self.data, row, section.size // row.itemsize, section.offset)

    def symbols(self) -> tuple[Table, bytes]:
        """Return the symbol table and its strings."""
        table = next((s for s in self.sections if s.type == SHT_SYMTAB and s.size), None)
        if table is None or table.link >= len(self.sections):
            raise Unreadable("it has no symbol table")
        return self._table(table, _SYMBOL), self.content(self.sections[table.link])

    def relocations(self) -> Iterator[tuple[Section, Table]]:
        """Yield each section that gets loaded and has relocations, with them."""
        for section in self.sections:
            if section.type != SHT_RELA:
                continue
            if section.info >= len(self.sections):
                raise Unreadable(f"{section.name} relocates a section that does not exist")
            subject = self.sections[section.info]
            if subject.flags & SHF_ALLOC and subject.type != SHT_NOBITS:
                yield subject, self._table(section, RELOCATION)
