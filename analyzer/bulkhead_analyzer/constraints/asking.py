"""Picks, from what the solver says of each file, the answers that concern a crossing."""

from collections import defaultdict
from collections.abc import Collection

from ..boundary import Boundary
from ..facts import NONE
from ..program import Program, Symbol, Unit
from .answers import Answers, Flaw, Gap


def _questions(
    program: Program, boundary: Boundary, entries: Collection[Symbol]
) -> dict[Unit, set[int]]:
    """Return, for each file, the entries that it defines and the foreign functions it calls."""
    asked: dict[Unit, set[int]] = defaultdict(set)
    for entry in entries:
        if entry.unit and entry.code:
            asked[entry.unit].add(entry.code.symbol)
    called: dict[str, set[Symbol]] = defaultdict(set)
    for crossing in boundary.crossings.values():
        if crossing.kind == "call":
            called[crossing.source].add(crossing.callee)
    for unit in program.units:
        if unit.extracted.source.detailed and (callees := called.get(unit.compartment)):
            asked[unit].update(n for n, symbol in enumerate(unit.symbols) if symbol in callees)
    return {unit: asked[unit] for unit in program.units if asked.get(unit)}


def _answers(unit: Unit, asked: Collection[int]) -> Answers:
    def is_asked(row: Flaw | Gap) -> bool:
        return (row.symbol if row.callee == NONE else row.callee) in asked

    found = unit.extracted.read("checks", Answers)
    return Answers(
        [row for row in found.allowed if row.symbol in asked],
        list(filter(is_asked, found.flaws)),
        list(filter(is_asked, found.gaps)),
    )


def ask(program: Program, boundary: Boundary, entries: Collection[Symbol]) -> dict[Unit, Answers]:
    """Return the answers of the files that have a part in a crossing, in the program's order."""
    questions = _questions(program, boundary, entries)
    return {unit: _answers(unit, asked) for unit, asked in questions.items()}
