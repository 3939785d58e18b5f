"""The values that may cross each gate, and likely bugs in how they are used. See docs/checks.md.

The solver is in the extractor, so its answers are cached with a file's facts. Each formula becomes
a binary decision diagram over its variables' bits, and quantifying all but one variable away leaves
that value's set. Constants, and arithmetic on values that no test limits, are bounded by intervals
alone. A question may take 50,000 steps, or 150,000 for an overflow. An SMT solver would decide more
of the hard products and quotients, but which ones it decides within a limit changes between its
versions.

Optimised IR gives other rows: the optimiser may drop a byte swap before an equality, fold away a
sum that wraps, unroll a loop, or show a caller's constants. It also does not tell a struct from an
array that starts it, so such an array has a bound only in unoptimised IR.
"""

from dataclasses import dataclass

from bulkhead_policy.model import BlindSpot, Check, Finding
from bulkhead_policy.rules import Rules

from ..boundary import Boundary
from ..program import Program
from . import asking, callers, from_rules, rows
from .entries import Entries

__all__ = ["Constraints", "derive"]

_ORIGINS = {"guard": 0, "bound": 1, "caller": 2, "rule": 3}


@dataclass(frozen=True)
class Constraints:
    checks: list[Check]
    findings: list[Finding]
    blind_spots: list[BlindSpot]


def _check_order(row: Check) -> tuple[object, ...]:
    function = (row.target, row.function, row.file or "")
    return *function, row.value, _ORIGINS[row.origin], row.source or "", row.evidence, row.ranges


def derive(program: Program, boundary: Boundary, rules: Rules) -> Constraints:
    """Return the checks of every origin, with what the solver found and could not decide."""
    if not program.units and not rules.checks:
        return Constraints([], [], [])
    entries = Entries(program, boundary)
    answers = asking.ask(program, boundary, entries.names)
    of_callees = [*rows.intake_checks(answers, entries), *callers.results(answers, entries)]
    checks = [
        *rows.agreed(of_callees, entries),
        *callers.arguments(program, boundary, answers, entries),
    ]
    checks.sort(key=_check_order)
    if ruled := dict.fromkeys(from_rules.checks(program, entries, rules, checks)):
        checks = sorted([*checks, *ruled], key=_check_order)
    return Constraints(
        checks,
        sorted(
            rows.findings(answers),
            key=lambda f: (f.compartment, f.function, f.evidence, f.value, f.kind, f.detail),
        ),
        sorted(
            rows.blind_spots(answers),
            key=lambda s: (s.compartment, s.subject, s.detail, str(s.evidence)),
        ),
    )
