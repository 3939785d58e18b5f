"""Finds each privileged byte sequence in a file, and says what holds it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import msgspec
from iced_x86 import FlowControl, Instruction, InstructionInfoFactory, Mnemonic

from bulkhead_policy.errors import BulkheadError

from . import areas, container, decoding, elf
from .areas import Area
from .profiles import REACH, Pattern, Profile

_LOOKAHEAD = 8
_FAULTS = (Mnemonic.INVALID, Mnemonic.UD0, Mnemonic.UD1, Mnemonic.UD2)


class Hit(msgspec.Struct, frozen=True):
    """A row of `bulkhead scan`. docs/rewriting.md explains the keys."""

    file: str
    section: str
    offset: int
    address: int | None
    symbol: str | None
    instruction: str
    intended: bool
    field: str
    within: str | None = None
    confirmed: bool = True
    harmless: str | None = None
    latent: bool = False


def _why_harmless(code: bytes) -> str | None:
    """Return why running `code` faults before it reaches memory or branches, if it must."""
    information = InstructionInfoFactory()
    for instruction in islice(decoding.sweep(code), 1, _LOOKAHEAD):
        rest = code[instruction.ip :]
        if len(rest) < REACH:
            break
        if instruction.mnemonic in _FAULTS:
            # Either decoder may simply not know a new instruction.
            if instruction.is_invalid and decoding.sleigh_length(rest):
                break
            return f"an invalid opcode follows at +{instruction.ip}, before any access to memory"
        uses_memory = information.info(instruction).used_memory()
        if uses_memory or instruction.flow_control != FlowControl.NEXT:
            break
    return None


def holders(area: Area, offsets: Iterable[int]) -> Iterator[Instruction | None]:
    """Yield the instruction at each of the ascending offsets, decoding from the symbol before."""
    start, current = -1, Instruction()
    for offset in offsets:
        label = area.label_before(offset)
        if not area.section.is_code or (
            label and label.kind == elf.STT_OBJECT and offset < label.offset + label.size
        ):
            yield None
            continue
        if start != (start := label.offset if label else 0):
            instructions = decoding.sweep(area.padded[REACH + start :], start)
            current = next(instructions)
        while current.next_ip <= offset:
            current = next(instructions)
        yield None if current.is_invalid else current


def describe(name: str, area: Area, offset: int, pattern: Pattern, at: Instruction | None) -> Hit:
    """Make the row for a match, which the instruction `at` holds."""
    section = area.section
    address = section.address + offset if area.file.is_linked else None
    # A place outside every section is given by its offset in the file.
    shown = offset if section.number else section.offset + offset
    place = (name, section.name, shown, address, area.symbol(offset), pattern.name)
    if at is None:
        return Hit(*place, intended=False, field="data")
    code, inside = area.padded[REACH + at.ip : 2 * REACH + at.ip], offset - at.ip
    spans = inside + pattern.size > at.len
    shifted = at.copy()
    if area.file.is_linked:
        shifted = next(decoding.sweep(code, section.address + at.ip))
    return Hit(
        *place,
        intended=decoding.is_intended(at, code, inside, pattern),
        field="span" if spans else decoding.fields(code)[inside],
        within=f"{shifted:gG}",
        confirmed=decoding.sleigh_length(code) == at.len,
    )


def scan_area(name: str, area: Area, profile: Profile) -> Iterator[tuple[int, Pattern, Hit]]:
    """Yield an area's hits, each with its offset there and its pattern."""
    matches = profile.find(area.padded, REACH, REACH + area.section.size)
    offsets = [offset - REACH for offset, _ in matches]
    for (_, pattern), offset, holder in zip(matches, offsets, holders(area, offsets), strict=True):
        hit = describe(name, area, offset, pattern, holder)
        if profile.harmless and not hit.intended:
            code = area.padded[REACH + offset : (2 + _LOOKAHEAD) * REACH + offset]
            hit = msgspec.structs.replace(hit, harmless=_why_harmless(code))
        yield offset, pattern, hit


def scan(name: str, file: elf.Elf, profile: Profile) -> list[Hit]:
    """Return the hits in the bytes as the file has them."""
    return [hit for area in areas.find(file) for *_, hit in scan_area(name, area, profile)]


def scan_file(
    path: Path, profile: Profile, search: Callable[[str, elf.Elf, Profile], list[Hit]] = scan
) -> list[Hit]:
    data = container.read(path)
    with container.named(path):
        return search(str(path), elf.Elf(data), profile)


def kernel_files(folder: Path) -> list[Path]:
    """Return a folder's own vmlinux, and the modules anywhere below it."""
    modules = (p for p in folder.rglob("*.ko*") if p.name.endswith(container.MODULE_SUFFIXES))
    found = [path for path in (folder / "vmlinux", *sorted(modules)) if path.is_file()]
    if not found:
        raise BulkheadError(f"{folder}: holds no vmlinux and no module. Give the ELF files' names.")
    return found
