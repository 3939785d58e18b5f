"""The `rule` checks: each `[[check]]`, once it is known to fit the code."""

from collections.abc import Iterator, Sequence

from bulkhead_policy import ranges
from bulkhead_policy.errors import closest
from bulkhead_policy.model import Check
from bulkhead_policy.rules import Rules, ValueCheck

from ..program import Program, Symbol
from . import operands, rows
from .entries import Entries
from .operands import Misfit, Typed

_SAYS = {
    "guard": "{function} accepts only {ranges}",
    "bound": "{function} stays in its array only for {ranges}",
    "caller": "the code can only give {ranges}",
    "rule": "another rule allows only {ranges}",
}


def _functions(program: Program, entries: Entries, rule: ValueCheck) -> list[Symbol]:
    found = [
        function
        for function, names in entries.names.items()
        if rule.function in (function.name, *function.aliases, *names)
    ]
    if not found:
        if any(function.name == rule.function for function in program.functions):
            raise Misfit(
                f"no other compartment calls {rule.function}, so no gate could check it. "
                "Name a function that `bulkhead query POLICY gates` lists."
            )
        known = (name for names in entries.names.values() for name in names)
        raise Misfit(
            f"no gate leads to a function {rule.function!r}.{closest(rule.function, known)}"
        )
    files = sorted({function.file or "" for function in found})
    if rule.file and rule.file not in files:
        hint = f"Use {' or '.join(map(repr, files))}." if any(files) else "Leave `file` out."
        raise Misfit(f"{rule.function} is not defined in {rule.file!r}. {hint}")
    if not rule.file and len(files) > 1:
        raise Misfit(
            f"{rule.function} is defined in {' and '.join(files)}. Choose one with `file`."
        )
    return [function for function in found if rule.file in (None, function.file)]


def _source(
    program: Program, entries: Entries, rule: ValueCheck, found: list[Symbol]
) -> str | None:
    if rule.source is None:
        return None
    callers = {source for function in found for source in entries.callers.get(function, ())}
    if rule.source in callers:
        return rule.source
    homes = {part.compartment for part in program.units if part.module == rule.source}
    if len(homes) == 1 and homes <= callers:
        return homes.pop()
    known = f"Its callers are {', '.join(sorted(callers))}." if callers else "Leave `source` out."
    raise Misfit(f"no compartment {rule.source!r} calls {rule.function}. {known}")


def _fit(function: Symbol, rule: ValueCheck) -> Typed:
    value = operands.parse(function, rule.value)
    lowest, highest = ranges.limits(value.value.width, value.signed)
    if rule.ranges[0][0] < lowest or rule.ranges[-1][1] > highest:
        raise Misfit(
            f"{ranges.describe(rule.ranges)} does not fit {value.name} of {function.name}, which "
            f"is {lowest}..{highest}. Narrow the ranges."
        )
    if rule.error and function.code and not function.code.result.size:
        raise Misfit(f"{function.name} returns nothing, so not {rule.error}. Leave `error` out.")
    return value


def _require_overlap(row: Check, others: Sequence[Check]) -> None:
    def place(check: Check) -> tuple[object, ...]:
        return check.function, check.target, check.file, check.operand, check.width

    for other in others:
        same_calls = row.source == other.source or None in (row.source, other.source)
        if not same_calls or place(other) != place(row):
            continue
        own, theirs = (
            c.ranges if c.signed else operands.as_signed(c.ranges, c.width) for c in (row, other)
        )
        if not ranges.intersection(own, theirs):
            says = _SAYS[other.origin].format(
                function=row.function, ranges=ranges.describe(other.ranges)
            )
            raise Misfit(
                f"{row.value} in {ranges.describe(row.ranges)} can never hold: {says} "
                f"({other.evidence}). Correct the ranges."
            )


def checks(
    program: Program, entries: Entries, rules: Rules, derived: Sequence[Check]
) -> Iterator[Check]:
    """Yield the rows of the rules, in their order."""
    known = list(derived)
    for rule in rules.checks:
        try:
            functions = _functions(program, entries, rule)
            source = _source(program, entries, rule, functions)
            for function in functions:
                value, at = _fit(function, rule), rule.evidence
                for name in sorted(entries.names[function]):
                    row = rows.check(
                        function,
                        name,
                        value,
                        rule.ranges,
                        "rule",
                        at,
                        source=source,
                        error=rule.error,
                    )
                    _require_overlap(row, known)
                    known.append(row)
                    yield row
        except Misfit as misfit:
            raise rules.error(rule, str(misfit)) from None
