"""How much of an object or a field a compartment can write, and by what right."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from bulkhead_policy import ranges
from bulkhead_policy.extents import overlap
from bulkhead_policy.model import CORE, Placement, Write
from bulkhead_policy.nesting import Span
from bulkhead_policy.stores import Cover, Stores

from .fields import Fields

_MOST_RANGES = 6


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


def _has_own_key(placed: Placement, who: str) -> bool:
    """An owner needs no row, but for instances that another allocates or the monitor guards."""
    if placed.owner != who or (placed.kind == "buffer" and placed.mode == "mediate"):
        return False
    # A module's caches have the core's key, and for what is protected there only rows count.
    is_guarded = placed.protected and who != CORE and bool(placed.sites)
    return not is_guarded and all(site.compartment == who for site in placed.sites)


def _open_to(placed: Placement, who: str) -> str:
    """Say what lets `who` write without a row of its own. A key opens whole objects."""
    if _has_own_key(placed, who) or (placed.owner == who and placed.mode == "transfer"):
        return "it owns the object"
    if who in placed.over_shared:
        return f"it needs no such write, but was merged into the class {placed.sharing_class}"
    if placed.mode == "share" and who in placed.members:
        return f"it needs no such write, but the class {placed.sharing_class} opens every field"
    if any(pair.target == who and pair.checks for pair in placed.pairs):
        return "it needs no such write, but a transfer hands it the whole page"
    return ""


def _described(bits: Iterable[tuple[int, float]]) -> str:
    """Write inclusive ranges of bits, as bytes if they are whole ones."""
    spans = sorted(bits)
    is_bytes = all(low % 8 == 0 and (high >= 2**64 or high % 8 == 7) for low, high in spans)
    unit = 8 if is_bytes else 1
    texts = [
        f"{low // unit} on"
        if high >= 2**64
        else ranges.describe([(low // unit, int(high) // unit)])
        for low, high in spans[:_MOST_RANGES]
    ]
    more = " and more" if spans[_MOST_RANGES:] else ""
    return f"{'bytes' if is_bytes else 'bits'} {', '.join(texts)}{more}"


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
        found = _partly(within, inner) if within.allowed else Reach("none")
        if stores.cover(who, placed, inner, by_word=True).allowed != within.allowed:
            aside = "a bit field that it writes shares the word, all of which the monitor opens"
            return found._replace(aside=aside)
        return found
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


def find(stores: Stores, who: str, placed: Placement, fields: Fields, field: str | None) -> Reach:
    """Judge a field that the policy names, or else the whole object."""
    if field:
        found = _of_field(stores, who, placed, fields, field)
    else:
        found = _of_object(stores, who, placed)
    if not stores.can_name(placed):
        return found if found.extent == "none" else Reach("unnamed", found.rows)
    if cause := _open_to(placed, who):
        return Reach("all", found.rows, cause)
    # The monitor judges a page by the pairs alone.
    if placed.kind == "buffer" and placed.mode == "transfer":
        return Reach("none")
    if any(site.compartment == who for site in placed.sites) and found.extent != "all":
        aside = "it needs no row for the instances that have its key, which it allocates itself"
        return found._replace(extent=found.extent if field else "some", aside=aside)
    return found
