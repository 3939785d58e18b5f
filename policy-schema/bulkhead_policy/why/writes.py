"""Why a compartment can write an object or a field, or cannot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bulkhead_policy import ranges
from bulkhead_policy.extents import enclosing, overlap, part
from bulkhead_policy.model import UNKNOWN, Compartment, Placement, Policy, Write
from bulkhead_policy.names import is_about, matches
from bulkhead_policy.rights import PHRASES, Rights, Way, Writer
from bulkhead_policy.stores import Stores
from bulkhead_policy.text import counted, dotted, listed

from . import reach
from .explanation import (
    Answer,
    Step,
    blind_steps,
    denial_step,
    shortened,
    unseen,
)
from .fields import Fields, unlisted
from .reach import Reach

#: The blind spots behind which a write may hide.
_HIDING = ("assembly", "binary-only", "untyped-write")
#: The steps that set one object's answer apart from those of its namesakes.
_TELLING = ("rule", "write", "borrowed", "part")
_DOUBTS = {
    "unsure": "{who} has writes that may cover {what}, but no row says where all of it lies",
    "unnamed": "{who} has a write to {what}, but the monitor cannot tell which memory that is",
}


def known(policy: Policy) -> set[str]:
    """Return the names of the objects that can be asked about."""
    names = {row.object for row in policy.objects} | {row.object for row in policy.reads}
    names |= {row.object for row in policy.pointers}
    return names | {rule.object for rule in policy.denials if rule.object}


def answers(policy: Policy, asker: Compartment, name: str, field: str | None) -> list[Answer]:
    """Answer for the objects called `name`: those that `asker` can write, or else one."""
    placements: list[Placement | None] = [row for row in policy.objects if row.object == name]
    candidates = [(placed, Fields(policy, name, placed)) for placed in placements or [None]]
    having = [pair for pair in candidates if not field or field in pair[1].names]
    if field and not having:
        # The inputs that only read a variable may not know its file.
        anywhere = Fields(policy, name, None)
        if field not in anywhere.names:
            raise unlisted(name, field, anywhere)
    stores, rights, found = Stores(policy), Rights(policy), []
    for placed, fields in having or candidates:
        reached: dict[str, Reach] = {}
        others = []
        for writer in rights.writers(placed) if placed else ():
            assert placed
            who = writer.compartment
            if who == asker.name or (field and not writer.whole):
                reached[who] = reach.find(stores, rights, writer, placed, fields, field)
            if who != asker.name and (who not in reached or reached[who].extent != "none"):
                others.append(writer)
        own = reached.get(asker.name, Reach("none"))
        found.append(_answer(policy, asker, name, field, placed, own, others))
    if allowed := [answer for answer in found if answer.verdict == "yes"]:
        closed = counted(len(found) - len(allowed), "other object")
        also = [Step("but not", f"{closed} of this name")] if len(found) > len(allowed) else []
        return [*allowed[:-1], allowed[-1]._replace(steps=(*allowed[-1].steps, *also))]
    # Every module has a `__this_module`, and the answer for each would be the same.
    first, *rest = sorted(found, key=lambda row: all(s.label not in _TELLING for s in row.steps))
    also = [Step("likewise", f"{counted(len(rest), 'other object')} of this name")] if rest else []
    return [first._replace(steps=(*first.steps, *also))]


def _answer(
    policy: Policy,
    asker: Compartment,
    name: str,
    field: str | None,
    placed: Placement | None,
    reached: Reach,
    others: list[Writer],
) -> Answer:
    who, what = asker.name, dotted(name, field)
    writes = [w for w in policy.writes if placed and (w.object, w.file) == (name, placed.file)]
    meeting = [w for w in writes if placed and overlap(part(w, placed), field)]
    own = [w for w in writes if w.compartment == who and (w in reached.rows or w in meeting)]
    inner = [write for write in reached.rows if write not in own]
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
        *shortened(map(_part_step, inner), "writes"),
        *rules,
    ]
    if reached.aside:
        steps.append(Step("however", reached.aside))
    if reads and not own:
        steps.append(Step("reads", f"{listed(reads)}; reads are not gated"))
    steps += _other_steps(others)
    if placed:
        steps += _placement_steps(placed, who)
    steps += _pointer_steps(policy, name, field)
    if allowed := _allowed(who, what, field, reached, bool(own) and not reached.is_in_holders):
        return Answer("yes", allowed, tuple(steps))
    if any(write.compartment == who and write.object == UNKNOWN for write in policy.writes):
        steps.append(Step("widened", f"it also writes memory that has no name, as {UNKNOWN!r}"))
    steps += blind_steps(
        spot for spot in policy.blind_spots if spot.compartment == who and spot.kind in _HIDING
    )
    if reached.extent in _DOUBTS:
        return Answer("unknown", _DOUBTS[reached.extent].format(who=who, what=what), tuple(steps))
    missing = f"{who} has no write to {what}"
    if reached.extent == "some":
        missing = f"{who} may write only part of {what}"
        steps.insert(0, Step("covered", reached.covered))
    if cause := unseen(asker, "writes"):
        return Answer("unknown", f"{missing}, but {cause}", tuple(steps))
    cause = reached.covered or ("it only reads it" if reads else "the analysis found none")
    return Answer("no", f"{missing}: {'a rule denies it' if rules else cause}", tuple(steps))


def _allowed(who: str, what: str, field: str | None, reached: Reach, has_row: bool) -> str:
    """Sum up a yes. A field must be open in every byte, and an object in any."""
    if reached.extent != "all" and (field or reached.extent != "some"):
        return ""
    extent = "" if reached.extent == "all" else ", in part"
    if has_row:
        return f"{who} may write {what}{extent}"
    cause = reached.cause or "a struct that it writes lies there"
    return f"{who} can write {what}{extent}: {cause}"


def _other_steps(others: Iterable[Writer]) -> Iterator[Step]:
    """Name every one, under its widest right."""
    names: dict[Way, list[str]] = defaultdict(list)
    for writer in others:
        names[writer.by[0]].append(writer.compartment)
    for way in (way for way in PHRASES if way in names):
        yield Step("others", f"by {PHRASES[way]}: {', '.join(names[way])}")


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
        yield Step("class", placed.sharing_class)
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
