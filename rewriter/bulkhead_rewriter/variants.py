"""Other ways to do what an instruction does. These are guesses: the prover has the last word."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from iced_x86 import Code, Instruction, MemoryOperand, Mnemonic, OpKind, Register, RegisterExt

from . import decoding, liveness
from .assembly import Op

#: What to take out of a constant, so that each of its bytes changes in turn.
_PARTS = (0x10, 0x1100, 0x110000, 0x11000000, 0x11111111)
#: Those with the shortest encodings come first.
SCRATCH = [each for each in liveness.REGISTERS if not liveness.BITS[each] & liveness.STACK]
_WITH_REGISTER = ("ADD", "OR", "ADC", "SBB", "AND", "SUB", "XOR", "CMP", "TEST", "MOV")
_OPERANDS = ("op0_register", "op1_register", "op2_register", "memory_base", "memory_index")
_HIGH_BYTES = (Register.AH, Register.CH, Register.DH, Register.BH)


def _code(name: str) -> Any:
    return getattr(Code, name, None)


@cache
def _sized(register: Any, bits: int) -> Any:
    """Return the low bits of a 64-bit register."""
    return next(
        each
        for each in decoding.names(Register)
        if RegisterExt.full_register(each) == register
        and RegisterExt.size(each) * 8 == bits
        and each not in _HIGH_BYTES
    )


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _has_memory(instruction: Instruction) -> bool:
    return any(instruction.op_kind(index) == OpKind.MEMORY for index in range(instruction.op_count))


def _lea(target: Any, base: Any, offset: int, origin: int, bits: int = 64) -> Op:
    address = MemoryOperand(base, displ=offset, displ_size=int(offset != 0))
    code = _code(f"LEA_R{bits}_M")
    return Op(Instruction.create_reg_mem(code, _sized(target, bits), address), origin)


def encodings(op: Op) -> Iterator[Op]:
    """Yield the same operation with other bytes."""
    instruction, name = op.instruction, decoding.names(Code)[op.instruction.code]
    if _has_memory(instruction):
        base, index = instruction.memory_base, instruction.memory_index
        if base and RegisterExt.is_gpr64(index) and instruction.memory_index_scale == 1:
            yield op.changed(memory_base=index, memory_index=base)
        if instruction.memory_displ_size == 0:
            yield op.changed(memory_displ_size=1)
        if instruction.memory_displ_size == 1:
            yield op.changed(memory_displ_size=8)
    elif both := re.fullmatch(r"(\w+)_(RM?\d+|XMM(?:M\d+)?)_(RM?\d+|XMM(?:M\d+)?)", name):
        # Between two registers, either may be the one in the ModRM's r/m field.
        if other := _code(f"{both[1]}_{both[3]}_{both[2]}"):
            yield op.changed(code=other)
        if both[1] in ("TEST", "XCHG"):
            yield op.changed(
                op0_register=instruction.op1_register, op1_register=instruction.op0_register
            )
    if (parts := re.fullmatch(r"(ADD|SUB)(_\w+_IMM\d+)", name)) and not op.relocations:
        negated = op.changed(code=_code({"ADD": "SUB", "SUB": "ADD"}[parts[1]] + parts[2]))
        negated.instruction.set_immediate_u64(1, -instruction.immediate(1) % (1 << 64))
        yield negated


def renamed(op: Op, old: Any, new: Any) -> Op:
    """Return an instruction with one 64-bit register, and its parts, in the place of another."""
    named = ((name, getattr(op.instruction, name)) for name in _OPERANDS)
    return op.changed(
        **{
            name: _sized(new, 8 * RegisterExt.size(register))
            for name, register in named
            if RegisterExt.full_register(register) == old
        }
    )


def _constants(op: Op, register: Any, value: int, bits: int) -> Iterator[list[Op]]:
    """Yield ways to load the instruction's immediate that leave the flags alone."""
    bits, origin = max(bits, 32), op.origin
    sized = _sized(register, bits)
    relocations = {name: each for name, each in op.relocations.items() if name == "immediate"}

    def load(number: int) -> Op:
        number = _signed(number, bits)
        if bits == 32:
            code = Code.MOV_R32_IMM32
        elif number == _signed(number, 32) and op.instruction.code != Code.MOV_R64_IMM64:
            code = Code.MOV_RM64_IMM32
        else:
            return Op(
                Instruction.create_reg_i64(Code.MOV_R64_IMM64, sized, number), origin, relocations
            )
        return Op(Instruction.create_reg_i32(code, sized, number), origin, relocations)

    yield [load(value)]
    if not relocations:
        yield [load(~value), Op(Instruction.create_reg(_code(f"NOT_RM{bits}"), sized), origin)]
    for part in _PARTS:
        yield [load(value - part), _lea(register, register, part, origin, bits)]
    if not relocations:
        swapped = int.from_bytes((value % (1 << bits)).to_bytes(bits // 8, "little"), "big")
        yield [load(swapped), Op(Instruction.create_reg(_code(f"BSWAP_R{bits}"), sized), origin)]


def without_scratch(op: Op) -> Iterator[list[Op]]:
    """Yield splits that need no register but the instruction's own destination."""
    instruction = op.instruction
    if instruction.op0_kind != OpKind.REGISTER:
        return
    target, bits = instruction.op0_register, 8 * RegisterExt.size(instruction.op0_register)
    full = RegisterExt.full_register(target)
    if re.fullmatch(r"MOV_RM?(32|64)_IMM\d+", decoding.names(Code)[instruction.code]):
        if not liveness.BITS[full] & liveness.STACK:
            yield from _constants(op, full, instruction.immediate(1), bits)
    elif instruction.mnemonic == Mnemonic.SETGE:
        flip = Instruction.create_reg_i32(Code.XOR_RM8_IMM8, target, 1)
        yield [op.changed(code=Code.SETL_RM8), Op(flip, op.origin)]
    elif full in SCRATCH and liveness.effect(instruction).kills & liveness.BITS[full]:
        yield from _split_address(op, full)


def _split_immediate(op: Op, scratch: Any) -> Iterator[list[Op]]:
    """Build the immediate in a register. The operation itself stays one instruction."""
    instruction, name = op.instruction, decoding.names(Code)[op.instruction.code]
    if not re.search(r"_IMM\d+$", name):
        return
    operation, last = name.partition("_")[0], instruction.op_count - 1
    in_register = instruction.op0_kind == OpKind.REGISTER
    size = (
        RegisterExt.size(instruction.op0_register)
        if in_register
        else decoding.memory_size(instruction)
    )
    bits = 64 if operation == "PUSHQ" else 8 * size
    rest = replace(op, relocations={k: v for k, v in op.relocations.items() if k != "immediate"})
    if operation in _WITH_REGISTER:
        code = _code(f"{operation}_RM{bits}_R{bits}")
        uses = [
            rest.changed(code=code, op1_kind=OpKind.REGISTER, op1_register=_sized(scratch, bits))
        ]
    elif operation == "IMUL":
        sized = _sized(scratch, bits)
        copy = Instruction.create_reg_reg(
            _code(f"MOV_R{bits}_RM{bits}"), instruction.op0_register, sized
        )
        product = rest.changed(
            code=_code(f"IMUL_R{bits}_RM{bits}"), op0_register=sized, op2_kind=OpKind.REGISTER
        )
        uses = [product, Op(copy, op.origin)]
    elif operation == "PUSHQ":
        uses = [rest.changed(code=Code.PUSH_R64, op0_kind=OpKind.REGISTER, op0_register=scratch)]
    else:
        return
    for load in _constants(op, scratch, instruction.immediate(last), bits):
        yield load + uses


def _split_address(op: Op, scratch: Any) -> Iterator[list[Op]]:
    """Reach the memory operand from another base register."""
    instruction, base = op.instruction, op.instruction.memory_base
    if not _has_memory(instruction) or not (RegisterExt.is_gpr64(base) or base == Register.NONE):
        return
    for part in (0, *_PARTS):
        if base == Register.NONE:
            load = Instruction.create_reg_i32(Code.MOV_R32_IMM32, _sized(scratch, 32), part)
            first = Op(load, op.origin)
        else:
            first = _lea(scratch, base, part, op.origin)
        rest = (instruction.memory_displacement - part) % (1 << 64)
        size = 8 if "displacement" in op.relocations else 1
        yield [
            first,
            op.changed(memory_base=scratch, memory_displacement=rest, memory_displ_size=size),
        ]


def _split_condition(op: Op, scratch: Any) -> Iterator[list[Op]]:
    """The opcode of `setge` is that of `popf`. This takes the opposite, and leaves the flags."""
    if op.instruction.mnemonic == Mnemonic.SETGE:
        low, origin = _sized(scratch, 8), op.origin
        store = op.changed(code=Code.MOV_RM8_R8, op1_kind=OpKind.REGISTER, op1_register=low)
        yield [
            Op(Instruction.create_reg(Code.SETL_RM8, low), origin),
            Op(Instruction.create_reg(Code.NOT_RM8, low), origin),
            _lea(scratch, scratch, 2, origin, 32),
            store,
        ]


def biased(op: Op) -> Iterator[list[Op]]:
    """Add to a register of the address for just this instruction, and take it off the displacement.

    An indirect jump could not restore the register, so it becomes a push and a return.
    """
    instruction, origin = op.instruction, op.origin
    register, scale = instruction.memory_index, instruction.memory_index_scale
    if register == Register.NONE:
        register, scale = instruction.memory_base, 1
    operands = (RegisterExt.full_register(getattr(instruction, name)) for name in _OPERANDS)
    # As an index, rbp is no frame pointer, and so no unwinder reads it.
    may_change = register in SCRATCH or instruction.memory_index == Register.RBP
    if not _has_memory(instruction) or not may_change or [*operands].count(register) > 1:
        return
    last = []
    if instruction.code == Code.JMP_RM64:
        op, last = (
            op.changed(code=Code.PUSH_RM64),
            [Op(Instruction.create(Code.RETNQ), origin, depth=8)],
        )
    for part in _PARTS:
        rest = (instruction.memory_displacement - part * scale) % (1 << 64)
        there, back = (_lea(register, register, sign * part, origin) for sign in (1, -1))
        access = op.changed(memory_displacement=rest, memory_displ_size=8)
        yield [there, access, replace(back, depth=8 * len(last)), *last]


def after_call(op: Op) -> Op:
    """Return the jump that finishes an indirect call once the return address is on the stack."""
    return deeper(op.changed(code=Code.JMP_RM64), 8)


def deeper(op: Op, depth: int) -> Op:
    """Return an instruction as it has to be with `depth` more bytes on the stack."""
    if op.instruction.memory_base == Register.RSP:
        moved = (op.instruction.memory_displacement + depth) % (1 << 64)
        op = op.changed(memory_displacement=moved, memory_displ_size=1)
    return replace(op, depth=op.depth + depth)


def splits(op: Op, scratch: Sequence[Any]) -> Iterator[list[Op]]:
    """With one free register split the address or the immediate, and with two split both."""
    if len(scratch) == 1:
        yield from _split_address(op, scratch[0])
        yield from _split_immediate(op, scratch[0])
        yield from _split_condition(op, scratch[0])
        return
    for first, access in _split_address(op, scratch[0]):
        for rest in _split_immediate(access, scratch[1]):
            yield [first, *rest]


def saving(ops: Sequence[Op], registers: Sequence[Any], red_zone: int) -> list[Op]:
    """Keep some registers on the stack while the instructions run."""
    origin, depth = ops[0].origin, red_zone + 8 * len(registers)
    if (last := ops[-1].instruction).code == Code.PUSH_R64:
        # The pushed word outlives the saved ones, so its slot is made first.
        slot = MemoryOperand(Register.RSP)
        store = Op(Instruction.create_mem_reg(Code.MOV_RM64_R64, slot, last.op0_register), origin)
        inner = saving([*ops[:-1], store], registers, red_zone)
        moved = (replace(op, depth=op.depth + 8) for op in inner)
        return [_lea(Register.RSP, Register.RSP, -8, origin), *moved]
    before = [_lea(Register.RSP, Register.RSP, -red_zone, origin)] if red_zone else []
    after = [_lea(Register.RSP, Register.RSP, red_zone, origin)] if red_zone else []
    for index, register in enumerate(registers):
        below = red_zone + 8 * index
        before.append(Op(Instruction.create_reg(Code.PUSH_R64, register), origin, depth=below))
        after.insert(0, Op(Instruction.create_reg(Code.POP_R64, register), origin, depth=below + 8))
    return before + [deeper(op, depth) for op in ops] + after
