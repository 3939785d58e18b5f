"""Makes an ELF file of an edited program."""

import struct
from collections.abc import Iterator, Mapping

import numpy as np

from . import elf
from .elf import Section, Segment
from .orc import Orc
from .program import PAGE, Block, Program

#: The section that a program gets for its trampolines.
NEW_SECTION = ".text.bulkhead"
_PC32 = 2

Contents = dict[int, bytes]


def _code(block: Block) -> bytes:
    return bytes(block.memory[block.start - block.origin : block.end - block.origin])


def _relocation_tables(
    program: Program, corrections: Mapping[int, int]
) -> Iterator[tuple[int, bytes]]:
    for number, (section, rows) in program.relocation_tables.items():
        base = program.place(section)
        if section.is_code:
            block = program.block(program.bases[section.number])
            found = program.read(block.start, block.end).relocations
            new = np.array([(at - base, *found[at]) for at in sorted(found)], elf.RELA)
            # A linker may care about the order of an unchanged table.
            if not np.array_equal(new, np.sort(rows, order="offset")):
                yield number, new.tobytes()
        elif section.is_loaded:
            rows = rows.copy()
            places = rows["offset"] + np.uint64(base)
            for index in np.flatnonzero(np.isin(places, np.array(list(corrections), np.uint64))):
                rows["addend"][index] += corrections[int(places[index])]
            yield number, rows.tobytes()


def _correct_linked(program: Program, corrections: Mapping[int, int]) -> None:
    for address, change in corrections.items():
        section = program.section_at(address)
        assert section
        offset = section.offset + address - section.address
        (value,) = struct.unpack_from("<i", program.image, offset)
        struct.pack_into("<i", program.image, offset, value + change)


def _linked_orc(orc: Orc, places: Section, states: Section) -> Contents:
    rows = orc.fitted(places.size // 4)
    offsets = [address - places.address - 4 * index for index, (address, _) in enumerate(rows)]
    return {
        places.number: np.array(offsets, "<i4").tobytes(),
        states.number: b"".join(state for _, state in rows),
    }


def _object_orc(program: Program, orc: Orc, places: Section, states: Section) -> Contents:
    number, old = next(
        (number, rows)
        for number, (section, rows) in program.relocation_tables.items()
        if section == places
    )
    symbols = np.unique(old["symbol"]).tolist()
    anchors = {program.block(int(program.symbol_addresses[s])).start: s for s in symbols[::-1]}
    rows = [row for row in orc.rows if program.block(row[0]).start in anchors]
    table = []
    for index, (address, _) in enumerate(rows):
        symbol = anchors[program.block(address).start]
        table.append((4 * index, _PC32, symbol, address - int(program.symbol_addresses[symbol])))
    return {
        number: np.array(table, elf.RELA).tobytes(),
        places.number: bytes(4 * len(rows)),
        states.number: b"".join(state for _, state in rows),
    }


def _append(image: bytearray, content: bytes, alignment: int) -> int:
    image += bytes(elf.align_up(len(image), min(alignment, PAGE)) - len(image))
    image += content
    return len(image) - len(content)


def _with_headers(image: bytearray, header: elf.Header, sections: list[Section]) -> bytes:
    table = b"".join(elf.SECTION.pack(*section[2:]) for section in sections)
    if header.type == elf.ET_REL or len(sections) != header.shnum:
        header = header._replace(shoff=_append(image, table, 8), shnum=len(sections))
    else:
        image[header.shoff : header.shoff + len(table)] = table
    image[: elf.HEADER.size] = elf.HEADER.pack(*header)
    return bytes(image)


def _object(program: Program, contents: Contents) -> bytes:
    file, image = program.file, bytearray(elf.HEADER.size)
    contents |= {block.area.section.number: _code(block) for block in program.blocks if block.area}
    sections = list(file.sections)
    for section in sorted(sections[1:], key=lambda section: section.offset):
        if section.type == elf.SHT_NOBITS:
            sections[section.number] = section._replace(offset=len(image))
        else:
            content = contents.get(section.number, file.content(section))
            offset = _append(image, content, section.align)
            sections[section.number] = section._replace(offset=offset, size=len(content))
    return _with_headers(image, file.header, sections)


def _add_segment(program: Program, block: Block) -> tuple[elf.Header, Section]:
    """Append a longer table of segments and the new code, each in a segment of its own."""
    file, (offset, address, table_size), code = program.file, program.new_segment, _code(block)
    size = (len(file.segments) + 2) * elf.SEGMENT.size
    table = Segment(elf.PT_LOAD, elf.PF_R, offset, address, address, size, size, PAGE)
    place = (offset + table_size, block.start, block.start, len(code), len(code))
    segments = [
        table._replace(type=elf.PT_PHDR, align=8) if segment.type == elf.PT_PHDR else segment
        for segment in file.segments
    ]
    last = max(index for index, segment in enumerate(segments) if segment.type == elf.PT_LOAD)
    segments[last + 1 : last + 1] = [table, Segment(elf.PT_LOAD, elf.PF_R | elf.PF_X, *place, PAGE)]
    program.image += bytes(offset - len(program.image))
    program.image += b"".join(elf.SEGMENT.pack(*each) for each in segments).ljust(table_size, b"\0")
    # The rest of the last page is executable too.
    program.image += code.ljust(elf.align_up(len(code), PAGE), b"\xcc")
    name, flags = file.sections[file.header.shstrndx].size, elf.SHF_ALLOC | elf.SHF_EXECINSTR
    section = Section(0, NEW_SECTION, name, 1, flags, block.start, place[0], len(code), 0, 0, 1, 0)
    return file.header._replace(phoff=offset, phnum=len(segments)), section


def _linked(program: Program, contents: Contents) -> bytes:
    file, image = program.file, program.image
    header, sections = file.header, list(file.sections)
    for block in program.blocks:
        if not block.area and block.end > block.start:
            header, added = _add_segment(program, block)
            names = file.content(sections[header.shstrndx])
            contents[header.shstrndx] = names + NEW_SECTION.encode() + b"\0"
            sections.append(added)
    for number, content in contents.items():
        section = sections[number]
        if len(content) <= section.size:
            offset = section.offset
            image[offset : offset + len(content)] = content
        else:
            offset = _append(image, content, section.align)
        sections[number] = section._replace(offset=offset, size=len(content))
    return _with_headers(image, header, sections)


def write(program: Program, corrections: Mapping[int, int], orc: Orc) -> bytes:
    """Return the file. `corrections` are what to add to the fields of tables, by their address."""
    corrections = {address: change for address, change in corrections.items() if change}
    contents = dict(_relocation_tables(program, corrections))
    if orc.changed and orc.places and orc.states:
        if program.file.is_linked:
            contents |= _linked_orc(orc, orc.places, orc.states)
        else:
            contents |= _object_orc(program, orc, orc.places, orc.states)
    if not program.file.is_linked:
        return _object(program, contents)
    _correct_linked(program, corrections)
    return _linked(program, contents)
