"""The profile `pac`: arm64's instructions that sign and check pointers, and traps in their place.

The module's interface.h has the traps' encoding.
"""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from . import areas, arm_code, elf
from .areas import Area
from .elf import Elf
from .rewrite import Finding, Outcome
from .scan import Hit

PROFILE = "pac"

_MARK, _SIGN, _CHECK, _RETURN, _STRIP = 0xA000, 0, 2, 4, 6
_LR, _SP = 30, 31
#: Hints, forms with registers, branches, loads and `pacga`, each as a mask and a value.
_KINDS = (
    (0xFFFFFC1F, 0xD503201F),
    (0xFFFF8000, 0xDAC10000),
    (0xFE9FF800, 0xD61F0800),
    (0xFF200400, 0xF8200400),
    (0xFFE0FC00, 0x9AC03000),
)


def _trap(operation: int, pointer: int, modifier: int) -> int:
    """The pointer's own register as the modifier stands for zero."""
    return _MARK | operation << 10 | pointer << 5 | modifier


def _fixed() -> Iterator[tuple[int, tuple[str, int]]]:
    yield 0xD50320FF, ("xpaclri", _trap(_STRIP, _LR, _LR))
    for index, key in enumerate("ab"):
        yield 0xD65F0BFF | index << 10, (f"reta{key}", _trap(_RETURN + index, _LR, _SP))
        for verb, operation in (("pac", _SIGN + index), ("aut", _CHECK + index)):
            for suffix, hint, registers in (
                ("1716", 8, (17, 16)),
                ("z", 24, (_LR, _LR)),
                ("sp", 25, (_LR, _SP)),
            ):
                yield (
                    0xD503201F | (hint + 2 * operation) << 5,
                    (f"{verb}i{key}{suffix}", _trap(operation, *registers)),
                )


_FIXED = dict(_fixed())


def decode(word: int) -> tuple[str, int | None] | None:
    """Return an instruction's name, and its trap if it can have one."""
    if word in _FIXED:
        return _FIXED[word]
    kind = next((n for n, (mask, value) in enumerate(_KINDS) if word & mask == value), 0)
    form, source, target, key = word >> 10 & 31, word >> 5 & 31, word & 31, "ab"[word >> 10 & 1]
    if kind == 1 and form < 18 and (form < 8 or source == 31):
        if form >= 16:
            return "xpac" + "id"[form & 1], _trap(
                _STRIP, target, target
            ) if form == 16 and target != 31 else None
        is_data, is_zero = form & 2, form & 8
        name = (
            f"{'aut' if form & 4 else 'pac'}{'d' if is_data else 'i'}{'z' if is_zero else ''}{key}"
        )
        fits = not is_data and target != 31 and (is_zero or source != target)
        return name, _trap(
            form >> 1 & 2 | form & 1, target, target if is_zero else source
        ) if fits else None
    if kind == 2 and not word >> 22 & 1 and (word >> 24 & 1 or target == 31):
        return f"b{'l' * (word >> 21 & 1)}ra{key}{'z' * (not word >> 24 & 1)}", None
    return {3: (f"ldra{'ab'[word >> 23 & 1]}", None), 4: ("pacga", None)}.get(kind)


def _candidates(words: NDArray[np.uint32]) -> list[int]:
    is_near = np.zeros(len(words), bool)
    for mask, value in _KINDS:
        is_near |= words & mask == value
    return [int(index) for index in np.flatnonzero(is_near) if decode(int(words[index]))]


def _search(name: str, file: Elf) -> Iterator[tuple[Hit, int, int | None]]:
    """Yield each hit, its place in the file, and its trap."""
    for section in (section for section in file.sections if section.is_code):
        words = file.table(section, np.dtype("<u4"))
        area = Area(file, section, b"", b"")
        code = arm_code.Code(area, words)
        for index in _candidates(words):
            mnemonic, trap = decode(int(words[index])) or ("", None)
            offset, is_code = 4 * index, code.has(index)
            address = section.address + offset if file.is_linked else None
            place = (name, section.name, offset, address, code.function(offset), mnemonic)
            field, within = ("opcode", mnemonic) if is_code else ("data", None)
            yield Hit(*place, is_code, field, within), section.offset + offset, trap


def _open(data: bytes) -> Elf:
    file = Elf(data, elf.EM_AARCH64)
    elf.require_sections(file)
    return file


def scan(name: str, data: bytes) -> list[Hit]:
    """A word of data that looks like such an instruction is an unintended hit."""
    return [hit for hit, *_ in _search(name, _open(data))]


def undescribed(data: bytes) -> int:
    """Return how many of a program's instructions are in functions with no unwinding data."""
    file = _open(data)
    frames = [(0, 0), *sorted(areas.frames(file))]
    addresses = (hit.address or 0 for hit, *_ in _search("", file) if hit.intended)
    return sum(at >= sum(frames[bisect_right(frames, (at + 1,)) - 1]) for at in addresses)


def rewrite(name: str, data: bytes) -> Outcome:
    """Return the file with a trap for each instruction. Nothing moves."""
    edited, findings = bytearray(data), []
    for hit, place, trap in _search(name, _open(data)):
        if hit.intended and trap:
            edited[place : place + 4] = trap.to_bytes(4, "little")
            findings.append(Finding(hit, "trap"))
        elif hit.intended:
            findings.append(Finding(hit, reason="it needs a CPU with pointer authentication"))
    return Outcome(bytes(edited), findings, noun="instruction")
