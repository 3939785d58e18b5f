"""Reads the tables of a 64-bit ELF file as arrays.

A distribution has millions of symbols and relocations, and pyelftools makes an object of each.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bulkhead_policy.errors import BulkheadError

Table = NDArray[Any]

ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_DYNSYM = 2, 4, 8, 11
SHF_ALLOC, SHF_EXECINSTR = 2, 4
STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE, STT_TLS, STT_GNU_IFUNC = 1, 2, 3, 4, 6, 10
PT_LOAD, PT_PHDR = 1, 6
PF_X, PF_R = 1, 4
EM_X86_64, EM_AARCH64, _SHN_LORESERVE = 62, 183, 0xFF00
_MACHINES = {
    EM_X86_64: "64-bit x86, or for arm64 --profile pac",
    EM_AARCH64: "arm64, or for x86 another --profile",
}
#: `__START_KERNEL_map`.
KERNEL_MAP = 0xFFFFFFFF80000000

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SECTION = struct.Struct("<IIQQQQIIQQ")
SEGMENT = struct.Struct("<IIQQQQQQ")
SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
RELA = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])


class Header(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class Section(NamedTuple):
    number: int
    name: str
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entsize: int

    @property
    def is_loaded(self) -> bool:
        """Whether the file holds bytes of it that end up in memory."""
        return bool(self.flags & SHF_ALLOC) and self.type != SHT_NOBITS

    @property
    def is_code(self) -> bool:
        return self.is_loaded and bool(self.flags & SHF_EXECINSTR) and self.size > 0


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical: int
    size: int
    memory_size: int
    align: int


def damaged(cause: str) -> BulkheadError:
    """Return the error for a file that contradicts itself."""
    return BulkheadError(f"is truncated or damaged: {cause}. Get an undamaged copy.")


def align_up(value: int, alignment: int) -> int:
    return -(-value // max(alignment, 1)) * max(alignment, 1)


class Elf:
    """A file whose headers all point inside it. Errors leave its name to the caller."""

    def __init__(self, data: bytes, machine: int = EM_X86_64) -> None:
        if not data.startswith(b"\x7fELF"):
            raise BulkheadError(
                "is not an ELF file. Give a module, a program, or vmlinux rather than bzImage."
            )
        self.data = data
        self.header = header = Header(*next(self._rows(HEADER, 0, 1, "the header")))
        if header.ident[4:6] != b"\2\1" or header.machine != machine:
            raise BulkheadError(
                f"is for another architecture. Give a file for {_MACHINES[machine]}."
            )
        if header.type not in (ET_REL, ET_EXEC, ET_DYN):
            raise BulkheadError("is neither an object file nor a program. Give one of those.")
        if header.shoff and not 0 < header.shnum < _SHN_LORESERVE:
            raise BulkheadError(f"has no sections, or over {_SHN_LORESERVE - 1:,}, the limit.")
        self.is_linked = header.type != ET_REL
        rows = self._rows(SEGMENT, header.phoff, header.phnum, "the program header table")
        self.segments = [Segment(*row) for row in rows]
        self.sections = self._read_sections() if header.shoff else []
        loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        for segment in loads:
            self._require(segment.offset, segment.size, "a segment", segment.address)
        if not (loads if self.is_linked else self.sections):
            raise damaged("it has nothing to load")
        self.is_kernel = self.is_linked and any(load.address >= KERNEL_MAP for load in loads)
        self.is_module = not self.is_linked and bool(self.section(".modinfo"))

    def _require(self, offset: int, size: int, what: str, address: int = 0) -> None:
        if size and offset + size > len(self.data):
            raise damaged(f"{what} ends past the end of the file")
        if address + size >= 1 << 64:
            raise damaged(f"{what} ends past the last address")

    def _rows(self, row: struct.Struct, offset: int, count: int, what: str) -> Iterator[Any]:
        self._require(offset, count * row.size, what)
        return row.iter_unpack(self.data[offset : offset + count * row.size])

    def _string(self, table: int, offset: int) -> str:
        text = self.data[table + offset : table + offset + 1024].partition(b"\0")[0]
        return text.decode(errors="backslashreplace")

    def _read_sections(self) -> list[Section]:
        header = self.header
        rows = list(self._rows(SECTION, header.shoff, header.shnum, "the section table"))
        if header.shstrndx >= len(rows):
            raise damaged("its sections have no names")
        names = rows[header.shstrndx][4]
        sections = [Section(n, self._string(names, row[0]), *row) for n, row in enumerate(rows)]
        for section in sections:
            if section.type != SHT_NOBITS:
                self._require(section.offset, section.size, section.name, section.address)
            if section.type in (SHT_SYMTAB, SHT_DYNSYM, SHT_RELA) and (
                section.link >= len(rows)
                or (section.type == SHT_RELA and section.info >= len(rows))
            ):
                raise damaged(f"{section.name} refers to a section that is not there")
        return sections

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def content(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def table(self, section: Section, row: np.dtype[Any]) -> Table:
        count = section.size // row.itemsize
        return np.frombuffer(self.data, row, count, section.offset if count else 0)

    @cached_property
    def symbol_table(self) -> Section | None:
        """The full table, or else the dynamic one."""
        kinds = (SHT_SYMTAB, SHT_DYNSYM)
        return next((each for kind in kinds for each in self.sections if each.type == kind), None)

    @property
    def is_stripped(self) -> bool:
        return not self.symbol_table or self.symbol_table.type != SHT_SYMTAB

    @cached_property
    def symbols(self) -> Table:
        return self.table(self.symbol_table, SYMBOL) if self.symbol_table else np.empty(0, SYMBOL)

    def symbol_name(self, offset: int) -> str:
        """Return the name at a symbol's `name` offset."""
        assert self.symbol_table
        return self._string(self.sections[self.symbol_table.link].offset, offset)

    @cached_property
    def symbol_numbers(self) -> dict[str, int]:
        """Each symbol's row, by its name."""
        names = map(self.symbol_name, self.symbols["name"].tolist())
        return {name: number for number, name in enumerate(names)}


def require_sections(file: Elf) -> None:
    if not file.sections:
        raise BulkheadError(
            "has no section table, so code and data look alike. Give a file with one."
        )
