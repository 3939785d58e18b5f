"""Changes in what the policy covers, and in what it warns of."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from bulkhead_policy.model import CORE, PROGRAM, Compartment, Policy, Scope
from bulkhead_policy.risks import Risk
from bulkhead_policy.risks import find as find_risks
from bulkhead_policy.text import dotted

from .change import Change, Pair, verb


def _describe(row: Compartment) -> str:
    return f"from {row.origin}, confines {'/'.join(sorted(row.confined)) or 'nothing'}"


def compartments(pair: Pair) -> Iterator[Change]:
    matched = pair.match(lambda policy: ((row.name, row) for row in policy.compartments))
    for name, (old, new) in matched.items():
        states = [_describe(row) for row in old + new]
        if old and new and states[0] == states[1]:
            continue
        # A compartment that is new is held to what one made from IR must have.
        origin, confined = (old[0].origin, old[0].confined) if old else ("ir", ("calls", "writes"))
        widening = not new or (
            (origin, new[0].origin) == ("ir", "binary") or not {*confined} <= {*new[0].confined}
        )
        yield Change(verb(old, new), widening, "compartment", name, name, " -> ".join(states))


def returns(pair: Pair) -> Iterator[Change]:
    """The scopes are listed from the narrowest on."""
    scopes = (None, *get_args(Scope))
    others = PROGRAM if pair.new.subject == "program" else "modules"
    for name, is_core in ((CORE, True), (others, False)):
        rows = (pair.old.returns, pair.new.returns)
        old, new = (row.scope if row and (row.core or not is_core) else None for row in rows)
        if old != new:
            widening, detail = (
                scopes.index(new) < scopes.index(old),
                f"{old or 'none'} -> {new or 'none'}",
            )
            yield Change(verb(old, new), widening, "returns", name, "scope", detail)


def modules(pair: Pair) -> Iterator[Change]:
    """Yield the modules that join or leave a compartment which both policies have."""
    kept = {row.name for row in pair.old.compartments} & {row.name for row in pair.new.compartments}
    covered = {module for row in pair.new.compartments for module in row.modules}
    matched = pair.match(
        lambda policy: (((c.name, m), c) for c in policy.compartments for m in c.modules)
    )
    for (name, module), (old, new) in matched.items():
        if name in kept and not (old and new):
            is_lost = module not in covered
            detail = "merged in" if new else "no longer covered" if is_lost else "split off"
            yield Change(verb(old, new), bool(new) or is_lost, "module", name, module, detail)


def risks(pair: Pair) -> Iterator[Change]:
    def keyed(policy: Policy) -> Iterator[tuple[tuple[object, ...], Risk]]:
        for risk in find_risks(policy):
            # One row stands for all blind spots of a kind, and is named after any of them.
            subject = risk.reason.partition(":")[0] if risk.kind == "blind-spot" else risk.object
            yield (risk.compartment, risk.kind, subject), risk

    matched = pair.match(keyed)
    worst: dict[str, int] = defaultdict(int)
    for risk in (risk for old, _ in matched.values() for risk in old):
        worst[risk.compartment] = max(worst[risk.compartment], risk.score)
    for old, new in matched.values():
        before, after = (rows[0].score if rows else 0 for rows in (old, new))
        if before != after:
            risk = (new or old)[0]
            # A chain also comes to be listed when its module has lost something better.
            is_worse = after > (worst[risk.compartment] if risk.kind == "chain" else before)
            scores = " -> ".join(str(score) for score in (before, after) if score)
            detail, at = f"{risk.kind}, {scores}: {risk.reason}", risk.evidence
            yield Change(
                verb(old, new), is_worse, "risk", risk.compartment, risk.object, detail, at
            )


def findings(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (
            ((f.compartment, pair.function(f.compartment, f.function, f.file), f.kind, f.value), f)
            for f in policy.findings
        )
    )
    for (compartment, function, kind, value), (old, new) in matched.items():
        if not (old and new):
            detail, at = f"{kind}, {value}", (new or old)[0].evidence
            yield Change(verb(old, new), bool(new), "finding", compartment, function, detail, at)


def blind_spots(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (((s.compartment, s.subject, s.kind), s) for s in policy.blind_spots)
    )
    for (compartment, subject, kind), (old, new) in matched.items():
        if not (old and new):
            at = (new or old)[0].evidence
            yield Change(verb(old, new), bool(new), "blind-spot", compartment, subject, kind, at)


def denials(pair: Pair) -> Iterator[Change]:
    """Yield the `[[deny]]` rules that come or go. What they let in shows as gates and writes."""
    matched = pair.match(
        lambda policy: (
            ((r.source, dotted(r.object, r.field) if r.object else r.function, r.target), r)
            for r in policy.denials
        )
    )
    for (source, subject, target), (old, new) in matched.items():
        if not (old and new):
            rule = (new or old)[0]
            detail = "writes" if rule.object else f"calls to {target or 'any compartment'}"
            yield Change(
                verb(old, new), False, "denial", source, subject or "*", detail, rule.evidence
            )
