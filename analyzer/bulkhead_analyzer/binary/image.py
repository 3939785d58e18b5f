"""The kernel's image, `vmlinuz` or `vmlinux`: its exports, its release and its types."""

import re
import struct
from collections.abc import Iterator

from .. import knowledge
from ..facts import NONE, ObjectFacts, ObjectSymbol
from . import btf, compression, elf
from .elf import Elf
from .errors import Unreadable

#: From the x86 boot protocol: `setup_sects`, the magic, `payload_offset` and `payload_length`.
_SETUP = struct.Struct("<497xB16x4s66xII")
_BOOT_MAGIC = b"HdrS"
_SECTOR = 512
#: The distances to an export, to its name and to its namespace.
_EXPORT = struct.Struct("<iii")
_BANNER = re.compile(rb"Linux version (\d[!-~]*) \(")

HEADER_BYTES = _SETUP.size


def is_image(start: bytes) -> bool:
    """Say whether a file's first `HEADER_BYTES` are those of a boot image or a linked program."""
    if start.startswith(elf.MAGIC):
        return start[16:18] == elf.ET_EXEC.to_bytes(2, "little")
    return len(start) >= _SETUP.size and _SETUP.unpack_from(start)[1] == _BOOT_MAGIC


def _unwrap(data: bytes) -> bytes:
    if data.startswith(elf.MAGIC) or not is_image(data):
        return data
    sectors, _, offset, length = _SETUP.unpack_from(data)
    start = ((sectors or 4) + 1) * _SECTOR + offset
    content = compression.unpack(data[start : start + length])
    if not content.startswith(elf.MAGIC):
        raise Unreadable("it is packed with none of gzip, xz and zstd")
    return content


def _exports(file: Elf) -> Iterator[ObjectSymbol]:
    strings = file.find("__ksymtab_strings")
    if strings is None:
        raise Unreadable("it exports no symbols")
    text = file.content(strings)
    code = [range(s.address, s.address + s.size) for s in file.sections if s.is_code]
    for section in file.sections:
        if section.name not in knowledge.EXPORT_SECTIONS or section is strings:
            continue
        table = file.content(section)
        for row in range(0, len(table) - _EXPORT.size + 1, _EXPORT.size):
            value, name, _ = _EXPORT.unpack_from(table, row)
            address, offset = section.address + row + value, section.address + row + 4 + name
            if offset < strings.address or len(table) % _EXPORT.size:
                raise Unreadable("its table of exports is not that of Linux 5.4 or later")
            is_function = any(address in span for span in code)
            named = elf.string_at(text, offset - strings.address)
            yield ObjectSymbol(named, is_function, "global", True, False, NONE)


def read(data: bytes) -> ObjectFacts:
    """Return the facts of a kernel image."""
    file = Elf(_unwrap(data))
    symbols = list(_exports(file))
    banner = _BANNER.search(file.content(file.find(".rodata")))
    types = file.content(file.find(".BTF"))
    try:
        pointed_to = btf.Types(types).pointed_to() if types else set()
    except btf.NeedsKernel as error:
        raise Unreadable("its BTF is not whole") from error
    return ObjectFacts(
        name="",
        release=banner[1].decode() if banner else "",
        depends=[],
        symbols=symbols,
        why_untyped="" if types else "it has no BTF",
        pointed_to=tuple(sorted(pointed_to)),
        btf=types,
    )
