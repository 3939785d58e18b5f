"""The `caller` checks: what a compartment can really pass, and what a function can return."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bulkhead_policy import ranges
from bulkhead_policy.model import Check
from bulkhead_policy.ranges import Ranges

from .. import knowledge
from ..boundary import Boundary
from ..facts import NONE
from ..program import Program, Symbol, Unit
from . import operands, rows
from .answers import Allowed, Answers, Value
from .entries import Entries

_MOST_RANGES = 64

_Sent = tuple[Unit, Allowed]


def _coarsened(values: Ranges) -> Ranges:
    """Close the smallest gaps, until a gate can search the rest quickly."""
    if len(values) <= _MOST_RANGES:
        return values
    gaps = ranges.complement(values, (values[0][0], values[-1][1]))
    by_size = sorted(gaps, key=lambda gap: gap[1] - gap[0])
    return ranges.union([*values, *by_size[: len(values) - _MOST_RANGES]])


def _checks(
    function: Symbol, source: str | None, sent: Sequence[_Sent], entries: Entries
) -> Iterator[Check]:
    value = sent[0][1].value
    patterns = ranges.union(part for _, row in sent for part in row.ranges)
    count = sum(high - low + 1 for low, high in patterns)
    # A check that lets nearly everything pass is not worth its time at the gate.
    if not 0 < count <= 3 << value.width - 2 or operands.is_stray(function, value):
        return
    negative = operands.as_signed(patterns, value.width)[0][0]
    seems_signed = negative < 0 and 4 * -negative < patterns[-1][1]
    if typed := operands.describe(function, value, seems_signed):
        numbers = typed.numbers(patterns)
        exact = len(numbers) <= _MOST_RANGES and all(row.exact for _, row in sent)
        at = min(unit.evidence(row.line) for unit, row in sent)
        for name in entries.names[function]:
            yield rows.check(
                function, name, typed, _coarsened(numbers), "caller", at, source=source, exact=exact
            )


def _mentions(program: Program, boundary: Boundary) -> dict[tuple[str, Symbol], int]:
    """Count the files of each compartment that name a function which it only calls directly."""
    crossings = boundary.crossings.values()
    direct = {(c.source, c.callee) for c in crossings if c.name not in knowledge.COMPILER_CALLS}
    direct -= {(c.source, c.callee) for c in crossings if c.kind != "call" or c.is_onward}
    for binary in program.binaries:
        if binary.is_opaque or not binary.source.is_module:
            direct -= {(binary.compartment, symbol) for symbol in binary.symbols}
    counts: dict[str, dict[Symbol, int]] = defaultdict(dict)
    for source, callee in direct:
        counts[source][callee] = 0
    for unit in program.units:
        if callees := counts.get(unit.compartment):
            for symbol in filter(callees.__contains__, unit.symbols):
                callees[symbol] += 1
    return {(source, f): count for source, each in counts.items() for f, count in each.items()}


def results(answers: Mapping[Unit, Answers], entries: Entries) -> Iterator[tuple[Symbol, Check]]:
    """Yield the rows for `ret`, which hold for all callers."""
    for unit, found in answers.items():
        for row in found.allowed:
            function = unit.symbols[row.symbol]
            if row.origin == "caller" and row.value.argument == NONE and function.unit is unit:
                yield from ((function, c) for c in _checks(function, None, [(unit, row)], entries))


def arguments(
    program: Program, boundary: Boundary, answers: Mapping[Unit, Answers], entries: Entries
) -> Iterator[Check]:
    """Yield a row for each value that is bounded in every call from a compartment."""
    sent: dict[tuple[str, Symbol, Value], list[_Sent]] = defaultdict(list)
    for unit, found in answers.items():
        for row in found.allowed:
            if row.origin == "caller" and row.value.argument != NONE:
                sent[unit.compartment, unit.symbols[row.symbol], row.value].append((unit, row))
    mentions = _mentions(program, boundary)
    for (source, function, _), parts in sent.items():
        if len(parts) == mentions.get((source, function)):
            yield from _checks(function, source, parts, entries)
