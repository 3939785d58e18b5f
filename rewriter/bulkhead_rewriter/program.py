"""A file's code as memory that can be edited, with the relocations that belong to it.

The sections of an object file get made-up addresses, far enough apart for each to grow. So all that
follows treats an object file like a linked one.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bulkhead_policy.errors import BulkheadError

from . import areas, elf
from .areas import Area
from .elf import Elf, Section, Table
from .profiles import REACH

INT3 = b"\xcc"
PAGE = 4096
#: The relocations that modules and kernels use: R_X86_64_64, PC32, PLT32, 32, 32S and PC64.
WIDTHS = {1: 8, 2: 4, 4: 4, 10: 4, 11: 4, 24: 8}
RELATIVE, ABSOLUTE = (2, 4, 24), (1, 10, 11)
_FIRST_SECTION, _FIRST_IMPORT = 0x1000_0000, 0x6000_0000
#: KASLR moves the kernel in these steps, up to the modules.
SLIDE_STEP, _MODULES = 2 << 20, 0xFFFFFFFFC0000000
#: Only a kernel with KASLR has this function.
_KASLR = "kaslr_get_random_long"
#: Linux before 5.18 finds a program's headers only if they lie as far apart from its start in the
#: file as in memory. This much padding is spent on that.
_MOST_PADDING = 64 << 20


class Relocation(NamedTuple):
    type: int
    symbol: int
    addend: int


class Patch(NamedTuple):
    """Bytes as a file has them, and their relocations by address."""

    address: int
    code: bytes
    relocations: Mapping[int, Relocation]

    @property
    def end(self) -> int:
        return self.address + len(self.code)


@dataclass
class Block:
    """A run of code. `memory[0]` is at the address `origin`, and may be shared with others."""

    #: None for the segment that a program gets for its trampolines.
    area: Area | None
    memory: bytearray
    origin: int
    start: int
    end: int
    #: How far it may grow.
    limit: int


class NewSegment(NamedTuple):
    """Where a program's longer table of segments goes. The new code follows it."""

    offset: int
    address: int
    table_size: int


def _growing(area: Area | None, content: bytes, start: int, room: int) -> Block:
    memory = bytearray(INT3 * REACH + content + INT3 * (room + 2 * REACH))
    end = start + len(content)
    return Block(area, memory, start - REACH, start, end, end + room)


class Program:
    def __init__(self, file: Elf, kernel: "Program | None" = None) -> None:
        self.file = file
        #: The kernel that a module is for, if that is known.
        self.kernel = kernel
        #: The whole file. A linked file's code is edited here.
        self.image = bytearray(file.data)
        self.bases = [section.address for section in file.sections]
        self.areas = areas.find(file)
        self.blocks = list(self._linked_blocks() if file.is_linked else self._object_blocks())
        self.blocks.sort(key=lambda block: block.start)
        self.relocations = {
            self.place(section) + offset: Relocation(kind, symbol, addend)
            for section, rows in self.relocation_tables.values()
            if section.is_code
            for offset, kind, symbol, addend in rows.tolist()
        }
        if file.is_kernel and not self.relocations and _KASLR in file.symbol_numbers:
            raise BulkheadError(
                "it has KASLR, but its relocations have been stripped. "
                "Link it again with `make cmd_strip_relocs=`."
            )

    def _linked_blocks(self) -> Iterator[Block]:
        for area in self.areas:
            start, end = area.section.address, area.section.address + area.section.size
            yield Block(area, self.image, start - area.section.offset, start, end, end)
        if not self.file.is_kernel:
            room = sum(area.section.size for area in self.areas) + 4 * PAGE
            yield _growing(None, b"", self.new_segment.address + self.new_segment.table_size, room)

    def _object_blocks(self) -> Iterator[Block]:
        address = _FIRST_SECTION
        for section in self.file.sections:
            self.bases[section.number] = address
            size = section.size if section.is_loaded else 0
            address += elf.align_up(2 * size + 2 * PAGE, PAGE)
        for area in self.areas:
            section = area.section
            start = self.bases[section.number]
            yield _growing(area, self.file.content(section), start, section.size + PAGE)

    @cached_property
    def new_segment(self) -> NewSegment:
        loads = [segment for segment in self.file.segments if segment.type == elf.PT_LOAD]
        distance = loads[0].address - loads[0].offset
        offset = elf.align_up(len(self.image), PAGE)
        top = max(load.address + load.memory_size for load in loads)
        address = elf.align_up(max(top, offset + distance), PAGE)
        if address - distance - offset <= _MOST_PADDING:
            offset = address - distance
        table_size = elf.align_up((len(self.file.segments) + 2) * elf.SEGMENT.size, PAGE)
        return NewSegment(offset, address, table_size)

    def place(self, section: Section) -> int:
        """Return what turns the offsets of a section's symbols and relocations into addresses."""
        return 0 if self.file.is_linked else self.bases[section.number]

    @cached_property
    def relocation_tables(self) -> dict[int, tuple[Section, Table]]:
        """By each table's number, the section that it is for and its rows. None is dynamic."""
        tables = {}
        for table in self.file.sections:
            if table.type != elf.SHT_RELA or table.flags & elf.SHF_ALLOC:
                continue
            section, rows = self.file.sections[table.info], self.file.table(table, elf.RELA)
            if section.name.startswith((".debug", ".BTF")) or not len(rows):
                continue
            outside = not self.file.is_linked and int(rows["offset"].max()) >= section.size
            if outside or rows["symbol"].max() >= len(self.file.symbols):
                raise elf.damaged(f"{table.name} refers to something that is not there")
            tables[table.number] = section, rows
        return tables

    @cached_property
    def symbol_addresses(self) -> Table:
        symbols = self.file.symbols
        if self.file.is_linked:
            return symbols["value"].copy()
        defined = (symbols["section"] > 0) & (symbols["section"] < len(self.bases))
        bases = np.array(self.bases, np.uint64)[np.where(defined, symbols["section"], 0)]
        imports = _FIRST_IMPORT + 64 * np.arange(len(symbols), dtype=np.uint64)
        return np.where(defined, bases + symbols["value"], imports)

    def address_of(self, name: str) -> int | None:
        number = self.file.symbol_numbers.get(name)
        return None if number is None else int(self.symbol_addresses[number])

    def targets(self, rows: Table) -> Table:
        """Return each relocation's symbol plus its addend."""
        result: Table = self.symbol_addresses[rows["symbol"]] + rows["addend"].astype(np.uint64)
        return result

    def linked_content(self, section: Section) -> bytes:
        """Return a section as it was read, with its relocations applied."""
        if self.file.is_linked:
            return self.file.content(section)
        content = np.frombuffer(self.file.content(section) + bytes(8), np.uint8).copy()
        for applied_to, table in self.relocation_tables.values():
            if applied_to.number != section.number:
                continue
            for kind, width in WIDTHS.items():
                rows = table[table["type"] == kind]
                values = self.targets(rows)
                if kind in RELATIVE:
                    values -= rows["offset"] + np.uint64(self.place(section))
                places = rows["offset"][:, None] + np.arange(width, dtype=np.uint64)
                content[places] = values.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :width]
        return content[: section.size].tobytes()

    def section_at(self, address: int) -> Section | None:
        """Return the loaded section that held an address when the file was read."""
        index = bisect_right(self._loaded, address, key=lambda pair: pair[0])
        start, section = self._loaded[index - 1] if index else (0, None)
        return section if section and address < start + section.size else None

    @cached_property
    def _loaded(self) -> list[tuple[int, Section]]:
        return sorted(
            (self.bases[s.number], s) for s in self.file.sections if s.is_loaded and s.size
        )

    def block_at(self, address: int) -> Block | None:
        index = bisect_right(self.blocks, address, key=lambda block: block.start)
        return self.blocks[index - 1] if index and address < self.blocks[index - 1].limit else None

    def block(self, address: int) -> Block:
        if block := self.block_at(address):
            return block
        raise elf.damaged("one of its tables points outside its code")

    def read(self, start: int, end: int, block: Block | None = None) -> Patch:
        """Return the bytes as the file will have them. They may reach a little out of `block`."""
        block = block or self.block(start)
        low, high = start - block.origin, end - block.origin
        code = bytes(max(-low, 0)) + block.memory[max(low, 0) : high]
        found = self.relocations
        places = range(start, end)
        fewer, more = (places, found) if len(places) < len(found) else (found, places)
        relocations = {at: found[at] for at in fewer if at in more}
        return Patch(start, code.ljust(end - start, INT3), relocations)

    def write(self, patch: Patch) -> Patch:
        """Apply a patch, and return the one that undoes it."""
        block, old = self.block(patch.address), self.read(patch.address, patch.end)
        block.memory[patch.address - block.origin : patch.end - block.origin] = patch.code
        for address in old.relocations:
            del self.relocations[address]
        self.relocations.update(patch.relocations)
        return old

    def imported(self, relocation: Relocation) -> int | None:
        """Return the kernel address that a module's field will hold, before KASLR."""
        if not self.kernel or relocation.type not in ABSOLUTE:
            return None
        symbol = self.file.symbols[relocation.symbol]
        if symbol["section"]:
            return None
        address = self.kernel.address_of(self.file.symbol_name(int(symbol["name"])))
        return None if address is None else (address + relocation.addend) % (1 << 64)

    def slide_sign(self, relocation: Relocation) -> int:
        """Return 1 or -1 if KASLR adds its offset to the field or subtracts it, and else 0."""
        if not self.file.is_kernel or relocation.type not in WIDTHS:
            return int((self.imported(relocation) or 0) >= elf.KERNEL_MAP)
        moves = int(self.symbol_addresses[relocation.symbol]) >= elf.KERNEL_MAP
        if relocation.type not in RELATIVE:
            return int(moves)
        # Per-CPU variables stay where they are. An undefined weak symbol is never used.
        return -int(not moves and self.file.symbols["section"][relocation.symbol] != 0)

    @cached_property
    def slides(self) -> range:
        """Every offset that KASLR can choose."""
        if not self.file.is_kernel or not self.relocations:
            return self.kernel.slides if self.kernel else range(1)
        return range(0, max(_MODULES - self.blocks[0].start, 1), SLIDE_STEP)

    def resolve(self, patch: Patch, elsewhere: bool = False) -> bytes:
        """Apply a patch's relocations. `elsewhere` puts all that they refer to in another place."""
        code = bytearray(patch.code)
        for address, relocation in patch.relocations.items():
            at, width = address - patch.address, WIDTHS.get(relocation.type, 0)
            if at + width > len(code):
                continue
            if self.file.is_linked:
                value = int.from_bytes(code[at : at + width], "little")
                value += elsewhere * self.slide_sign(relocation) * self.other_slide
            else:
                symbol = int(self.symbol_addresses[relocation.symbol])
                if elsewhere and self.block_at(symbol) is not self.block_at(address):
                    symbol += 0x0123_4567 + 0x101 * (symbol % 4099)
                value = symbol + relocation.addend - address * (relocation.type in RELATIVE)
            code[at : at + width] = (value % (1 << 8 * width)).to_bytes(width, "little")
        return bytes(code)

    @property
    def other_slide(self) -> int:
        """How far the code itself moves when it is resolved `elsewhere`."""
        return self.slides[len(self.slides) // 3] if self.file.is_kernel else 0
