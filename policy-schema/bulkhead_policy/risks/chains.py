"""Routes through other modules: one that can steer another gets a share of the other's."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bulkhead_policy.model import CORE, Evidence, Policy, Write
from bulkhead_policy.rights import Rights

from . import calls
from . import row as rules
from .row import Risk

#: What is left of a score after writing another module's state, and after only calling it.
_BY_WRITE, _BY_CALL = 0.7, 0.5
#: A chain that weighs less is not listed.
_LEAST = 25


class _Step(NamedTuple):
    share: float
    text: str
    evidence: Evidence | None
    rule: str


def _steps(policy: Policy, rights: Rights) -> dict[str, dict[str, _Step]]:
    """Return for each module the others that can steer it, each with its best way."""
    found: dict[str, dict[str, _Step]] = defaultdict(dict)
    for gate in policy.gates:
        is_between_modules = gate.switch and CORE not in (gate.source, gate.target)
        if is_between_modules and gate.source not in found[gate.target]:
            step = _Step(
                _BY_CALL, f"it may call {gate.function}", gate.evidence, calls.denial(gate)
            )
            found[gate.target][gate.source] = step
    for placed in (p for p in policy.objects if p.owner != CORE and p.kind != "unknown"):
        text = f"it can write {placed.object}"
        keyed = (who for who, way in rights.keys(placed).items() if way != "allocation")
        steps = dict.fromkeys(keyed, _Step(_BY_WRITE, text, None, rules.protect(placed.object)))
        for who, rows in rights.rows(placed).items():
            if writes := [row for row in rows if isinstance(row, Write)]:
                rule = steps[who].rule if who in steps else ""
                rule += rules.contradicted(next((w.evidence for w in writes if w.exact), None))
                rule += rules.table("deny", source=who, object=placed.object)
                steps[who] = _Step(_BY_WRITE, text, writes[0].evidence, rule)
        known = found[placed.owner]
        for who in steps.keys() - {CORE, placed.owner}:
            if who not in known or known[who].share < _BY_WRITE or not known[who].evidence:
                known[who] = steps[who]
    return found


def find(policy: Policy, rights: Rights, direct: Sequence[Risk]) -> Iterator[Risk]:
    """Yield each module's best chain, if that gets it further than it gets alone."""
    best: dict[str, Risk] = {}
    for risk in (row for row in direct if row.kind != "blind-spot"):
        best.setdefault(risk.compartment, risk)
    steps = _steps(policy, rights)
    work = sorted((-risk.score, who) for who, risk in best.items())
    while work:
        score, victim = heapq.heappop(work)
        if -score != (end := best[victim]).score:
            continue
        for who, step in steps[victim].items():
            score = round(end.score * step.share)
            if score >= _LEAST and (who not in best or best[who].score < score):
                way = (victim, *end.through)
                reason = f"{step.text} of {victim}, and {way[-1]} reaches {end.object}"
                best[who] = Risk(
                    score, "chain", who, end.object, reason, step.evidence, step.rule, (), way
                )
                heapq.heappush(work, (-score, who))
    return (risk for risk in best.values() if risk.kind == "chain")
