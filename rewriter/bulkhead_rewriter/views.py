"""The hits in every form that code takes: wherever KASLR puts it, however Linux patches it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import decoding
from .profiles import REACH, Pattern, Profile
from .program import ABSOLUTE, SLIDE_STEP, WIDTHS, Block, Patch, Program
from .tables import Site, Tables

#: The NOP of each length, as Linux writes it.
NOPS = [
    bytes.fromhex(code)
    for code in (
        *("", "90", "6690", "0f1f00", "0f1f4000", "0f1f440000", "660f1f440000"),
        *("0f1f8000000000", "0f1f840000000000"),
    )
]
_CALL, _JUMP, _SHORT_JUMP = 0xE8, 0xE9, 0xEB


class Match(NamedTuple):
    address: int
    pattern: Pattern


def nops(size: int) -> bytes:
    whole, rest = divmod(size, len(NOPS) - 1)
    return NOPS[-1] * whole + NOPS[rest]


def jump(site: Site) -> bytes:
    """Return a jump label as it is when it is on."""
    assert site.target
    distance = (site.target - site.address - site.length).to_bytes(8, "little", signed=True)
    return bytes([_SHORT_JUMP if site.length == 2 else _JUMP]) + distance[: site.length - 1]


def _with_long_nops(code: bytes) -> bytes:
    result, run = b"", 0
    for instruction in decoding.sweep(code):
        if code[instruction.ip] == NOPS[1][0]:
            run += 1
        else:
            result, run = result + nops(run) + code[instruction.ip : instruction.next_ip], 0
    return result + nops(run)


class Views:
    def __init__(self, program: Program, tables: Tables, profile: Profile) -> None:
        self._program, self._tables, self._profile = program, tables, profile
        self._slides = np.array(program.slides if profile.kaslr else [0], np.int64)
        self._firsts = {pattern.values()[0][0] for pattern in profile.patterns}
        self._longest = max(pattern.size for pattern in profile.patterns)

    def _alternative(self, site: Site) -> Iterator[Patch]:
        program = self._program
        original = program.read(site.address, site.address + site.length)
        yield original._replace(code=_with_long_nops(original.code))
        if not site.target or not site.replacement_length:
            yield Patch(site.address, nops(site.length), {})
            return
        if site.is_placeholder:
            # Its target is chosen while booting.
            yield Patch(site.address, bytes([_CALL, 0, 0, 0, 0]).ljust(site.length, NOPS[1]), {})
            return
        source = program.read(site.target, site.target + site.replacement_length)
        code, distance = source.code, site.address - site.target
        if len(code) == 5 and code[0] in (_CALL, _JUMP) and program.file.is_linked:
            offset = int.from_bytes(code[1:], "little", signed=True) - distance
            if code[0] == _JUMP and -128 <= offset + 3 < 128:
                code = bytes([_SHORT_JUMP, (offset + 3) & 0xFF]) + nops(3)
            else:
                code = code[:1] + (offset % (1 << 32)).to_bytes(4, "little")
        relocations = {at + distance: each for at, each in source.relocations.items()}
        yield Patch(site.address, _with_long_nops(code.ljust(site.length, NOPS[1])), relocations)

    def _forms(self, site: Site) -> Iterator[Patch]:
        """Yield each thing that Linux may write at a site."""
        program = self._program
        if site.table.kind == "alternative":
            yield from self._alternative(site)
        elif site.table.kind == "jump" and site.target:
            yield Patch(site.address, nops(site.length), {})
            # Between a module's sections the distance is known only once it is loaded.
            if program.file.is_linked or program.block_at(site.target) is program.block(
                site.address
            ):
                yield Patch(site.address, jump(site), {})
        for code in site.table.becomes:
            yield Patch(site.address, bytes.fromhex(code), {})

    def _may_match(self, code: bytes, at: int, sign: int) -> bool:
        """KASLR changes the top three bits of a field's third byte, and its fourth."""
        if not self._firsts.isdisjoint(code[max(at + 3 - self._longest, 0) : at + 2]):
            return True
        value = int.from_bytes(code[at : at + 4], "little")
        low, high = sorted((value >> 24, (value + sign * int(self._slides[-1])) >> 24))
        fixed = (SLIDE_STEP >> 16) - 1
        return any(
            (first ^ value >> 16) & fixed == 0 or (first - low) % 256 <= high - low
            for first in self._firsts
        )

    def _slid(self, view: Patch) -> Iterator[tuple[int, Pattern]]:
        signs = {
            address - view.address: sign
            for address, relocation in view.relocations.items()
            if (sign := self._program.slide_sign(relocation)) and address + 4 <= view.end
        }
        for at, sign in signs.items():
            if not self._may_match(view.code, at, sign):
                continue
            low, high = max(at - REACH, 0), min(at + 4 + REACH, len(view.code))
            rows = np.tile(np.frombuffer(view.code[low:high], np.uint8), (len(self._slides), 1))
            for field in (field for field in range(low, high - 3) if field in signs):
                value = int.from_bytes(view.code[field : field + 4], "little")
                values = (value + signs[field] * self._slides).astype("<u4")
                rows[:, field - low : field - low + 4] = values.view(np.uint8).reshape(-1, 4)
            for offset, pattern in self._profile.find(rows.tobytes()):
                if (place := low + offset % (high - low)) + pattern.size <= high:
                    yield place, pattern

    def _before_addresses(self, view: Patch) -> Iterator[tuple[int, Pattern]]:
        """Loading a module elsewhere may not change an address's first byte, so allow for any."""
        for address, relocation in view.relocations.items():
            at = address - view.address
            before = view.code[max(at + 1 - self._longest, 0) : at]
            if relocation.type in ABSOLUTE and not self._firsts.isdisjoint(before):
                for first in range(256):
                    found = self._profile.find(before + bytes([first, 0]), stop=len(before))
                    yield from ((at - len(before) + offset, each) for offset, each in found)

    def _with_imports(self, view: Patch) -> Patch:
        code = bytearray(view.code)
        for address, relocation in view.relocations.items():
            at, width = address - view.address, WIDTHS.get(relocation.type, 0)
            if (value := self._program.imported(relocation)) and at + width <= len(code):
                code[at : at + width] = value.to_bytes(8, "little")[:width]
        return view._replace(code=bytes(code))

    def search(self, view: Patch) -> set[Match]:
        """Return the hits in some bytes, wherever KASLR puts them."""
        found = self._profile.find(view.code)
        if self._program.file.is_module:
            found += self._before_addresses(view)
            view = self._with_imports(view)
            found += self._profile.find(view.code) if self._program.kernel else ()
        if len(self._slides) > 1:
            found += self._slid(view)
        return {Match(view.address + offset, pattern) for offset, pattern in found}

    def _patched(self, site: Site, block: Block) -> Iterator[Match]:
        for form in self._forms(site):
            before = self._program.read(form.address - REACH, form.address, block)
            after = self._program.read(form.end, form.end + REACH, block)
            relocations = {**before.relocations, **form.relocations, **after.relocations}
            view = Patch(before.address, before.code + form.code + after.code, relocations)
            yield from self.search(view)

    def near(self, start: int, end: int) -> set[Match]:
        """Return the hits that the bytes of a range can have a part in, and some beside them."""
        block = self._program.block(start)
        found = self.search(self._program.read(start - REACH, end + REACH, block))
        for site in self._tables.overlapping(start - self._longest, end + self._longest):
            found.update(self._patched(site, block))
        for site in self._tables.replaced_from(start, end):
            found.update(self._patched(site, self._program.block(site.address)))
        return found

    def everywhere(self) -> set[Match]:
        found: set[Match] = set()
        for block in self._program.blocks:
            view = self._program.read(block.start - REACH, block.end + REACH, block)
            found.update(m for m in self.search(view) if block.start <= m.address < block.end)
        for site in self._tables:
            found.update(self._patched(site, self._program.block(site.address)))
        return found
