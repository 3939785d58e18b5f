"""Changes in what the policy covers, and in what it warns of."""

from collections.abc import Iterator

from bulkhead_policy.model import Compartment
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
