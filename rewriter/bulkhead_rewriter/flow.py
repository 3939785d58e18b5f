"""Where execution can enter the code, which of it must stay as it is, and which bytes are free.

An indirect branch may go to any instruction whose address the file seems to hold. Too many entries
cost only some rewrites, while a missing one would break the program.
"""

import fnmatch
import re
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from iced_x86 import FlowControl, Instruction, Mnemonic

from . import decoding, elf
from .areas import Area, Label
from .profiles import REACH
from .program import INT3, RELATIVE, WIDTHS, Program
from .tables import Tables, knowledge

ENDS_RUN = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH, FlowControl.RETURN)
_DATA = "the bytes may be data"
#: Bytes this near to one that is no instruction are not trusted to be code.
_DATA_RADIUS = 512
#: How far apart code may take the addresses of a jump table and of the label that it counts from.
_BASE_DISTANCE = 8192
_MOST_CASES = 1 << 16
#: A linker's fill. LLD reads a script's `0xcccc` as four bytes.
_FILL = re.compile(rb"\xcc[\0\xcc]{256,}")


class Pin(NamedTuple):
    """Why a byte keeps its place."""

    reason: str
    #: Its instruction may still be encoded in another way, or branch by way of a stub.
    redirectable: bool = False


class _Run(NamedTuple):
    """Instructions that run into the next symbol, as data would."""

    start: int
    end: int
    #: Whether a symbol says that something is there.
    claimed: bool


class Flow:
    def __init__(self, program: Program, tables: Tables) -> None:
        self._program = program
        #: Addresses that execution can reach other than from the instruction before.
        self.entries: set[int] = {program.file.header.entry}
        self.pins: dict[int, Pin] = {}
        #: Padding that is never run.
        self.caves: list[range] = []
        #: The extents of the functions that symbols or unwinding data name.
        self.functions: list[range] = []
        self._starts: dict[int, bytearray] = {}
        self._data: list[range] = []
        self._open_runs: list[_Run] = []
        self._run_starts: set[int] = set()
        #: Instructions that compute an address, and that address.
        self._taken: list[tuple[int, int]] = []
        for area in program.areas:
            if area.section.is_code:
                self._sweep(area)
        self._add_tables(tables)
        self._add_references(tables)
        self.entries |= self._run_starts
        self.functions.sort(key=lambda extent: extent.start)
        self.caves = list(self._unentered(self.caves))

    def is_start(self, address: int) -> bool:
        """Return whether an instruction started there when the file was read."""
        block = self._program.block_at(address)
        starts = self._starts.get(block.start, b"") if block else b""
        return bool(block and address - block.start < len(starts) and starts[address - block.start])

    def pin_at(self, start: int, end: int) -> Pin | None:
        """Return the strongest reason for a range to stay as it is."""
        found = [self.pins[address] for address in range(start, end) if address in self.pins]
        return min(found, key=lambda pin: pin.redirectable, default=None)

    def doubt(self, address: int) -> str | None:
        """Return why a byte is not trusted to be part of an instruction."""
        block = self._program.block_at(address)
        is_code = block and block.start in self._starts
        return _DATA if not is_code or any(address in extent for extent in self._data) else None

    def in_function(self, address: int) -> bool:
        index = bisect_right(self.functions, address, key=lambda extent: extent.start)
        return index > 0 and address in self.functions[index - 1]

    def pin(self, start: int, size: int, pin: Pin) -> None:
        for address in range(start, start + size):
            if address not in self.pins or not pin.redirectable:
                self.pins[address] = pin

    def _sweep(self, area: Area) -> None:
        """Decode from each symbol, and from each symbol's end, up to the next."""
        program, size = self._program, area.section.size
        base, code = program.bases[area.section.number], program.linked_content(area.section)
        self._starts[base] = bytearray(size)
        labels: dict[int, Label] = {}
        claimed = np.zeros(size, bool)
        for label in area.labels:
            labels[label.offset] = label
            claimed[label.offset : label.offset + min(label.size, size)] = True
            self._add_label(base + label.offset, label._replace(size=min(label.size, size)))
        ends = (min(label.offset + label.size, size) for label in area.labels)
        # A few bytes at either end may belong to an instruction.
        found = _FILL.finditer(code) if program.file.is_kernel else ()
        fills = {match.start() + REACH: match.end() - REACH for match in found}
        fills = {low: high for low, high in fills.items() if not claimed[low:high].any()}
        reached = False
        for low, high in pairwise(sorted({0, size, *labels, *ends, *fills, *fills.values()})):
            is_fill = any(start <= low < end for start, end in fills.items())
            if is_fill or (not claimed[low] and code.count(INT3, low, high) == high - low):
                # The first one stops speculation past the code before it.
                self.caves.append(range(base + low + 1, base + high))
                reached = False
            else:
                piece = code[low:high]
                named = low in labels
                reached = self._sweep_piece(base, base + low, piece, claimed[low], named, reached)

    def _add_label(self, address: int, label: Label) -> None:
        extent = range(address, address + label.size)
        self._run_starts.add(address)
        if label.kind == elf.STT_OBJECT:
            self._data.append(extent)
        elif label.is_function:
            self.entries.add(address)
            self.functions.append(extent)
        file = self._program.file
        if label.name and (file.is_kernel or file.is_module):
            name = file.symbol_name(label.name)
            for redirectable, pattern in enumerate(_PINNED_NAMES):
                if pattern.match(name):
                    self.pin(address, label.size, Pin(f"Linux patches {name}", bool(redirectable)))

    def _sweep_piece(
        self, base: int, start: int, code: bytes, claimed: bool, named: bool, reached: bool
    ) -> bool:
        """Take note of what a piece holds. Return whether execution runs on past its end."""
        starts, end, entries = self._starts[base], start + len(code), self.entries
        #: Where the current run, or the padding before the next one, began.
        since, fallen_into, running, may_return = start, reached, reached or named, False
        for instruction in decoding.sweep(code, start):
            address, kind = instruction.ip, instruction.flow_control
            starts[address - base] = 1
            if not running:
                if instruction.mnemonic in (Mnemonic.NOP, Mnemonic.INT3):
                    continue
                if not claimed:
                    self._add_cave(since, address, code[since - start])
                self._run_starts.add(address)
                since, fallen_into, running = address, False, True
            if instruction.is_ip_rel_memory_operand:
                self._add_operand(instruction)
            if kind == FlowControl.NEXT:
                may_return &= instruction.mnemonic == Mnemonic.NOP
                # No compiler makes `add %al, (%rax)` of two zeros.
                if code[address - start] or code[address - start + 1]:
                    continue
            if kind == FlowControl.NEXT or instruction.is_invalid:
                self._add_data(max(address - _DATA_RADIUS, start), min(address + _DATA_RADIUS, end))
                continue
            if target := instruction.near_branch_target:
                entries.add(target)
            may_return = kind != FlowControl.CONDITIONAL_BRANCH
            if kind in ENDS_RUN:
                since, running = instruction.next_ip, False
        if not running and not claimed and since < end:
            self._add_cave(since, end, code[since - start])
        elif running and not may_return and not fallen_into:
            self._open_runs.append(_Run(since, end, claimed or (named and since == start)))
        return running

    def _add_cave(self, start: int, end: int, first_byte: int) -> None:
        self.caves.append(range(start + (first_byte == INT3[0]), end))

    def _add_data(self, start: int, end: int) -> None:
        if self._data and self._data[-1].start <= start <= self._data[-1].stop:
            last = self._data.pop()
            start, end = last.start, max(last.stop, end)
        self._data.append(range(start, end))

    def _add_operand(self, instruction: Instruction) -> None:
        target = instruction.ip_rel_memory_address
        if instruction.mnemonic == Mnemonic.LEA:
            self._taken.append((instruction.ip, target))
        elif self._program.block_at(target):
            self._data.append(range(target, target + decoding.memory_size(instruction)))

    def _add_references(self, tables: Tables) -> None:
        taken = {target for _, target in self._taken} | set(self._relocated(tables))
        if not self._program.file.is_kernel and not self._program.file.is_module:
            taken.update(self._jump_tables())
        if self._program.file.is_linked and not self._program.relocations:
            taken.update(filter(self.is_start, self._pointers()))
        for run in self._open_runs:
            if run.start not in self.entries and (run.start in taken or not run.claimed):
                self._data.append(range(run.start, run.end))
        self.entries |= taken

    def _relocated(self, tables: Tables) -> Iterator[int]:
        """Yield the addresses that relocations name, and pin what an unknown table lists."""
        program, functions = self._program, {extent.start for extent in self.functions}
        for section, rows in program.relocation_tables.values():
            if section.name in knowledge().descriptions:
                continue
            places = rows["offset"] + np.uint64(program.place(section))
            relative = np.isin(rows["type"], RELATIVE)
            wanted = ~relative if section.is_code else np.ones(len(rows), bool)
            for extent in tables.extents:
                wanted &= (places < extent.start) | (places >= extent.stop)
            targets = program.targets(rows)
            yield from targets[wanted].tolist()
            if section.is_code:
                # The linker may replace the whole instruction, which it knows by its bytes.
                for address in places[~np.isin(rows["type"], (0, *WIDTHS))].tolist():
                    self.pin(address, 4, Pin("the linker may replace the instruction"))
            elif not section.name.startswith((".rodata", ".data")):
                for address in set(targets[wanted & relative].tolist()) - functions:
                    self.pin(address, 1, Pin(f"{section.name} lists the instruction"))

    def _pointers(self) -> Iterator[int]:
        """Yield each number in a linked file that may be an address in its code."""
        file, blocks = self._program.file, self._program.blocks
        low, high = blocks[0].start, blocks[-1].end
        for section in file.sections:
            if not section.is_loaded or section.name in knowledge().descriptions:
                continue
            content = file.content(section)
            if section.type == elf.SHT_RELA:
                for address in file.table(section, elf.RELA)["offset"].tolist():
                    if low <= address < high:
                        self.pin(address, 8, Pin("the dynamic linker patches the instruction"))
            if file.header.type == elf.ET_DYN:
                words = np.frombuffer(content, "<u8", len(content) // 8)
            else:
                # The upper half of an address is implied, and an operand has no alignment.
                parts = (content[skip:] for skip in range(4))
                halves = np.concatenate([np.frombuffer(p, "<u4", len(p) // 4) for p in parts])
                words = halves.astype(np.uint64) | np.uint64(low >> 32 << 32)
            yield from np.unique(words[(words >= low) & (words < high)]).tolist()

    def _jump_tables(self) -> Iterator[int]:
        """Yield the cases of tables whose rows count from the table or from a label near by."""
        program, contents = self._program, {}
        labels = sorted(pair for pair in self._taken if self.is_start(pair[1]))
        for place, table in self._taken:
            if not (section := program.section_at(table)):
                continue
            if section.number not in contents:
                contents[section.number] = program.linked_content(section)
            content, first = contents[section.number], table - program.bases[section.number]
            low, high = (
                bisect_left(labels, (place + d, 0)) for d in (-_BASE_DISTANCE, _BASE_DISTANCE)
            )
            for base in {table, *(label for _, label in labels[low:high])}:
                for at in range(first, min(len(content) - 3, first + 4 * _MOST_CASES), 4):
                    case = base + struct.unpack_from("<i", content, at)[0]
                    if not self.is_start(case):
                        break
                    yield case

    def _add_tables(self, tables: Tables) -> None:
        for site in tables:
            pin = Pin(f"it is {site.table.title}", site.rule == "redirectable")
            if site.rule in ("fixed", "redirectable"):
                self.pin(site.address, site.length, pin)
                self.entries.update((site.address, site.address + site.length))
            if site.target:
                self.entries.add(site.target)
                self.pin(site.target, site.replacement_length, pin)

    def _unentered(self, caves: list[range]) -> Iterator[range]:
        barriers = sorted(self.entries.union(self.pins))
        for cave in caves:
            index = bisect_left(barriers, cave.start)
            stop = min(cave.stop, barriers[index]) if index < len(barriers) else cave.stop
            if stop - cave.start >= 5 and not self.doubt(cave.start):
                yield range(cave.start, stop)


_PINNED_NAMES = [
    re.compile("|".join(map(fnmatch.translate, names)))
    for names in (knowledge().fixed, knowledge().redirectable)
]
