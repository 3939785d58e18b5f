"""Which bits of an object a compartment's rows let it store to.

This follows the monitor's rows.c step by step, with its limits. The monitor asks about one store,
and this about a whole field, so an answer comes with the distance for which it holds.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from . import ranges
from .model import Part, Placement, Policy, Write
from .nesting import Span, span

#: The monitor's limits for one address.
_DEEPEST, _MOST_VISITS = 16, 16384
#: The objects around a position, each with the bit in it.
_Way = tuple[tuple[str, str | None, int], ...]
#: An array whose elements are each written in part has a run for every field of every element.
_MOST_RUNS = 2048
_ENDLESS = 8 * 2**64

_Key = tuple[str, str | None]


class Cover(NamedTuple):
    """What the rows allow of some bits."""

    #: Inclusive ranges of bits.
    allowed: ranges.Ranges
    #: The rows that do so, some of them those of parts. None stands for a shared part.
    rows: tuple[Write | None, ...]
    has_gap: bool
    #: False if there were too many runs to look at all.
    is_complete: bool

    @property
    def is_full(self) -> bool:
        return self.is_complete and not self.has_gap and bool(self.allowed)


class _Run(NamedTuple):
    is_allowed: bool
    length: int
    row: Write | None = None

    def at_most(self, length: int) -> "_Run":
        return self._replace(length=min(self.length, length))


@dataclass
class _Query:
    who: str
    #: The size of the instance.
    room: int
    visits: int = 0


def _bits(placed: Placement) -> int:
    return _ENDLESS if placed.size is None else 8 * placed.size


def _reach(write: Write) -> tuple[int, int]:
    low, end = span(write)
    return low, int(min(end, _ENDLESS))


def _part_order(part: Part) -> tuple[object, ...]:
    return part.offset, part.count is None, part.count or 0, part.object, part.file or ""


class Stores:
    """Applies a policy's writes, those of parts included."""

    def __init__(self, policy: Policy) -> None:
        self._objects = {(row.object, row.file): row for row in policy.objects}
        self._parts = {(p.object, p.file) for row in policy.objects for p in row.parts}
        self._writes: dict[tuple[str, _Key], list[Write]] = defaultdict(list)
        for write in policy.writes:
            self._writes[write.compartment, (write.object, write.file)].append(write)

    def can_name(self, placed: Placement) -> bool:
        """Say whether the monitor can get from an address to this object, and so to its rows."""
        if placed.kind != "buffer":
            return placed.kind != "unknown"
        is_pages = placed.mode in ("share", "transfer") and not placed.object.startswith("*")
        return is_pages or bool(placed.sites) or (placed.object, placed.file) in self._parts

    def cover(self, who: str, placed: Placement, spans: Iterable[Span]) -> Cover:
        """Look at some bits of the smallest instance."""
        allowed: list[tuple[int, int]] = []
        rows: dict[Write | None, None] = {}
        has_gap, budget = False, _MOST_RUNS
        for bit, end in sorted(spans):
            stop = int(min(end, _ENDLESS))
            while bit < stop:
                if not (budget := budget - 1):
                    return Cover(ranges.union(allowed), tuple(rows), has_gap, is_complete=False)
                query = _Query(who, _bits(placed))
                run = self._in_elements(placed, bit, query).at_most(stop - bit)
                if run.is_allowed:
                    allowed.append((bit, bit + run.length - 1))
                    rows[run.row] = None
                has_gap |= not run.is_allowed
                bit += run.length
        return Cover(ranges.union(allowed), tuple(rows), has_gap, is_complete=True)

    def _in_elements(self, placed: Placement, bit: int, query: _Query) -> _Run:
        """Memory may also be an array of the object."""
        run, size = self._in_object(placed, bit, query, ()), _bits(placed) or 8
        if run.is_allowed:
            return run
        if bit < size:
            return run.at_most(size - bit)
        again = self._in_array(placed, bit, _ENDLESS, query, ())
        return again if again.is_allowed else again.at_most(run.length)

    def _in_array(self, element: Placement, bit: int, count: int, query: _Query, way: _Way) -> _Run:
        size = _bits(element) or 8
        run = self._in_object(element, bit % size, query, way).at_most(size - bit % size)
        # What holds for all of one element holds for all that follow.
        return run._replace(length=count * size - bit) if run.length == size else run

    def _in_object(self, placed: Placement, bit: int, query: _Query, way: _Way) -> _Run:
        step = (placed.object, placed.file, bit)
        if len(way) > _DEEPEST or step in way:
            return _Run(False, _ENDLESS)
        query.visits += 1
        if query.visits > _MOST_VISITS + 1:
            return _Run(False, _ENDLESS)
        if placed.mode == "share" and query.who in placed.members:
            return _Run(True, _ENDLESS)
        gap = _ENDLESS
        for write in self._writes.get((query.who, (placed.object, placed.file)), ()):
            low, high = _reach(write)
            if low <= bit < high:
                return _Run(True, high - bit, write)
            gap = min(gap, low - bit) if bit < low else gap
        for part in sorted(placed.parts, key=_part_order):
            run = self._in_part(placed, part, bit, query, (*way, step))
            if run.is_allowed:
                return run
            gap = min(gap, run.length)
        return _Run(False, gap)

    def _in_part(self, host: Placement, part: Part, bit: int, query: _Query, way: _Way) -> _Run:
        inner = self._objects[part.object, part.file]
        size, end, within = _bits(inner) or 8, _bits(host), bit - 8 * part.offset
        if within < 0:
            return _Run(False, -within)
        # A larger struct that starts with this one counts only where it fits.
        if size > max(end, query.room) and bit < end:
            return _Run(False, end - bit)
        count = _ENDLESS if part.count is None else part.count
        if within // size < count:
            return self._in_array(inner, within, count, query, way)
        # The last one may run on in a flexible array.
        if host.size is None or 8 * part.offset + size >= end:
            return self._in_object(inner, within, query, way)
        return _Run(False, _ENDLESS)
