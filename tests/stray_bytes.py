"""Finds privileged instructions without the rewriter: a plain search of bytes, and objdump."""

import re
import subprocess
from pathlib import Path

from elftools.elf.elffile import ELFFile

_NAMES = r"wrmsr\w*|[ls][gi]dt|lldt|ltr|swapgs|wrgsbase|mov +%\w+,%cr"
_LINE = (
    rf"^Disassembly of section (\S+):|^ *([0-9a-f]+):\t([0-9a-f ]+)\t(?:\w+\.?\w* )*?(?:{_NAMES})"
)
_PREFIXES = rb"[\x26\x2e\x36\x3e\x40-\x4f\x64-\x67\xf0\xf2\xf3]"
_OF_PKU = {
    "wrpkru": rb"\x0f\x01\xef",
    "xrstor": rb"\x0f\xae[\x28-\x2f\x68-\x6f\xa8-\xaf]",
    "xrstors": rb"\x0f\xc7[\x18-\x1f\x58-\x5f\x98-\x9f]",
}


def _name(data: bytes, at: int) -> str | None:
    second, third = data[at + 1 : at + 3].ljust(2, b"\xcc")
    mod, reg = third >> 6, third >> 3 & 7
    if second == 0x01 and mod != 3 and reg < 4:
        return ("sgdt", "sidt", "lgdt", "lidt")[reg]
    if second == 0x01:
        return {0xC6: "wrmsrns", 0xF8: "swapgs"}.get(third)
    if second == 0x00:
        return {2: "lldt", 3: "ltr"}.get(reg)
    if second == 0xAE and (mod, reg) == (3, 3):
        has_prefix = re.search(rb"\xf3%s*\Z" % _PREFIXES, data[max(at - 15, 0) : at])
        return "wrgsbase" if has_prefix else None
    return {0x30: "wrmsr", 0x22: "mov-cr"}.get(second)


def search(data: bytes, with_pku: bool = False) -> dict[int, str]:
    """Return the instruction of `pks`, or of `pku-kernel`, at each offset that has one."""
    names = {match.start(): _name(data, match.start()) for match in re.finditer(b"\x0f", data)}
    for name, pattern in _OF_PKU.items() if with_pku else ():
        names |= {match.start(): name for match in re.finditer(pattern, data)}
    return {offset: name for offset, name in names.items() if name}


def code_sections(path: Path) -> dict[str, tuple[int, bytes]]:
    """Return each executable section's address and bytes."""
    with path.open("rb") as stream:
        sections = ELFFile(stream).iter_sections("SHT_PROGBITS")
        return {s.name: (s["sh_addr"], s.data()) for s in sections if s["sh_flags"] & 4}


def searched(path: Path) -> set[tuple[str, int, str]]:
    """Return the section, offset and name of each one that lies within a section."""
    return {
        (section, offset, name)
        for section, (_, data) in code_sections(path).items()
        for offset, name in search(data).items()
    }


def disassembly(path: Path) -> list[str]:
    return ["objdump", "-d", "--insn-width=15", str(path)]


def listed(path: Path, listing: str | None = None) -> set[tuple[str, int]]:
    """Return the section and the opcode's offset of each one that `objdump -d` shows."""
    listing = listing or subprocess.check_output(disassembly(path), text=True)
    sections, section, found = code_sections(path), "", set()
    for heading, address, code in re.findall(_LINE, listing, re.MULTILINE):
        if heading:
            section = heading
        else:
            found.add((section, int(address, 16) + code.split().index("0f") - sections[section][0]))
    return found
