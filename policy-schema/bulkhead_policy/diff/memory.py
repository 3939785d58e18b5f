"""Changes in what may be written, and in where objects live."""

import math
from collections.abc import Iterator

from bulkhead_policy import ranges
from bulkhead_policy.extents import UNNAMED, enclosing, part
from bulkhead_policy.model import Placement, Policy, Write
from bulkhead_policy.nesting import Nesting
from bulkhead_policy.rights import PHRASES, Rights, Writer
from bulkhead_policy.text import counted, dotted

from .change import Change, Pair, grew, verb

#: From the tightest to the loosest.
_MODES = ("private", "mediate", "transfer", "share")
_INDIRECT = {"part", "holder"}


def _placements(pair: Pair) -> dict[str, tuple[list[Placement], list[Placement]]]:
    return pair.match(lambda policy: ((pair.object(o.object, o.file), o) for o in policy.objects))


def objects(pair: Pair) -> Iterator[Change]:
    for name, (old, new) in _placements(pair).items():
        states = [row.mode + (", protected" if row.protected else "") for row in old + new]
        if old and new:
            if states[0] == states[1]:
                continue
            is_looser = _MODES.index(new[0].mode) > _MODES.index(old[0].mode)
            widening = is_looser or old[0].protected > new[0].protected
        else:
            # With no other writer, only its protection can have put the object into the policy.
            widening = any(row.protected and len(row.members) == 1 for row in old)
        owner = (new or old)[0].owner
        yield Change(verb(old, new), widening, "object", owner, name, " -> ".join(states))


def access(pair: Pair) -> Iterator[Change]:
    """Yield the changes in who can write each object at all, and by what right."""

    def writers(policy: Policy) -> Iterator[tuple[tuple[str, str], Writer]]:
        rights = Rights(policy)
        for writer in (writer for row in policy.objects for writer in rights.writers(row)):
            yield (pair.object(writer.object, writer.file), writer.compartment), writer

    placements = _placements(pair)
    kept = {row.name for row in pair.old.compartments} & {row.name for row in pair.new.compartments}
    for (name, who), (old, new) in pair.match(writers).items():
        before, after = (sorted((row.by[0], row.whole) for row in rows) for rows in (old, new))
        ways = {way for way, _ in before + after}
        # What comes and goes with an object or a compartment is no news.
        is_implied = ways <= {"owner", *_INDIRECT} and not all(placements[name])
        is_implied |= ways <= _INDIRECT and who not in kept
        if before != after and not is_implied:
            states = (f"{'all' if all_ else 'some'} by {PHRASES[w]}" for w, all_ in before + after)
            most = [max((1 + row.whole for row in rows), default=0) for rows in (old, new)]
            widening = most[1] > most[0] or ("owner", True) in set(after) - set(before)
            yield Change(verb(old, new), widening, "access", who, name, " -> ".join(states))


def _extent(field: str | None, rows: list[Write]) -> float:
    """Measure what is written. The size of a named field is layout, and so counts as 0."""
    if any(row.size is None for row in rows):
        return math.inf
    spans = ranges.union((row.offset, row.offset + (row.size or 1) - 1) for row in rows)
    return sum(high - low + 1 for low, high in spans) if field == UNNAMED else 0


def _describe_writes(field: str | None, rows: list[Write]) -> str:
    extent = _extent(field, rows)
    notes = [
        "own code" if any(row.via is None for row in rows) else "borrowed",
        "no fixed end" if extent == math.inf else extent and counted(int(extent), "byte"),
        not any(row.exact for row in rows) and "widened",
    ]
    return ", ".join(note for note in notes if isinstance(note, str))


def writes(pair: Pair) -> Iterator[Change]:
    def keyed(policy: Policy) -> Iterator[tuple[tuple[str, str, str | None], Write]]:
        placed = {(row.object, row.file): row for row in policy.objects}
        for row in policy.writes:
            field = part(row, placed[row.object, row.file])
            yield (row.compartment, pair.object(row.object, row.file), field), row

    matched, placements = pair.match(keyed), _placements(pair)
    for (compartment, name, field), (old, new) in matched.items():
        states = [_describe_writes(field, rows) for rows in (old, new) if rows]
        if old and new and states[0] == states[1]:
            continue
        is_covered = any(
            matched.get((compartment, name, outer), ([], []))[0] for outer in enclosing(field)[1:]
        ) or (bool(old) and _extent(field, new) <= _extent(field, old))
        # An owner's writes are listed once others write the object, but it could always make them.
        before, after = placements[name]
        is_covered |= all(row.members == (compartment,) for row in before) and any(
            row.owner == compartment for row in after
        )
        yield Change(
            verb(old, new),
            bool(new) and not is_covered,
            "write",
            compartment,
            dotted(name, field),
            " -> ".join(states),
            (new or old)[0].evidence,
        )


def grants(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (
            (
                (row.compartment, dotted(pair.object(row.object, row.file), row.field), row.right),
                row,
            )
            for row in policy.grants
        )
    )
    for (compartment, subject, right), (old, new) in matched.items():
        if not (old and new):
            detail = "may free it" if right == "free" else "may have it written"
            at = (new or old)[0].evidence
            yield Change(verb(old, new), bool(new), "grant", compartment, subject, detail, at)


def parts(pair: Pair) -> Iterator[Change]:
    """Yield the structs that come to lie in an object, where their rows then hold too."""
    matched = pair.match(
        lambda policy: (
            ((pair.object(row.object, row.file), pair.object(p.object, p.file)), (row.owner, p))
            for row in policy.objects
            for p in row.parts
        )
    )
    nesting = Nesting(pair.new)
    for (name, inner), (old, new) in matched.items():
        before, after = (
            sum(math.inf if p.count is None else p.count for _, p in rows) for rows in (old, new)
        )
        if before != after:
            owner, example = (new or old)[0]
            widening = after > before and bool(nesting.writers(example) - {owner})
            counts = ("any number" if n == math.inf else f"{n}" for n in (before, after) if n)
            detail = f"holds {inner}: {' -> '.join(counts)}"
            yield Change(verb(old, new), widening, "part", owner, name, detail)


def transfers(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (
            ((pair.object(row.object, row.file), p.source, p.target), (row.kind, p.checks))
            for row in policy.objects
            for p in row.pairs
        )
    )
    same_layouts = pair.old.fingerprint == pair.new.fingerprint
    for (name, source, target), (old, new) in matched.items():
        before, after = (ranges.union(r for _, rs in rows for r in rs) for rows in (old, new))
        detail = f"from {source}"
        if old and new:
            # Ranges in a struct move with its layout, and then the writes tell what changed.
            if before == after or not (same_layouts or new[0][0] == "buffer"):
                continue
            spelt = (ranges.describe(side) or "none" for side in (before, after))
            detail += f", at bytes {' -> '.join(spelt)}"
        widening = not old or grew(before, after)
        yield Change(verb(old, new), widening, "transfer", target, name, detail)


def allocations(pair: Pair) -> Iterator[Change]:
    """Yield the functions whose allocations go to other memory than before."""
    matched = pair.match(
        lambda policy: (
            ((pair.object(row.object, row.file), site.compartment, site.evidence.function), site)
            for row in policy.objects
            for site in row.sites
        )
    )
    for (name, compartment, function), (old, new) in matched.items():
        before, after = (sorted({_MODES.index(s.mode) for s in sites}) for sites in (old, new))
        if old and new and before != after:
            states = (" and ".join(_MODES[rank] for rank in side) for side in (before, after))
            detail = f"in {function or 'its code'}: {' -> '.join(states)}"
            widening = after[-1] > before[-1] or after[0] > before[0]
            at = new[0].evidence
            yield Change("changed", widening, "allocation", compartment, name, detail, at)


def reads(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (
            ((row.compartment, dotted(pair.object(row.object, row.file), field)), row)
            for row in policy.reads
            for field in row.fields or [""]
        )
    )
    for (compartment, subject), (old, new) in matched.items():
        if not (old and new):
            yield Change(verb(old, new), False, "read", compartment, subject, "not gated")
