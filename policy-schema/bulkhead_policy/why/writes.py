"""Why a compartment can write an object or a field, or cannot."""

from collections.abc import Iterator

from bulkhead_policy import ranges
from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_policy.extents import enclosing, overlap, part
from bulkhead_policy.model import UNKNOWN, Compartment, Placement, Policy, Write
from bulkhead_policy.names import is_about, matches
from bulkhead_policy.nesting import Nesting, Span, span
from bulkhead_policy.text import counted, dotted, listed

from .explanation import (
    Answer,
    Step,
    blind_steps,
    denial_step,
    shortened,
    unseen,
)

#: The blind spots behind which a write may hide.
_HIDING = ("assembly", "binary-only", "untyped-write")
_WRITE_LABELS = ("write", "borrowed")


def known(policy: Policy) -> set[str]:
    """Return the names of the objects that can be asked about."""
    names = {row.object for row in policy.objects} | {row.object for row in policy.reads}
    names |= {row.object for row in policy.pointers}
    return names | {rule.object for rule in policy.denials if rule.object}


def answers(policy: Policy, asker: Compartment, name: str, field: str | None) -> list[Answer]:
    """Answer for the objects called `name`: those that `asker` can write, or else one."""
    placements: list[Placement | None] = [row for row in policy.objects if row.object == name]
    found = [_answer(policy, asker, name, field, placed) for placed in placements or [None]]
    if field and not any(step.label in _WRITE_LABELS for row in found for step in row.steps):
        _check_field(policy, name, field)
    if allowed := [answer for answer in found if answer.verdict == "yes"]:
        return allowed
    # Every module has a `__this_module`, and the answer for each would be the same.
    first, *rest = sorted(found, key=lambda answer: all(s.label != "rule" for s in answer.steps))
    also = [Step("likewise", f"{counted(len(rest), 'other object')} of this name")] if rest else []
    return [first._replace(steps=(*first.steps, *also))]


def _check_field(policy: Policy, name: str, field: str) -> None:
    """Refuse a field that no row names. A policy has no layouts, so it may be a mistyped one."""
    named = {row.field for row in policy.writes if row.object == name}
    named |= {row.field for row in policy.pointers if row.object == name}
    named |= {row.field for row in policy.denials if row.object == name}
    named |= {read for row in policy.reads if row.object == name for read in row.fields}
    fields = {path for given in named for path in enclosing(given) if path}
    if field not in fields and not any(given in enclosing(field) for given in named if given):
        hint = closest(field, fields) or f" Ask about {name!r} as a whole."
        raise BulkheadError(
            f"The policy has no field {field!r} of {name!r}: it lists only those that are used "
            f"across a boundary.{hint}"
        )


def _reaching(
    policy: Policy, placed: Placement, field: str | None
) -> tuple[list[Write], list[Write], bool]:
    """Return the writes that reach `field`, directly and through parts, and if its place is known.

    A write also reaches the other members of a union.
    """
    writes = [w for w in policy.writes if w.object == placed.object and w.file == placed.file]
    spans = {span(w) for w in writes if field and w.field and field in enclosing(w.field)}
    spans = spans or {span(w) for w in writes if field and w.field and w.field in enclosing(field)}

    def meets(bits: Span) -> bool:
        return any(bits[0] < high and low < bits[1] for low, high in spans)

    direct = [w for w in writes if overlap(part(w, placed), field) or meets(span(w))]
    inner = Nesting(policy).writes(placed) if placed.parts else ()
    nested = dict.fromkeys(write for write, bits in inner if not spans or meets(bits))
    return direct, list(nested), not field or bool(spans)


def _answer(
    policy: Policy, asker: Compartment, name: str, field: str | None, placed: Placement | None
) -> Answer:
    who, what = asker.name, dotted(name, field)
    writes, nested, is_located = _reaching(policy, placed, field) if placed else ([], [], True)
    inner = [write for write in nested if write.compartment == who]
    own = sorted((w for w in writes if w.compartment == who), key=lambda w: w.via is not None)
    reads = [
        dotted(name, read)
        for row in policy.reads
        if (row.compartment, row.object) == (who, name) and (not placed or row.file == placed.file)
        for read in row.fields or [""]
        if overlap(read or None, field)
    ]
    rules = [
        denial_step(rule)
        for rule in policy.denials
        if rule.object
        and is_about(rule.source, asker)
        and matches(rule.object.removeprefix("struct "), name.removeprefix("struct "))
        and (not field or any(matches(rule.field, path or "") for path in enclosing(field)))
    ]
    steps = [
        *shortened((_write_step(write) for write in own if write.via is None), "writes"),
        *shortened((_write_step(write) for write in own if write.via), "borrowed-writes"),
        *shortened((_part_step(write) for write in inner if not own), "writes"),
        *rules,
    ]
    if reads and not own:
        steps.append(Step("reads", f"{listed(reads)}; reads are not gated"))
    if others := sorted({write.compartment for write in writes} - {who}):
        steps.append(Step("others", f"written by {listed(others)}"))
    if placed:
        steps += _placement_steps(placed, who)
    steps += _pointer_steps(policy, name, field)
    if own:
        return Answer("yes", f"{who} may write {what}", tuple(steps))
    if placed and (cause := _open_to(placed, who)):
        return Answer("yes", f"{who} can write {what}: {cause}", tuple(steps))
    if inner and is_located:
        cause = "a struct that it writes lies there"
        return Answer("yes", f"{who} can write {what}: {cause}", tuple(steps))
    missing = f"{who} has no write to {what}"
    if any(write.compartment == who and write.object == UNKNOWN for write in policy.writes):
        steps.append(Step("widened", f"it also writes memory that has no name, as {UNKNOWN!r}"))
    steps += blind_steps(
        spot for spot in policy.blind_spots if spot.compartment == who and spot.kind in _HIDING
    )
    if cause := unseen(asker, "writes"):
        return Answer("unknown", f"{missing}, but {cause}", tuple(steps))
    if inner:
        return Answer("unknown", f"{missing}, but it may lie in one of these parts", tuple(steps))
    cause = "it only reads it" if reads else "the analysis found none"
    return Answer("no", f"{missing}: {'a rule denies it' if rules else cause}", tuple(steps))


def _open_to(placed: Placement, who: str) -> str | None:
    """Say what lets `who` write without a row of its own. A key opens whole objects."""
    if placed.owner == who:
        return "it owns the object"
    if who in placed.over_shared:
        return f"it needs no such write, but was merged into the class {placed.sharing_class}"
    if placed.mode == "share" and who in placed.members:
        return f"it needs no such write, but the class {placed.sharing_class} opens every field"
    if any(pair.target == who and pair.checks for pair in placed.pairs):
        return "it needs no such write, but a transfer hands it the whole page"
    return None


def _write_step(write: Write) -> Step:
    extent = "no fixed end" if write.size is None else counted(write.size, "byte")
    if write.bits:
        extent = f"{counted(write.bits[1], 'bit')} from bit {write.bits[0]}"
    notes = [
        f"{write.field or 'memory'} at offset {write.offset}, {extent}",
        *([f"by {write.via} with these rights"] if write.via else []),
        *(["per CPU"] if write.percpu else []),
        *([] if write.exact else ["widened"]),
        f"from {counted(write.sites, 'place')}",
    ]
    return Step("borrowed" if write.via else "write", ", ".join(notes), write.evidence)


def _part_step(write: Write) -> Step:
    return Step("part", f"it writes {dotted(write.object, write.field)}", write.evidence)


def _placement_steps(placed: Placement, who: str) -> Iterator[Step]:
    declared = f" of {placed.file}" if placed.file else ""
    yield Step("object", f"{placed.kind}{declared}, owned by {placed.owner}")
    yield Step("placement", f"{placed.mode}: {placed.reason}")
    if placed.protected:
        yield Step("protected", "it is never shared or transferred")
    if placed.hosts:
        yield Step("lies in", listed(placed.hosts))
    if placed.sharing_class:
        yield Step("class", f"{placed.sharing_class}; needed by {listed(placed.members)}")
    if placed.over_shared:
        yield Step("over-shared", f"with {listed(placed.over_shared)}")
    pairs = (
        Step("transfer", f"from {p.source}, at bytes {ranges.describe(p.checks) or 'none'}")
        for p in placed.pairs
        if p.target == who
    )
    yield from shortened(pairs, "transfers")
    sites = (
        Step("allocated", f"by {site.allocator}, as {site.mode}", site.evidence)
        for site in placed.sites
        if site.compartment == who
    )
    yield from shortened(sites, "transfers")


def _pointer_steps(policy: Policy, name: str, field: str | None) -> list[Step]:
    steps = (
        Step("pointer", f"{row.field or name} is called by {listed(row.callers)}", row.evidence)
        for row in policy.pointers
        if row.object == name and overlap(row.field, field)
    )
    return shortened(steps, "pointers")
