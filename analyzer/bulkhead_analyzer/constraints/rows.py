"""Turns the solver's answers into the policy's rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, cast

import msgspec

from bulkhead_policy import errno_names
from bulkhead_policy.model import BlindSpot, Check, Evidence, Finding, Origin
from bulkhead_policy.ranges import Ranges

from ..facts import NONE
from ..program import Symbol, Unit
from . import operands
from .answers import Answers, Shortfall, Value
from .entries import Entries
from .operands import Typed

_DETAILS = {
    "index": "indexes an array of {} elements, and nothing keeps it inside",
    "length": "is a length in an array that holds {}, and nothing keeps it inside",
    "overflow": "can make the arithmetic in this test wrap, and so pass it",
}
_REASONS: dict[Shortfall, str] = {
    "resources": "the solver reached its resource limit for {}",
    "scattered": "the allowed values of {} are too scattered for ranges",
    "skipped": "it is too large or jumps into a loop, so its values are not checked",
}


def check(
    function: Symbol,
    name: str,
    value: Typed,
    numbers: Ranges,
    origin: Origin,
    evidence: Evidence,
    *,
    source: str | None = None,
    error: str | None = None,
    exact: bool = True,
) -> Check:
    """Return the row for a function that a gate knows by `name`."""
    return Check(
        function=name,
        file=function.file,
        target=function.compartment,
        value=value.name,
        operand=value.operand,
        width=cast(Any, value.value.width),
        signed=value.signed,
        ranges=numbers,
        origin=origin,
        source=source,
        error=error,
        exact=exact,
        evidence=evidence,
    )


def intake_checks(
    answers: Mapping[Unit, Answers], entries: Entries
) -> Iterator[tuple[Symbol, Check]]:
    """Yield the `guard` and `bound` rows."""
    for unit, found in answers.items():
        for row in found.allowed:
            function = unit.symbols[row.symbol]
            if row.origin == "caller" or function.unit is not unit:
                continue
            value = operands.describe(function, row.value, bool(row.seems_signed))
            error = errno_names.NAMES.get(row.errno or 0)
            # A bound without an error would be enforced more harshly than the callee answers.
            if not value or (row.origin == "bound" and row.errno and not error):
                continue
            numbers, at = value.numbers(row.ranges), unit.evidence(row.line)
            for name in entries.names[function]:
                made = check(
                    function, name, value, numbers, row.origin, at, error=error, exact=row.exact
                )
                yield function, made


def agreed(checks: list[tuple[Symbol, Check]], entries: Entries) -> list[Check]:
    """Keep one of each row, and only if it holds for all copies of a header's static function."""
    copies = Counter(
        (function.compartment, name, function.file)
        for function, names in entries.names.items()
        for name in names
    )
    holders: dict[Check, dict[Symbol, Check]] = defaultdict(dict)
    nowhere = Evidence("", 0)
    for function, row in checks:
        holders[msgspec.structs.replace(row, evidence=nowhere)].setdefault(function, row)
    return [
        next(iter(rows.values()))
        for key, rows in holders.items()
        if len(rows) == copies[key.target, key.function, key.file]
    ]


def _name(function: Symbol, value: Value) -> str | None:
    found = operands.describe(function, value, False)
    return found.name if found else None


def findings(answers: Mapping[Unit, Answers]) -> set[Finding]:
    found = set()
    for unit, given in answers.items():
        for flaw in given.flaws:
            function = unit.symbols[flaw.symbol]
            if function.unit is not unit:
                continue
            if flaw.callee == NONE:
                typed = operands.describe(function, flaw.value, flaw.seems_signed)
                value = typed and typed.name
            else:
                value = f"{unit.facts.symbols[flaw.callee].name}()"
            if value:
                found.add(
                    Finding(
                        "overflow" if flaw.kind == "overflow" else "unchecked-index",
                        function.compartment,
                        function.name,
                        function.file,
                        value,
                        _DETAILS[flaw.kind].format(flaw.capacity),
                        unit.evidence(flaw.line),
                    )
                )
    return found


def blind_spots(answers: Mapping[Unit, Answers]) -> set[BlindSpot]:
    found = set()
    for unit, given in answers.items():
        for gap in given.gaps:
            function = unit.symbols[gap.symbol]
            value = _name(function, gap.value) if gap.value else "a value"
            if not value:
                continue
            at = function.definition if gap.line == NONE else unit.evidence(gap.line)
            detail = _REASONS[gap.reason].format(value)
            found.add(BlindSpot("solver-limit", unit.compartment, function.name, detail, at))
    return found
