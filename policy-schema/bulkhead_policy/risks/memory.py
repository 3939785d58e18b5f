"""Routes by a write: to what decides who is root, or to a function pointer.

A widened row weighs as much as an exact one, since the monitor lets both through.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bulkhead_policy.model import CORE, Grant, Placement, Pointer, Policy, Write
from bulkhead_policy.rights import PHRASES, Rights, Writer, covers
from bulkhead_policy.text import counted, listed

from . import row as rules
from . import targets
from .row import Risk
from .targets import Target

#: The share of a target's weight for writing it through the core, or where it lies in another
#: object; and for fields that decide nothing, though a list or a count there can be corrupted.
_INDIRECT, _MINOR = 0.6, 0.2
#: A checked pointer leaves a choice among its targets.
_POINTER, _FOR_EACH_DOUBLING = 30, 2


def _closing(writer: Writer, rows: Sequence[Write | Grant], has_key: bool) -> str | None:
    """Protection takes away keys, parts and holders, and a denial takes away rows."""
    writes = [row for row in rows if isinstance(row, Write)]
    text = rules.protect(writer.object) if has_key else ""
    text += rules.contradicted(next((row.evidence for row in writes if row.exact), None))
    fields = dict.fromkeys(row.field and row.field.partition(".")[0] for row in writes)
    for field in [None] if None in fields else fields:
        names = {"source": writer.compartment, "object": writes[0].object}
        text += rules.table("deny", **names, **({"field": field} if field else {}))
    return text or None


class _Needs:
    """The writes for which a module has a right that no row of the object explains."""

    def __init__(self, policy: Policy) -> None:
        placed = {(row.object, row.file): row for row in policy.objects}
        self._first: dict[tuple[str, str], Write] = {}
        for write in policy.writes:
            there = placed[write.object, write.file]
            for name in (write.object, *there.hosts, f"class {there.sharing_class}"):
                self._first.setdefault((write.compartment, name), write)

    def cause(self, writer: Writer, placed: Placement) -> Write | None:
        shared = [f"class {placed.sharing_class}"] if placed.sharing_class else []
        names = (*writer.through, placed.object, *shared)
        return next(filter(None, (self._first.get((writer.compartment, n)) for n in names)), None)


def _of_writer(
    rights: Rights,
    needs: _Needs,
    placed: Placement,
    target: Target,
    writer: Writer,
    holders: list[str],
) -> Risk:
    own = rights.rows(placed).get(writer.compartment, [])
    decisive = [r for r in own if covers(r, placed) or (r.field and target.is_decisive(r.field))]
    stores = [row for row in decisive if isinstance(row, Write)]
    way = rights.keys(placed).get(writer.compartment)
    fields = tuple(dict.fromkeys(row.field for row in decisive or own if row.field))
    subject = f"{placed.object}, which {target.what}"
    if way and way not in ("owner", "allocation"):
        share, reason = 1.0, f"by {PHRASES[way]}, it can write all of {subject}"
    elif stores:
        is_whole = any(covers(row, placed) for row in stores)
        share, reason = 1.0, f"it may write {'all' if is_whole else listed(fields)} of {subject}"
    elif way:
        share, reason = _INDIRECT, f"it can write its own instances of {subject}"
    elif decisive:
        share, reason = _INDIRECT, f"it may have the core write {subject}"
    elif holders:
        share, reason = _INDIRECT, f"within {listed(holders, 3)}, it can write {subject}"
    elif fields:
        share, reason = _MINOR, f"it may write only {listed(fields, 3)} of {subject}"
    else:
        share, reason = _MINOR, f"it can write some bytes of {subject}"
    cause = needs.cause(writer, placed)
    shown = stores or decisive or own or ([cause] if cause else [])
    has_key = way in ("class", "shared-key") or bool(writer.through and not decisive)
    has_key &= not placed.protected
    first = min(shown, key=lambda row: not (isinstance(row, Write) and row.exact), default=None)
    return Risk(
        round(share * target.weight),
        target.kind,
        writer.compartment,
        placed.object,
        reason,
        first.evidence if first else None,
        _closing(writer, (stores if way else own) if has_key else shown, has_key),
        fields,
    )


def objects(policy: Policy, rights: Rights) -> Iterator[Risk]:
    needs = _Needs(policy)
    for placed in policy.objects:
        known = targets.of_object(placed.object)
        if target := known or (targets.PROTECTED if placed.protected else None):
            holders: dict[str, list[str]] = defaultdict(list)
            for who, holder, is_whole in rights.around(placed):
                # The analysis lays a struct out in any untyped memory that a cast may lead to.
                holders[who] += [holder.object] * (is_whole and holder.kind != "allocation")
            for writer in rights.writers(placed):
                if (who := writer.compartment) not in (CORE, None if known else placed.owner):
                    yield _of_writer(rights, needs, placed, target, writer, holders[who])


def _worth(pointer: Pointer) -> tuple[int, str]:
    """Return a pointer's weight, and what it offers."""
    callees = ((targets.of_callee(t.function), t.function) for t in pointer.targets)
    powers = [(round(_INDIRECT * found.weight), name) for found, name in callees if found]
    weight = _POINTER + _FOR_EACH_DOUBLING * math.ceil(math.log2(len(pointer.targets) or 1))
    choice = f"any of {counted(len(pointer.targets), 'function')}"
    return max([(weight, choice), *((w, f"{choice}, such as {name}") for w, name in powers)])


def pointers(policy: Policy, rights: Rights) -> Iterator[Risk]:
    """Yield one row for each module and object, with the worst of the pointers there."""
    changing: dict[tuple[str, str | None], list[Pointer]] = defaultdict(list)
    for pointer in (row for row in policy.pointers if not row.constant and row.targets[1:]):
        changing[pointer.object, pointer.file].append(pointer)
    for placed in (row for row in policy.objects if (row.object, row.file) in changing):
        ranked = sorted(changing[placed.object, placed.file], key=_worth, reverse=True)
        keys = rights.keys(placed)
        for writer in (w for w in rights.writers(placed) if w.compartment != CORE):
            who = writer.compartment
            own = [row for row in rights.rows(placed).get(who, ()) if isinstance(row, Write)]
            mine = [
                (pointer, rows)
                for pointer in ranked
                for rows in [[row for row in own if _holds(row, pointer.offset)]]
                if set(pointer.callers) - {who} and (rows or who in keys)
            ]
            if not mine:
                continue
            (worst, _), stores = mine[0], [row for _, rows in mine for row in rows]
            weight, choice = _worth(worst)
            callers = listed([name for name in worst.callers if name != who], 3)
            yield Risk(
                weight,
                "code-pointer",
                who,
                placed.object,
                f"it can aim {worst.field or placed.object}, called by {callers}, at {choice}",
                stores[0].evidence if stores else worst.evidence,
                _closing(writer, stores, keys.get(who) in ("class", "shared-key")),
                tuple(pointer.field for pointer, _ in mine if pointer.field),
            )


def _holds(row: Write, offset: int) -> bool:
    return row.offset <= offset and (row.size is None or offset < row.offset + row.size)
