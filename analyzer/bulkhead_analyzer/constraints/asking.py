"""Puts each file's questions to the solver, and caches its answers by content."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from importlib import metadata
from pathlib import Path

import msgspec

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache

from ..boundary import Boundary
from ..program import Program, Symbol, Unit
from ..workers import Workers, decode_entry
from .answers import Answers
from .problems import Problems

#: The work that z3 may do for one value, in its own units, which do not depend on the machine.
RESOURCE_LIMIT = 600_000

_decode = msgspec.json.Decoder(Answers).decode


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


def _solve(entry: Path, problems: bytes, asked: set[int], limit: int, output: Path) -> None:
    from . import solving

    answers = solving.solve(decode_entry(entry, problems, Problems), asked, limit)
    output.write_bytes(msgspec.json.encode(answers))


def ask(
    program: Program, boundary: Boundary, entries: Collection[Symbol], workers: Workers
) -> dict[Unit, Answers]:
    """Return the answers of the files that have a part in a crossing, in the program's order."""
    questions = _questions(program, boundary, entries)
    source = cache.tree_digest(Path(__file__).parent, "*.py")
    version = cache.digest(source, metadata.version("z3-solver"), str(RESOURCE_LIMIT))
    keys = {
        unit: cache.digest(version, unit.extracted.key, str(sorted(asked)))
        for unit, asked in questions.items()
    }

    def solve(unit: Unit) -> None:
        entry, problems = unit.extracted.path, unit.extracted.raw("problems")
        workers.make(keys[unit], partial(_solve, entry, problems, questions[unit], RESOURCE_LIMIT))

    missing = [unit for unit, key in keys.items() if not workers.store.path(key).exists()]
    if missing:
        workers.map("Solving constraints", solve, missing)
    return {unit: _read(workers.store.path(key)) for unit, key in keys.items()}


def _read(path: Path) -> Answers:
    try:
        return _decode(path.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        raise BulkheadError(
            f"{path}: damaged cache entry ({error}). Delete it, or use --no-cache."
        ) from error
