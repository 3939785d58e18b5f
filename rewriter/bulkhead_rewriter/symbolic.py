"""Runs short machine code on symbols: SLEIGH lifts it to p-code, whose operations become z3 terms.

Memory is not modelled as contents. Each access is an event, and each load gives a new unknown. So
two runs with equal events agree for device memory and with other CPUs at work, too.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pypcode
import z3

from . import decoding

Term = Any
_MOST_INSTRUCTIONS, _MOST_PATHS = 64, 64
#: In SLEIGH's register file each flag has a byte. Everything else is kept in words.
_FLAG_BYTES = range(0x200, 0x280)
_STORE = "store0"


class Unsupported(Exception):
    """The code does something that the model does not cover."""


class Event(NamedTuple):
    #: `load`, `store` or the name of an operation that SLEIGH leaves opaque, with the size.
    kind: str
    terms: tuple[Term, ...]


def _bit(condition: Term) -> Term:
    return z3.If(condition, z3.BitVecVal(1, 8), z3.BitVecVal(0, 8))


def _resized(value: Term, bits: int) -> Term:
    if value.size() == bits:
        return value
    return (
        z3.Extract(bits - 1, 0, value)
        if value.size() > bits
        else z3.ZeroExt(bits - value.size(), value)
    )


def _shift(function: Callable[[Term, Term], Term], extend: Callable[[int, Term], Term]) -> Any:
    def apply(value: Term, count: Term) -> Term:
        bits = max(value.size(), count.size())
        wide = function(extend(bits - value.size(), value), _resized(count, bits))
        return _resized(wide, value.size())

    return apply


_OPERATIONS: dict[str, Callable[..., Term]] = {
    "COPY": lambda a: a,
    "INT_ZEXT": lambda a: a,
    "INT_ADD": operator.add,
    "INT_SUB": operator.sub,
    "INT_MULT": operator.mul,
    "INT_AND": operator.and_,
    "INT_OR": operator.or_,
    "INT_XOR": operator.xor,
    "INT_NEGATE": operator.invert,
    "INT_2COMP": operator.neg,
    "INT_LEFT": _shift(operator.lshift, z3.ZeroExt),
    "INT_RIGHT": _shift(z3.LShR, z3.ZeroExt),
    "INT_SRIGHT": _shift(operator.rshift, z3.SignExt),
    "INT_EQUAL": lambda a, b: _bit(a == b),
    "INT_NOTEQUAL": lambda a, b: _bit(a != b),
    "INT_LESS": lambda a, b: _bit(z3.ULT(a, b)),
    "INT_LESSEQUAL": lambda a, b: _bit(z3.ULE(a, b)),
    "INT_SLESS": lambda a, b: _bit(a < b),
    "INT_SLESSEQUAL": lambda a, b: _bit(a <= b),
    "INT_CARRY": lambda a, b: _bit(z3.ULT(a + b, a)),
    "INT_SCARRY": lambda a, b: _bit((~(a ^ b) & (a ^ (a + b))) < 0),
    "INT_SBORROW": lambda a, b: _bit(((a ^ b) & (a ^ (a - b))) < 0),
    "BOOL_AND": operator.and_,
    "BOOL_OR": operator.or_,
    "BOOL_XOR": operator.xor,
    "BOOL_NEGATE": lambda a: a ^ 1,
    "PIECE": z3.Concat,
    "SUBPIECE": lambda a, skip: z3.LShR(a, 8 * skip.as_long()),
}
#: SLEIGH leaves out the auxiliary carry. It follows from the operands of each overflow test.
_SUMS = {"INT_SCARRY": operator.add, "INT_SBORROW": operator.sub}


def register(name: str) -> int:
    """Return a register's place in SLEIGH's register file."""
    return int(decoding.sleigh().registers[name].offset)


def initial(space: str, offset: int) -> Term:
    """Return what a cell holds at the start."""
    if space == "register" and offset in _FLAG_BYTES:
        return z3.ZeroExt(7, z3.BitVec(f"flag{offset}", 1))
    return z3.BitVec(f"{space}{offset}", 64)


@dataclass
class Path:
    """One way through the code."""

    #: Memory below this offset from the first stack pointer is the code's own to save registers in.
    floor: int | None
    conditions: tuple[Term, ...] = ()
    cells: dict[tuple[str, int], Term] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    saved: dict[int, Term] = field(default_factory=dict)
    #: The lowest offset of the stack pointer from its first value. None if one was not constant.
    lowest: int | None = 0
    #: Where it leaves the code.
    exit: Term = None
    #: The current instruction's last access, since SLEIGH loads an operand each time it names it.
    recent: tuple[Term, Term] | None = None
    #: The number of the current instruction's events.
    accesses: int = 0

    def fork(self, condition: Term) -> "Path":
        conditions = (*self.conditions, condition)
        return replace(self, conditions=conditions, cells=dict(self.cells), saved=dict(self.saved))

    def cell(self, space: str, offset: int) -> Term:
        key = (space, offset)
        return self.cells[key] if key in self.cells else initial(*key)

    def _spans(self, node: Any) -> Iterator[tuple[int, int, int]]:
        """Yield each cell of a variable, with the first and last of the cell's bits that it has."""
        size = 1 if node.space.name == "register" and node.offset in _FLAG_BYTES else 8
        start, end = node.offset, node.offset + node.size
        for cell in range(start - start % size, end, size):
            yield cell, 8 * max(start - cell, 0), 8 * min(end - cell, size) - 1

    def read(self, node: Any) -> Term:
        space = node.space.name
        if space == "const":
            return z3.BitVecVal(node.offset, 8 * node.size)
        if space == "ram":
            return self.load(z3.BitVecVal(node.offset, 64), node.size)
        parts = [z3.Extract(high, low, self.cell(space, at)) for at, low, high in self._spans(node)]
        return z3.Concat(parts[::-1]) if len(parts) > 1 else parts[0]

    def write(self, node: Any, value: Term) -> None:
        space, value, done = node.space.name, _resized(value, 8 * node.size), 0
        if space == "ram":
            self.store(z3.BitVecVal(node.offset, 64), value)
            return
        for at, low, high in self._spans(node):
            old, new = self.cell(space, at), z3.Extract(done + high - low, done, value)
            if low:
                new = z3.Concat(new, z3.Extract(low - 1, 0, old))
            if high < old.size() - 1:
                new = z3.Concat(z3.Extract(old.size() - 1, high + 1, old), new)
            self.cells[space, at] = z3.simplify(new)
            done += high - low + 1

    def stack_offset(self, address: Term) -> int | None:
        offset = z3.simplify(_resized(address, 64) - initial("register", register("RSP")))
        return int(offset.as_signed_long()) if z3.is_bv_value(offset) else None

    def _slot(self, address: Term, size: int) -> int | None:
        if self.floor is None or size != 8 or (offset := self.stack_offset(address)) is None:
            return None
        return offset if offset + size <= self.floor else None

    def event(self, kind: str, terms: tuple[Term, ...], size: int) -> Term:
        """Record something that the outside sees, and return its unknown result."""
        self.events += (Event(f"{kind}{size}", terms),)
        self.accesses += 1
        results = sum(event.kind != _STORE for event in self.events)
        return z3.BitVec(f"result{results}", 8 * size) if size else None

    def load(self, address: Term, size: int) -> Term:
        address = z3.simplify(_resized(address, 64))
        if (slot := self._slot(address, size)) in self.saved:
            return self.saved.pop(slot or 0)
        if not self.recent or not self.recent[0].eq(address) or self.recent[1].size() != 8 * size:
            self.recent = address, self.event("load", (address,), size)
        return self.recent[1]

    def store(self, address: Term, value: Term) -> None:
        address = z3.simplify(_resized(address, 64))
        if (slot := self._slot(address, value.size() // 8)) is not None:
            self.saved[slot] = value
        else:
            self.event("store", (address, value), 0)
            self.recent = address, value

    def end_instruction(self) -> None:
        self.recent, self.accesses = None, 0
        offset = self.stack_offset(self.cell("register", register("RSP")))
        self.lowest = None if offset is None or self.lowest is None else min(self.lowest, offset)
        # An interrupt overwrites what is below the stack pointer.
        self.saved = {at: v for at, v in self.saved.items() if offset is not None and at >= offset}


def _compute(path: Path, op: Any) -> None:
    name, output = op.opcode.name, op.output
    if name == "STORE":
        path.store(path.read(op.inputs[1]), path.read(op.inputs[2]))
        return
    if name == "LOAD":
        result = path.load(path.read(op.inputs[1]), output.size)
    elif name == "CALLOTHER":
        terms = tuple(map(path.read, op.inputs[1:]))
        result = path.event(f"other{op.inputs[0].offset}:", terms, output.size if output else 0)
    else:
        terms = tuple(map(path.read, op.inputs))
        if name == "INT_SEXT":
            result = z3.SignExt(8 * output.size - terms[0].size(), terms[0])
        elif name in _OPERATIONS:
            result = _OPERATIONS[name](*terms)
        else:
            # Division, floating point and bit counts only have to get the same operands.
            sorts = (*(term.sort() for term in terms), z3.BitVecSort(8 * output.size))
            result = z3.Function(name, *sorts)(*terms)
        if name in _SUMS:
            carries = terms[0] ^ terms[1] ^ _SUMS[name](*terms)
            path.cells["register", register("AF")] = z3.ZeroExt(7, z3.Extract(4, 4, carries))
    if output:
        path.write(output, result)


def _step(path: Path, ops: list[Any], index: int, following: int) -> Iterator[tuple[Path, Term]]:
    """Run an instruction from one of its operations on, and yield where each path goes next."""
    for here in range(index, len(ops)):
        op = ops[here]
        name = op.opcode.name
        if name in ("BRANCHIND", "CALLIND", "RETURN"):
            target = z3.simplify(path.read(op.inputs[0]))
            if name == "CALLIND" and path.accesses == 2 and path.events[-1].kind == _STORE:
                # No other CPU can tell whether a call reads its target or pushes first.
                path.events = (*path.events[:-2], path.events[-1], path.events[-2])
            yield path, target
            return
        if name not in ("BRANCH", "CBRANCH", "CALL"):
            _compute(path, op)
            continue
        taken, target = path, op.inputs[0]
        if name == "CBRANCH":
            condition = path.read(op.inputs[1]) != 0
            taken, path = path.fork(condition), path.fork(z3.Not(condition))
        if target.space.name != "const":
            yield taken, z3.BitVecVal(target.offset, 64)
        elif 0 < target.offset < len(ops):
            yield from _step(taken, ops, here + target.offset, following)
        else:
            raise Unsupported("an instruction loops")
        if name != "CBRANCH":
            return
    yield path, z3.BitVecVal(following, 64)


def _lift(code: bytes, address: int) -> tuple[list[Any], int]:
    try:
        mark, *ops = decoding.sleigh().translate(code, address, max_instructions=1).ops
    except (pypcode.BadDataError, pypcode.UnimplError, IndexError, ValueError) as error:
        raise Unsupported("SLEIGH does not know an instruction") from error
    length = mark.inputs[0].size
    if length != next(decoding.sweep(code)).len:
        raise Unsupported("the two decoders disagree")
    return ops, length


def run(pieces: Mapping[int, bytes], start: int, floor: int | None = None) -> list[Path]:
    """Follow every path from `start` until it leaves the pieces, which are by address, or loops."""
    done, work = [], [(Path(floor), z3.BitVecVal(start, 64), 0)]
    while work:
        path, place, count = work.pop()
        address = place.as_long() if z3.is_bv_value(place) else -1
        base = next((at for at, code in pieces.items() if 0 <= address - at < len(code)), None)
        if base is None or (count and address == start):
            done.append(replace(path, exit=place))
            continue
        if count > _MOST_INSTRUCTIONS or len(done) + len(work) > _MOST_PATHS:
            raise Unsupported("the code loops, or has too many paths")
        ops, length = _lift(pieces[base][address - base :], address)
        for successor, target in _step(path, ops, 0, address + length):
            successor.end_instruction()
            work.append((successor, target, count + 1))
    return done
