"""Routes by a call, and what the analysis could not see."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy.model import CORE, BlindSpot, BlindSpotKind, Gate, Policy
from bulkhead_policy.text import counted

from . import row as rules
from . import targets
from .row import Risk

#: An unchecked value, by whose rights it runs with; and one that only the core passes to a module.
_IN_CORE, _IN_MODULE, _FROM_CORE = 65, 40, 25
#: The monitor denies what the policy lacks, so a blind spot opens only what is learned for it.
_BLIND: dict[BlindSpotKind, int] = {
    "binary-only": 30,
    "left-out": 20,
    "assembly": 15,
    "untyped-write": 10,
    "unlocated-write": 10,
    "undefined": 10,
}


def denial(gate: Gate) -> str:
    """Return the rule that takes a gate away."""
    head = rules.contradicted(gate.evidence if gate.kind == "call" else None)
    return head + rules.table("deny", source=gate.source, function=gate.function)


def callees(policy: Policy) -> Iterator[Risk]:
    """A function that keeps its caller's rights can do no more than the caller."""
    for gate in policy.gates:
        if gate.target == CORE and gate.switch and (target := targets.of_callee(gate.function)):
            reason = f"it may call {gate.function}, which {target.what}"
            yield Risk(
                target.weight,
                "callee",
                gate.source,
                gate.function,
                reason,
                gate.evidence,
                denial(gate),
            )


def lengths(policy: Policy) -> Iterator[Risk]:
    wanted = {(row.compartment, row.function, row.file) for row in policy.findings}
    callers: dict[tuple[str, str, str | None], set[str]] = defaultdict(set)
    for gate in policy.gates:
        if gate.switch and (key := (gate.target, gate.function, gate.file)) in wanted:
            callers[key].add(gate.source)
    ruled = [check for check in policy.checks if check.origin == "rule"]
    for row in policy.findings:
        checked = {c.source for c in ruled if (c.function, c.value) == (row.function, row.value)}
        rule = rules.table("check", function=row.function, value=row.value)
        rule += "# ranges = [[LOW, HIGH]]: fill in what the function can take.\n"
        for caller in sorted(callers[row.compartment, row.function, row.file] | {CORE}):
            weight = _IN_CORE if row.compartment == CORE else _IN_MODULE
            who, reason = caller, f"it may pass any {row.value} to {row.function}: {row.detail}"
            if caller == CORE:
                weight, who = _FROM_CORE, row.compartment
                reason = f"its {row.function} takes any {row.value}: {row.detail}"
            if who != CORE and checked.isdisjoint((None, caller)):
                yield Risk(weight, "length", who, row.function, reason, row.evidence, rule)


def blind_spots(policy: Policy) -> Iterator[Risk]:
    """Yield one row for each module and kind."""
    spots: dict[tuple[str, BlindSpotKind], list[BlindSpot]] = defaultdict(list)
    for spot in policy.blind_spots:
        if spot.compartment != CORE and spot.kind in _BLIND:
            spots[spot.compartment, spot.kind].append(spot)
    for (who, kind), (first, *rest) in spots.items():
        more = f"; `query blind-spots` has {counted(len(rest), 'other')}" if rest else ""
        reason = f"{kind}: {first.detail}{more}"
        yield Risk(_BLIND[kind], "blind-spot", who, first.subject, reason, first.evidence, None)
