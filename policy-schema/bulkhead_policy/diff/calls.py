"""Changes in what may be called, and with which values."""

from collections.abc import Iterator
from functools import reduce

from bulkhead_policy import graph, ranges
from bulkhead_policy.model import Check, Gate, Pointer
from bulkhead_policy.text import dotted

from .change import Change, Pair, grew, verb


def _describe_gates(rows: list[Gate]) -> str:
    kinds = " and ".join(sorted({row.kind for row in rows}))
    rights = sorted({"switches rights" if row.switch else "keeps rights" for row in rows})
    return ", ".join([kinds, *rights, *([] if any(row.exact for row in rows) else ["widened"])])


def gates(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (
            ((g.source, g.target, pair.function(g.target, g.function, g.file)), g)
            for g in policy.gates
        )
    )
    for (source, target, function), (old, new) in matched.items():
        states = [_describe_gates(rows) for rows in (old, new) if rows]
        if old and new and states[0] == states[1]:
            continue
        # Without a switch the callee gains the caller's rights, and with one the caller gains
        # a way into the callee's. So a change in either direction is new privilege.
        widening = not {gate.switch for gate in new} <= {gate.switch for gate in old}
        detail = f"in {target}: {' -> '.join(states)}"
        at = (new or old)[0].evidence
        yield Change(verb(old, new), widening, "gate", source, function, detail, at)


def _allowed(rows: list[Check]) -> ranges.Ranges:
    return reduce(ranges.intersection, (row.ranges for row in rows))


def _describe_checks(rows: list[Check]) -> str:
    errors = sorted({f" or else {row.error}" for row in rows if row.error})
    types = sorted({f"{'s' if row.signed else 'u'}{row.width}" for row in rows})
    return f"{'/'.join(types)} {ranges.describe(_allowed(rows))}{''.join(errors)}"


def checks(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (
            (
                (
                    c.target,
                    pair.function(c.target, c.function, c.file),
                    c.value,
                    c.source,
                    c.origin,
                ),
                c,
            )
            for c in policy.checks
        )
    )
    # Under the source None are all gates to a function, as a check without a source holds for all.
    called = pair.match(
        lambda policy: (
            ((g.target, pair.function(g.target, g.function, g.file), source), g)
            for g in policy.gates
            for source in (g.source, None)
        )
    )
    for (target, function, value, source, origin), (old, new) in matched.items():
        states = [_describe_checks(rows) for rows in (old, new) if rows]
        if old and new and states[0] == states[1]:
            continue
        # A `bound` or `caller` check cannot stand in for a guard: the code has stopped checking.
        standing = [
            row
            for scope in {source, None}
            for stand_in in {origin, "guard", "rule"}
            for row in matched.get((target, function, value, scope, stand_in), ([], []))[1]
        ]
        old_gates, new_gates = called.get((target, function, source), ([], []))
        is_unreachable = bool(old_gates) and not new_gates
        is_looser = bool(old) and (not standing or grew(_allowed(old), _allowed(standing)))
        scope = f" from {source}" if source else ""
        yield Change(
            verb(old, new),
            is_looser and not is_unreachable,
            "check",
            target,
            function,
            f"{origin} on {value}{scope}: {' -> '.join(states)}",
            (new or old)[0].evidence,
        )


def pointers(pair: Pair) -> Iterator[Change]:
    def parts(rows: list[Pointer], with_targets: bool) -> dict[tuple[str, str], str]:
        found = {(name, "writes it"): " in constant tables" for r in rows for name in r.writers}
        for row in rows:
            found |= {(name, "writes it"): "" for name in row.writers if not row.constant}
            found |= {(name, "calls it"): "" for name in row.callers}
            for target in row.targets if with_targets else ():
                function = pair.function(target.compartment, target.function, target.file)
                found[target.compartment, f"it may hold {function}"] = ""
        return found

    matched = pair.match(
        lambda policy: (
            (dotted(pair.object(p.object, p.file), p.field), p) for p in policy.pointers
        )
    )
    for pointer, (old, new) in matched.items():
        # A pointer is listed once it crosses a boundary. Its targets are then no news.
        before, after = (parts(rows, bool(old and new)) for rows in (old, new))
        for key in before.keys() | after.keys():
            if before.get(key) != after.get(key):
                yield Change(
                    verb(key in before, key in after),
                    key in after and (key not in before or not after[key]),
                    "pointer",
                    key[0],
                    pointer,
                    " -> ".join(key[1] + side[key] for side in (before, after) if key in side),
                    (new or old)[0].evidence,
                )


def spaces(pair: Pair) -> Iterator[Change]:
    """Yield the calls whose cost changed. Grouping grants nothing, so none of them widens."""
    matched = pair.match(lambda policy: ((k, e) for k, e in graph.edges(policy).items() if e.gates))
    for (source, target), (old, new) in matched.items():
        if old and new and old[0].changes_space != new[0].changes_space:
            detail = f"calls {'now' if new[0].changes_space else 'no longer'} change space"
            yield Change("changed", False, "space", source, target, detail)
