"""Which registers and status flags the code from an address on may read before it writes them."""

import re
from typing import NamedTuple

from iced_x86 import (
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    Register,
    RegisterExt,
    RflagsBits,
)

from . import decoding
from .flow import Flow
from .profiles import REACH
from .program import Program
from .tables import Tables

REGISTERS = [each for each in decoding.names(Register) if RegisterExt.is_gpr64(each)]
FLAGS = {name: getattr(RflagsBits, name) for name in ("OF", "SF", "ZF", "AF", "CF", "PF")}
_ALL_FLAGS = sum(FLAGS.values())
#: A set of registers and flags is a bit mask, with the flags as iced-x86 numbers them.
BITS = {register: 1 << (8 + index) for index, register in enumerate(REGISTERS)}
EVERYTHING = _ALL_FLAGS | sum(BITS.values())
#: Interrupts and unwinders use these at any time.
STACK = BITS[Register.RSP] | BITS[Register.RBP]
_MOST_STEPS = 300
#: With a count or a source of zero, these leave their flags or their destination as they were.
_MAY_KEEP = re.compile("S[AH][LR]D?|R[OC][LR]|BS[FR]|[TL]ZCNT")
_information = InstructionInfoFactory()


class Effect(NamedTuple):
    reads: int
    #: What it always replaces whole.
    kills: int
    writes: int


def effect(instruction: Instruction) -> Effect:
    reads, writes = instruction.rflags_read & _ALL_FLAGS, instruction.rflags_modified & _ALL_FLAGS
    kills = writes & ~instruction.rflags_undefined
    for used in _information.info(instruction).used_registers():
        bit = BITS.get(RegisterExt.full_register(used.register), 0)
        if used.access not in (OpAccess.WRITE, OpAccess.COND_WRITE):
            reads |= bit
        if used.access not in (OpAccess.READ, OpAccess.COND_READ):
            writes |= bit
        if used.access == OpAccess.WRITE and RegisterExt.size(used.register) >= 4:
            kills |= bit
    name = decoding.names(Mnemonic)[instruction.mnemonic]
    may_keep = _MAY_KEEP.fullmatch(name) or instruction.is_string_instruction
    return Effect(reads, 0 if may_keep else kills, writes)


class Liveness:
    """Follows branches. No calling convention is assumed, but that no flag is an argument."""

    def __init__(self, program: Program, flow: Flow, tables: Tables) -> None:
        self._program, self._flow, self._tables = program, flow, tables
        self._known: dict[int, int] = {}

    def forget(self) -> None:
        """Call this when the code has changed."""
        self._known.clear()

    def _instruction(self, address: int) -> Instruction | None:
        """Return None where something else than the file's instruction may happen."""
        if not self._program.block_at(address) or address in self._flow.pins:
            return None
        if any(site.rule != "free" for site in self._tables.at(address)):
            return None
        code = self._program.resolve(self._program.read(address, address + REACH))
        instruction = next(decoding.sweep(code, address))
        return None if instruction.is_privileged else instruction

    def at(self, address: int) -> int:
        if address not in self._known:
            self._known[address] = self._search(address)
        return self._known[address]

    def _search(self, start: int) -> int:
        live, work, steps = STACK, [(start, EVERYTHING)], 0
        seen: dict[int, int] = {}
        while work:
            address, open_ = work.pop()
            if not (open_ := open_ & ~live & ~seen.get(address, 0)):
                continue
            seen[address] = seen.get(address, 0) | open_
            steps += 1
            instruction = self._instruction(address) if steps <= _MOST_STEPS else None
            if instruction is None:
                live |= open_
                continue
            kind, (reads, kills, _) = instruction.flow_control, effect(instruction)
            live |= open_ & reads
            if instruction.is_call_near or instruction.is_call_near_indirect:
                live |= open_ & ~_ALL_FLAGS
            elif kind == FlowControl.NEXT:
                work.append((instruction.next_ip, open_ & ~kills))
            elif kind == FlowControl.CONDITIONAL_BRANCH:
                work += [(instruction.near_branch_target, open_), (instruction.next_ip, open_)]
            elif instruction.is_jmp_short_or_near:
                work.append((instruction.near_branch_target, open_))
            else:
                live |= open_
        return live
