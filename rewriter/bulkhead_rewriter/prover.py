"""Proves that new code does what the old code did."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import product

import z3
from iced_x86 import Register

from . import decoding, liveness, symbolic
from .symbolic import Path, Term

#: In z3's own steps, not in time, so that the result is the same on every machine.
_EFFORT = 5_000_000


@cache
def _bits() -> dict[int, int]:
    """Return liveness's bit for each cell that it knows. All other cells are always live."""
    named = {decoding.names(Register)[each]: bit for each, bit in liveness.BITS.items()}
    cells = {symbolic.register(name): bit for name, bit in (named | liveness.FLAGS).items()}
    return cells | {symbolic.register("RIP"): 0}


def _differences(old: Path, new: Path, live: Callable[[int], int]) -> Iterator[Term]:
    yield old.exit != new.exit
    if [event.kind for event in old.events] != [event.kind for event in new.events]:
        yield z3.BoolVal(True)
        return
    for before, after in zip(old.events, new.events, strict=True):
        if [term.size() for term in before.terms] != [term.size() for term in after.terms]:
            yield z3.BoolVal(True)
            return
        yield from (a != b for a, b in zip(before.terms, after.terms, strict=True))
    for space, offset in sorted(old.cells.keys() | new.cells.keys()):
        first, second = old.cell(space, offset), new.cell(space, offset)
        if space != "register" or first.eq(second):
            continue
        mask = live(old.exit.as_long()) if z3.is_bv_value(old.exit) else liveness.EVERYTHING
        if mask & _bits().get(offset, -1) or offset not in _bits():
            yield first != second


def objection(
    old: Mapping[int, bytes],
    new: Mapping[int, bytes],
    start: int,
    live: Callable[[int], int] = lambda address: liveness.EVERYTHING,
    red_zone: int = 128,
) -> str | None:
    """Return None if the two are equivalent, and otherwise why that is not proved.

    Each is pieces of code by address. From any state at `start`, both must make the same accesses
    to memory in the same order, and leave for the same address with the same values in all that is
    `live` there. The new code may also save registers on the stack, below the `red_zone`.
    """
    try:
        before = symbolic.run(old, start)
        depths = [path.lowest for path in before if path.lowest is not None]
        floor = min(depths) - red_zone if len(depths) == len(before) else None
        after = symbolic.run(new, start, floor)
    except symbolic.Unsupported as error:
        return str(error)
    cases = (
        z3.And(*first.conditions, *second.conditions, z3.Or(*_differences(first, second, live)))
        for first, second in product(before, after)
    )
    claim = z3.simplify(z3.Or(*cases))
    if z3.is_false(claim):
        return None
    solver = z3.SolverFor("QF_UFBV")
    solver.set(rlimit=_EFFORT)
    verdict = solver.check(claim)
    if verdict == z3.unsat:
        return None
    return "the replacement differs" if verdict == z3.sat else "the proof is too hard"
