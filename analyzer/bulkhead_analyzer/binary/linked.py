"""Links a module into one flat image, for tools that recover code.

Their own loaders drop some of the kernel's relocations, and know nothing of its thunks. Here a
return thunk returns, a retpoline jumps to its register, and any other import returns at once.
"""

from bisect import bisect_right

from msgspec import Struct

from .. import knowledge
from . import elf
from .references import References, offset_of, place, section_of

_BASE = 0x1000_0000
#: Variables that are imported, or have no bytes in the file, lie here, beyond the image.
_ABSENT = 0x7000_0000
_PAGE, _STUB = 4096, 16
_RETURN, _TRAP = b"\xc3", b"\xcc"
_REGISTERS = (
    "rax",
    "rcx",
    "rdx",
    "rbx",
    "rsp",
    "rbp",
    "rsi",
    "rdi",
    *(f"r{n}" for n in range(8, 16)),
)
_WIDTHS = {elf.R_64: 8, elf.R_PC64: 8, elf.R_PC32: 4, elf.R_PLT32: 4, elf.R_32: 4, elf.R_32S: 4}
_RELATIVE = (elf.R_PC64, elf.R_PC32, elf.R_PLT32)


class Image(Struct):
    """The module's code, then its imports' stubs, then its data."""

    base: int
    content: bytes
    code_end: int
    stubs_end: int
    #: The functions that are known without reading code.
    starts: list[int]
    #: The name at each stub.
    imports: dict[int, str]


def _stub(name: str) -> bytes:
    register = name.rpartition("_")[2]
    if name not in knowledge.INDIRECT_THUNKS or register not in _REGISTERS:
        return _RETURN
    high, low = divmod(_REGISTERS.index(register), 8)
    return b"\x41" * high + bytes([0xFF, 0xE0 + low])


class Linked:
    """An image, and the way between its addresses and the module's places."""

    def __init__(self, found: References, starts: set[int]) -> None:
        self._addresses: dict[int, int] = {}
        self._content = bytearray()
        loaded = [
            s
            for s in found.file.sections[1:]
            if s.flags & elf.SHF_ALLOC and s.type != elf.SHT_NOBITS
        ]
        for section in (section for section in loaded if section.is_code):
            self._append(place(section.number, 0), found.file.content(section))
        code_end, imports = self._end(_STUB), {}
        for name, index in found.imports().items():
            if index in found.called:
                imports[self._append(index, _stub(name))] = name
        stubs_end = self._end(_PAGE)
        for section in (section for section in loaded if not section.is_code):
            self._append(place(section.number, 0), found.file.content(section))
        self._end(_PAGE)
        self._starts = sorted((address, where) for where, address in self._addresses.items())
        self._relocate(found)
        known = sorted(map(self.address, starts))
        self.image = Image(_BASE, bytes(self._content), code_end, stubs_end, known, imports)

    def _end(self, alignment: int) -> int:
        self._content += _TRAP * (alignment - len(self._content) % alignment)
        return _BASE + len(self._content)

    def _append(self, where: int, content: bytes) -> int:
        self._addresses[where] = self._end(_STUB)
        self._content += content
        return self._addresses[where]

    def _relocate(self, found: References) -> None:
        for section, rows in found.file.relocations():
            for offset, kind, symbol, addend in rows.tolist():
                width = _WIDTHS.get(kind, 0)
                if (
                    not width
                    or symbol >= len(found.places)
                    or not 0 <= offset <= section.size - width
                ):
                    continue
                field = self.address(place(section.number, offset))
                value = self.address(found.places[symbol]) + addend - field * (kind in _RELATIVE)
                start = field - _BASE
                self._content[start : start + width] = (value % 256**width).to_bytes(
                    width, "little"
                )

    def address(self, where: int) -> int:
        """Return the address of a place."""
        if not section_of(where):
            return self._addresses.get(where, _ABSENT)
        return self._addresses.get(where - offset_of(where), _ABSENT) + offset_of(where)

    def place(self, address: int) -> int:
        """Return the place of an address in the image."""
        start, where = self._starts[bisect_right(self._starts, address, key=lambda s: s[0]) - 1]
        return where + address - start
