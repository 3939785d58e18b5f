"""The parts of a file that are executable in memory, and where their instructions start."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from . import elf
from .elf import Elf, Section
from .profiles import REACH


class Label(NamedTuple):
    """A place where an instruction or a datum is known to start."""

    offset: int
    #: An `STT_` value.
    kind: int
    size: int
    #: The name's place in the string table. It is 0 for a function known from `.eh_frame` alone.
    name: int

    @property
    def is_function(self) -> bool:
        return self.kind in (elf.STT_FUNC, elf.STT_GNU_IFUNC)


@lru_cache(maxsize=1)
def frames(file: Elf) -> list[tuple[int, int]]:
    """Return the address and size of each function that has unwinding data."""
    section = file.section(".eh_frame")
    if not section or not section.is_loaded:
        return []
    from elftools.dwarf.callframe import FDE, CallFrameInfo
    from elftools.dwarf.structs import DWARFStructs

    stream, structs = io.BytesIO(file.content(section)), DWARFStructs(True, 32, 8)
    try:
        entries = CallFrameInfo(stream, section.size, section.address, structs, True).get_entries()
    except Exception as error:  # pyelftools raises many kinds on bad input.
        raise elf.damaged("its .eh_frame cannot be read") from error
    return [(e["initial_location"], e["address_range"]) for e in entries if isinstance(e, FDE)]


@dataclass(frozen=True)
class Area:
    """A section, or a part of an executable segment that is in none, whose number is 0."""

    file: Elf
    section: Section
    #: What comes just before and after it in memory.
    before: bytes
    after: bytes

    @cached_property
    def padded(self) -> bytes:
        """Its bytes, with `REACH` more on each side."""
        return self.before.rjust(REACH, b"\0") + self.file.content(self.section) + self.after

    @cached_property
    def labels(self) -> list[Label]:
        """In order of offset, with functions last among equals."""
        file, section = self.file, self.section
        base = section.address if file.is_linked else 0
        rows = file.symbols[file.symbols["section"] == (section.number or -1)]
        rows = rows[~np.isin(rows["info"] & 15, (elf.STT_SECTION, elf.STT_FILE))]
        labels = [
            Label(value - base, info & 15, size, name)
            for name, info, _, _, value, size in rows.tolist()
        ]
        if file.is_linked and file.is_stripped:
            labels += [Label(start - base, elf.STT_FUNC, size, 0) for start, size in frames(file)]
        inside = (label for label in labels if 0 <= label.offset < section.size)
        return sorted(inside, key=lambda label: (label.offset, label.is_function, label.name > 0))

    def label_before(self, offset: int) -> Label | None:
        index = bisect_right(self.labels, offset, key=lambda label: label.offset)
        return self.labels[index - 1] if index else None

    def symbol(self, offset: int) -> str | None:
        """Name the symbol before an offset. A stripped file's must also cover it."""
        label = self.label_before(offset)
        if not label or (self.file.is_stripped and offset >= label.offset + label.size):
            return None
        return self.file.symbol_name(label.name) if label.name else None


def _as_the_loader_packs(file: Elf) -> Iterator[Area]:
    """Linux puts a module's code into two runs of zeroed pages, one of them for `.init`."""
    code = [section for section in file.sections if section.is_code]
    for init in (False, True):
        memory, starts = bytearray(), []
        group = [section for section in code if section.name.startswith(".init") == init]
        address = 0
        for section in group:
            gap = elf.align_up(address, section.align) - address
            # Any longer gap looks the same from both sides.
            memory += bytes(min(gap, REACH))
            starts.append(len(memory))
            memory += file.content(section)
            address += gap + section.size
        memory += bytes(REACH)
        for section, start in zip(group, starts, strict=True):
            end = start + section.size
            before, after = memory[max(start - REACH, 0) : start], memory[end : end + REACH]
            yield Area(file, section, bytes(before), bytes(after))


def _in_segment(file: Elf, segment: elf.Segment) -> Iterator[Section]:
    start, end = segment.offset, segment.offset + segment.size
    inside = {
        section.offset: section
        for section in file.sections
        if section.is_loaded and start <= section.offset < section.offset + section.size <= end
    }
    edges = {start, end, *inside, *(section.offset + section.size for section in inside.values())}
    flags = elf.SHF_ALLOC | (0 if file.sections else elf.SHF_EXECINSTR)
    for low, high in pairwise(sorted(edges)):
        if low in inside:
            yield inside[low]._replace(size=high - low)
        else:
            address = segment.address + low - start
            yield Section(0, "LOAD", 0, 1, flags, address, low, high - low, 0, 0, 1, 0)


def find(file: Elf) -> list[Area]:
    """Return all that is executable: a kernel's code sections, or a program's whole segments."""
    if not file.is_linked:
        return sorted(_as_the_loader_packs(file), key=lambda area: area.section.number)
    if file.is_kernel and file.sections:
        sections = [section for section in file.sections if section.is_code]
    else:
        loads = (s for s in file.segments if s.type == elf.PT_LOAD and s.flags & elf.PF_X)
        sections = [section for segment in loads for section in _in_segment(file, segment)]
    return [
        Area(
            file,
            section,
            file.data[max(section.offset - REACH, 0) : section.offset],
            file.data[section.offset + section.size : section.offset + section.size + REACH],
        )
        for section in sections
    ]
