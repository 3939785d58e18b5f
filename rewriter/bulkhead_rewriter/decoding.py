"""Instructions and their fields, from iced-x86, with Ghidra's SLEIGH as a second opinion."""

from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import pypcode
from iced_x86 import Decoder, Instruction, MemorySizeExt, Mnemonic

from .profiles import PREFIXES, REACH, Pattern

#: The bytes before the opcode, by the first byte of a VEX or EVEX prefix.
_VECTOR_PREFIX = {0xC5: 2, 0xC4: 3, 0x62: 4}


@cache
def names(enumeration: ModuleType) -> dict[Any, str]:
    """Return the names of one of iced-x86's enumerations, by value."""
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


@cache
def sleigh() -> pypcode.Context:
    return pypcode.Context("x86:LE:64:default")


def sweep(code: bytes, address: int = 0) -> Iterator[Instruction]:
    """Decode one instruction after another. What is invalid takes one byte."""
    decoder = Decoder(64, code, ip=address)
    for instruction in decoder:
        if instruction.is_invalid:
            decoder.ip = instruction.ip + 1
            decoder.position = decoder.ip - address
            instruction.len = 1
        yield instruction


def sleigh_length(code: bytes) -> int | None:
    """Return the first instruction's length by the second decoder, if it knows the instruction."""
    try:
        return int(sleigh().disassemble(code, max_instructions=1).instructions[0].length)
    except (pypcode.BadDataError, pypcode.UnimplError, IndexError):
        return None


def fields(code: bytes) -> list[str]:
    """Name the field of each byte of the valid instruction that `code` starts with."""
    decoder = Decoder(64, code[:REACH])
    instruction = decoder.decode()
    at = decoder.get_constant_offsets(instruction)
    prefixes = next(index for index, byte in enumerate(code) if byte not in PREFIXES)
    first, second = code[prefixes], code[prefixes + 1 : prefixes + 2]
    escape = 0 if first != 0x0F else 2 if second in (b"\x38", b"\x3a") else 1
    opcode = _VECTOR_PREFIX.get(first, escape) + 1
    result = (["prefix"] * prefixes + ["opcode"] * opcode + ["modrm"] + ["sib"] * REACH)[
        : instruction.len
    ]
    immediate = "branch" if instruction.near_branch_target else "immediate"
    for name, start, size in (
        ("displacement", at.displacement_offset, at.displacement_size),
        (immediate, at.immediate_offset, at.immediate_size),
        (immediate, at.immediate_offset2, at.immediate_size2),
    ):
        result[start : start + size] = [name] * size
    return result


def is_intended(instruction: Instruction, code: bytes, offset: int, pattern: Pattern) -> bool:
    """Return whether a match at `offset` in the instruction's `code` is the instruction itself."""
    mnemonic = names(Mnemonic)[instruction.mnemonic].lower()
    return PREFIXES.issuperset(code[:offset]) and mnemonic in (pattern.mnemonics or [pattern.name])


def memory_size(instruction: Instruction) -> int:
    """Return how many bytes the memory operand has."""
    return MemorySizeExt.size(instruction.memory_size)
