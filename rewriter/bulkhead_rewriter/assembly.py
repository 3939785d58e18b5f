"""Instructions that remember their relocations and where they came from, and their encoding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from iced_x86 import Code, Decoder, Encoder, Instruction

from .profiles import REACH
from .program import RELATIVE, WIDTHS, Patch, Program, Relocation

JUMP_SIZE = 5


@dataclass(frozen=True)
class Op:
    #: Its operands have the values that they have once relocated.
    instruction: Instruction
    #: The address of the instruction that it does the work of, or that it comes before.
    origin: int
    #: By field, `displacement` or `immediate`. The addend is computed anew from the operand.
    relocations: Mapping[str, Relocation] = field(default_factory=dict)
    #: Whether it is that instruction itself, changed or not, and so the one that tables name.
    is_main: bool = False
    #: How many bytes of saved registers are on the stack when it starts.
    depth: int = 0

    def changed(self, **attributes: Any) -> "Op":
        """Return it with other values for some of iced-x86's attributes."""
        instruction = self.instruction.copy()
        for name, value in attributes.items():
            setattr(instruction, name, value)
        return replace(self, instruction=instruction)


class Assembled(NamedTuple):
    patch: Patch
    #: Each instruction, with the addresses of its bytes.
    places: list[tuple[Op, range]]


def _fields(offsets: Any) -> dict[str, tuple[int, int]]:
    return {
        "displacement": (offsets.displacement_offset, offsets.displacement_size),
        "immediate": (offsets.immediate_offset, offsets.immediate_size),
    }


def decode(program: Program, address: int) -> Op | None:
    """Return None for what is invalid, or has a relocation that is not one whole operand."""
    patch = program.read(address, address + REACH)
    decoder = Decoder(64, program.resolve(patch), ip=address)
    instruction = decoder.decode()
    if instruction.is_invalid:
        return None
    names = {
        place: name for name, place in _fields(decoder.get_constant_offsets(instruction)).items()
    }
    relocations = {}
    for at, relocation in patch.relocations.items():
        if at < instruction.next_ip:
            if (place := (at - address, WIDTHS.get(relocation.type, -1))) not in names:
                return None
            relocations[names[place]] = relocation
    return Op(instruction, address, relocations, is_main=True)


def jump_to(target: int, origin: int) -> Op:
    return Op(Instruction.create_branch(Code.JMP_REL32_64, target), origin)


def far_reaching(op: Op) -> Op:
    """Return a short branch as a near one, and anything else as it is."""
    op = op.changed()
    op.instruction.as_near_branch()
    return op


def assemble(program: Program, ops: Sequence[Op], address: int) -> Assembled | None:
    """Encode instructions one after another. Return None if one of them has no encoding there."""
    code, relocations, places, encoder = bytearray(), {}, [], Encoder(64)
    for op in ops:
        start = len(code)
        try:
            encoder.encode(op.instruction, address + start)
        except ValueError:
            return None
        fields = _fields(encoder.get_constant_offsets())
        code += encoder.take_buffer()
        places.append((op, range(address + start, address + len(code))))
        for name, relocation in op.relocations.items():
            at, width = start + fields[name][0], fields[name][1]
            if width != WIDTHS[relocation.type]:
                return None
            value = int.from_bytes(code[at : at + width], "little")
            value += (address + at) * (relocation.type in RELATIVE)
            half = 1 << 8 * width - 1
            addend = (value - int(program.symbol_addresses[relocation.symbol]) + half) % (2 * half)
            relocations[address + at] = relocation._replace(addend=addend - half)
            if not program.file.is_linked:
                code[at : at + width] = bytes(width)
    return Assembled(Patch(address, bytes(code), relocations), places)
