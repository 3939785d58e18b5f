"""The unintended hits of a program: those in the file, and those that appear only at run time."""

from collections.abc import Iterator

from msgspec.structs import replace

from . import scan
from .elf import Elf
from .profiles import Profile
from .program import Program
from .scan import Hit
from .tables import Tables
from .views import Match, Views


def _sources(tables: Tables, address: int) -> Iterator[int]:
    """Yield where the file has the bytes that an address may hold."""
    yield address
    for site in tables.overlapping(address, address + 1):
        if site.target and site.replacement_length:
            yield site.target + address - site.address


def find(name: str, program: Program, tables: Tables, profile: Profile) -> dict[Match, Hit]:
    """Return them in order of address."""
    found, intended = {}, set()
    for block in program.blocks:
        for offset, pattern, hit in scan.scan_area(name, block.area, profile) if block.area else ():
            if hit.intended:
                intended.add(block.start + offset)
            else:
                found[Match(block.start + offset, pattern)] = hit
    if program.file.is_kernel or program.file.is_module:
        for match in Views(program, tables, profile).everywhere() - found.keys():
            home = program.block_at(match.address)
            if home and home.area and intended.isdisjoint(_sources(tables, match.address)):
                offset = match.address - home.start
                (holder,) = scan.holders(home.area, [offset])
                hit = scan.describe(name, home.area, offset, match.pattern, holder)
                found[match] = replace(hit, intended=False, latent=True)
    return dict(sorted(found.items(), key=lambda item: (item[0].address, item[0].pattern.bytes)))


def with_latent(name: str, file: Elf, profile: Profile) -> list[Hit]:
    """Return what `scan` does, and then the hits that appear only at run time."""
    program = Program(file)
    latent = (hit for hit in find(name, program, Tables(program), profile).values() if hit.latent)
    return [*scan.scan(name, file, profile), *latent]
