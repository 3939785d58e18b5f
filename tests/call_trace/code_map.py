"""Says whose code an address held at a given time, from the ELF files and the guest's report."""

from bisect import bisect_right
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from elftools.elf.elffile import ELFFile


class Section:
    """The symbols of one section of code, by offset."""

    def __init__(self, header):
        self.address, self.size = header["sh_addr"], header["sh_size"]
        self.names = defaultdict(list)
        self.starts = []

    def holder(self, offset):
        index = bisect_right(self.starts, offset)
        return self.names[self.starts[index - 1]][0] if index else None


@cache
def read_code(path):
    """Return the executable sections of an ELF file, by name."""
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        code = {n: s for n, s in enumerate(elf.iter_sections()) if s["sh_flags"] & 4}
        sections = {number: Section(header) for number, header in code.items()}
        for symbol in elf.get_section_by_name(".symtab").iter_symbols():
            section = sections.get(symbol["st_shndx"])
            if section and symbol.name and symbol["st_info"]["type"] != "STT_SECTION":
                section.names[symbol["st_value"] - section.address].append(symbol.name)
        for section in sections.values():
            section.starts = sorted(section.names)
        return {code[number].name: section for number, section in sections.items()}


class Place(NamedTuple):
    compartment: str
    section: Section
    offset: int

    @property
    def symbols(self):
        """The symbols that start exactly here."""
        return tuple(sorted(self.section.names.get(self.offset, ())))

    @property
    def function(self):
        """The symbol that this place lies in."""
        return self.section.holder(self.offset)


class CodeMap:
    """The core, booted without KASLR, and each module load in turn."""

    def __init__(self, build):
        self.build = build
        core = read_code(build / "vmlinux").values()
        self.core_symbols = {
            name: section.address + offset
            for section in core
            for offset, names in section.names.items()
            for name in names
        }
        self.loads = [("core", [(section.address, section) for section in core])]

    def record_loads(self, report):
        """Read the workload's "load" and "section" lines."""
        for word, *rest in map(str.split, report.splitlines()):
            if word == "load":
                code, placed = read_code(self.build / rest[1]), []
                self.loads.append((rest[0], placed))
            elif word == "section" and rest[0] in code:
                placed.append((int(rest[1], 16), code[rest[0]]))

    def find(self, address, loads):
        """Freed init sections and unloaded modules get reused, so the latest load wins."""
        for compartment, placed in (self.loads[0], *self.loads[loads:0:-1]):
            for start, section in placed:
                if 0 <= address - start < section.size:
                    return Place(compartment, section, address - start)
        raise LookupError(f"no known code at {address:#x} after {loads} loads")
