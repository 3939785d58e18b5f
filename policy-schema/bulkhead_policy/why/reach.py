"""How much of an object or a field a compartment can write, and by what right."""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

from bulkhead_policy import ranges
from bulkhead_policy.extents import overlap
from bulkhead_policy.model import Placement, Write
from bulkhead_policy.nesting import Span
from bulkhead_policy.rights import Rights, Way, Writer
from bulkhead_policy.stores import Cover, Stores
from bulkhead_policy.text import listed

from .fields import Fields


class Reach(NamedTuple):
    #: `unsure` is for rows that may cover all of it, and `unnamed` for rows that cannot apply.
    extent: Literal["all", "some", "none", "unsure", "unnamed"]
    #: The rows that reach it, be they the object's or a part's.
    rows: tuple[Write, ...] = ()
    #: What opens all of it, if no row does.
    cause: str = ""
    #: For `some`, which bytes.
    covered: str = ""
    #: What the monitor lets through all the same.
    aside: str = ""
    #: It holds only for the instances that lie in other objects.
    is_in_holders: bool = False


#: A key opens whole objects.
_CAUSES: dict[Way, str] = {
    "owner": "it owns the object",
    "class": "it needs no such write, but the class {} opens every field",
    "shared-key": "it needs no such write, but shares the key of {}",
    "transfer": "it needs no such write, but a transfer hands it the whole page",
}


def _described(bits: Iterable[tuple[int, float]]) -> str:
    """Write inclusive ranges of bits, as bytes if they are whole ones."""
    spans = sorted(bits)
    is_bytes = all(low % 8 == 0 and (high >= 2**64 or high % 8 == 7) for low, high in spans)
    unit = 8 if is_bytes else 1
    texts = [
        f"{low // unit} on"
        if high >= 2**64
        else ranges.describe([(low // unit, int(high) // unit)])
        for low, high in spans
    ]
    return f"{'bytes' if is_bytes else 'bits'} {listed(texts, 6)}"


def _partly(cover: Cover, spans: Iterable[Span]) -> Reach:
    whole = _described((low, end - 1) for low, end in spans)
    return Reach("some", _rows(cover), covered=f"{_described(cover.allowed)} of {whole}")


def _rows(cover: Cover) -> tuple[Write, ...]:
    return tuple(filter(None, cover.rows))


def _of_object(stores: Stores, who: str, placed: Placement) -> Reach:
    whole = [(0, 8 * placed.size if placed.size else math.inf)]
    anywhere = stores.cover(who, placed, [(0, math.inf)])
    if stores.cover(who, placed, whole).is_full:
        return Reach("all", _rows(anywhere))
    return Reach("some" if anywhere.allowed else "none", _rows(anywhere))


def _of_field(stores: Stores, who: str, placed: Placement, fields: Fields, field: str) -> Reach:
    inner, outer = fields.locate(field)
    within, around = stores.cover(who, placed, inner), stores.cover(who, placed, outer)
    if around.is_full:
        return Reach("all", _rows(around))
    if within.has_gap:
        return _partly(within, inner) if within.allowed else Reach("none")
    if inner:
        return Reach("unsure", _rows(within))
    # The row of another field says nothing of this one, though a union may hold both.
    key = (placed.object, placed.file)
    rows = [
        row
        for row in around.rows
        if not row or (row.object, row.file) != key or overlap(row.field, field)
    ]
    return Reach("unsure" if rows else "none", tuple(filter(None, rows)))


def _cause(placed: Placement, way: Way) -> str:
    if way == "shared-key":
        held = f"the class {placed.sharing_class}" if placed.sharing_class else "its memory"
        return _CAUSES[way].format(held)
    return _CAUSES.get(way, "").format(placed.sharing_class)


def _in_holders(
    stores: Stores, rights: Rights, who: str, placed: Placement, spans: Collection[Span]
) -> Iterator[str]:
    """Yield the objects in which it can write all of some bits of the struct."""
    for holder, places in rights.places(placed):
        moved = ([(8 * low + a, 8 * low + b) for a, b in spans] for low, _ in places)
        if who in rights.keys(holder) or any(stores.cover(who, holder, x).is_full for x in moved):
            yield holder.object


def find(
    stores: Stores,
    rights: Rights,
    writer: Writer,
    placed: Placement,
    fields: Fields,
    field: str | None,
) -> Reach:
    """Judge a field that the policy names, or else the whole object."""
    who, way = writer.compartment, writer.by[0]
    if field:
        found = _of_field(stores, who, placed, fields, field)
    else:
        found = _of_object(stores, who, placed)
    if not stores.can_name(placed):
        return found if found.extent == "none" else Reach("unnamed", found.rows)
    if cause := _cause(placed, way):
        return Reach("all", found.rows, cause)
    if found.extent == "all":
        return found
    if way == "allocation":
        aside = "it needs no row for the instances that have its key, which it allocates itself"
        extent = found.extent if field else "some"
        return found._replace(extent=extent, aside=aside, cause="it allocates some")
    spans = fields.locate(field).outer if field else [(0, 8 * (placed.size or 1))]
    if "holder" in writer.by and (holders := [*_in_holders(stores, rights, who, placed, spans)]):
        cause = f"it can write those that lie in {listed(holders)}"
        return Reach("all", cause=cause, is_in_holders=True)
    lengths = (end - low for _, places in rights.places(placed) for low, end in places)
    if field and "holder" in writer.by and any(length != placed.size for length in lengths):
        return found._replace(extent="unsure")
    if not field and found.extent == "none":
        others = writer.through and f"its rights to {listed(writer.through)} reach some bytes"
        return Reach("some", cause=others or "it may have a gated function write it")
    return found
