"""Everyone whom the monitor would let write an object, and by what right.

Every tool that says who can write asks this. Where instances differ, it counts the widest.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from . import knowledge
from .model import CORE, Evidence, Grant, Part, Placement, Policy, Record, Write

#: docs/review.md says what each means.
Way = Literal[
    "owner", "allocation", "class", "shared-key", "transfer", "row", "grant", "part", "holder"
]
#: Follows "by".
PHRASES: dict[Way, str] = {
    "owner": "owning it",
    "allocation": "allocating some",
    "class": "its class",
    "shared-key": "a shared key",
    "transfer": "a transfer",
    "row": "a row",
    "grant": "a grant",
    "part": "a row for a struct in it",
    "holder": "a right to what holds it",
}

_Key = tuple[str, str | None]
_Bytes = tuple[int, float]
#: A holder with the struct in more places than this counts as a whole.
_MOST_PLACES = 64
_ALL: _Bytes = (0, math.inf)


class Writer(Record, frozen=True):
    """One compartment that can write one object."""

    compartment: str
    object: str
    file: str | None
    by: tuple[Way, ...]
    #: It can write every byte of an instance, and not only some fields.
    whole: bool
    #: Those that its own rows and grants name.
    fields: tuple[str, ...]
    #: The structs in it, and the objects around it, by which it gets there.
    through: tuple[str, ...]
    #: The first write that it needs, if it needs any.
    evidence: Evidence | None


def _key(row: Placement | Write | Grant | Part) -> _Key:
    return row.object, row.file


def _bytes(row: Write | Grant) -> _Bytes:
    return row.offset, math.inf if row.size is None else row.offset + row.size


def _runs_on(holder: Placement, part: Part, inner: Placement) -> bool:
    return holder.size is None or part.offset + (inner.size or 1) >= holder.size


def _repeated(part: Part, size: int | None, place: _Bytes) -> list[_Bytes]:
    """Move some bytes of a part to each of its elements. A long array counts as a whole."""
    if part.count == 1 or (part.count and size and part.count <= _MOST_PLACES):
        starts = (part.offset + n * (size or 0) for n in range(part.count))
        return [(start + place[0], start + place[1]) for start in starts]
    return [(part.offset, part.offset + (part.count * size if part.count and size else math.inf))]


def covers(row: Write | Grant, placed: Placement) -> bool:
    """Say whether a row is for all of its object."""
    return not row.field and not row.offset and row.size in (None, placed.size)


def _has_own_key(placed: Placement) -> bool:
    """An owner needs no row, but for instances that another allocates or the monitor guards."""
    if placed.mode == "transfer":
        return True
    # A module's caches have the core's key, and for what is protected there only rows count.
    is_guarded = placed.protected and placed.owner != CORE and bool(placed.sites)
    is_pointer = placed.kind == "buffer" and placed.mode == "mediate"
    is_sole = all(site.compartment == placed.owner for site in placed.sites)
    return is_sole and not is_guarded and not is_pointer


class Rights:
    """Answers for the objects of one policy."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._objects = {_key(row): row for row in policy.objects}
        self._rows: dict[_Key, dict[str, list[Write | Grant]]] = defaultdict(dict)
        rows: list[Write | Grant] = [
            *policy.writes,
            *(g for g in policy.grants if g.right == "hand"),
        ]
        for row in rows:
            self._rows[_key(row)].setdefault(row.compartment, []).append(row)
        self._everyone = [row.name for row in policy.compartments]
        allocators = knowledge.allocators(policy.made_by.allocators)
        self._unkeyed = {row.function for row in allocators if row.memory in ("cached", "other")}
        self._starts: dict[tuple[_Key, float], list[tuple[str, str]]] = {}
        self._keys: dict[_Key, dict[str, Way]] = {}

    @cached_property
    def _holders(self) -> dict[_Key, list[tuple[Placement, Part]]]:
        found = defaultdict(list)
        # In one order, since the first `_MOST_PLACES` count.
        for row in sorted(self._policy.objects, key=lambda row: (row.object, str(row.file))):
            parts = (part for part in row.parts if part.count != 0)
            for part in sorted(parts, key=lambda part: (part.offset, part.count or 0)):
                found[_key(part)].append((row, part))
        return found

    def keys(self, placed: Placement) -> dict[str, Way]:
        """Return those who need no row, since whole instances have a key of theirs."""
        if (key := _key(placed)) not in self._keys:
            found: dict[str, Way] = {}
            if placed.object in knowledge.DATA["objects"]["common"]:
                found |= dict.fromkeys(self._everyone, "shared-key")
            # The core has every class's key, and what some allocators return keeps its own.
            is_cores = placed.sharing_class or any(
                site.allocator in self._unkeyed for site in placed.sites
            )
            if is_cores and CORE in self._everyone:
                found[CORE] = "shared-key"
            found |= {site.compartment: "allocation" for site in placed.sites}
            found |= dict.fromkeys(placed.over_shared, "shared-key")
            found |= dict.fromkeys(placed.members if placed.mode == "share" else (), "class")
            found |= {pair.target: "transfer" for pair in placed.pairs if pair.checks}
            if _has_own_key(placed):
                found[placed.owner] = "owner"
            self._keys[key] = found
        return self._keys[key]

    def rows(self, placed: Placement) -> dict[str, list[Write | Grant]]:
        """Return each compartment's rows for the object itself."""
        # The monitor judges a page by the pairs alone.
        if placed.kind == "buffer" and placed.mode == "transfer":
            keys = self.keys(placed)
            return {who: rows for who, rows in self._rows[_key(placed)].items() if who in keys}
        return self._rows[_key(placed)]

    def _writing(self, inner: Placement, limit: float) -> list[tuple[str, str]]:
        """Return who has a row for the first bytes of a struct, each with the struct's name."""
        if (key := (_key(inner), limit)) not in self._starts:
            rows = self._rows[key[0]].items()
            found = [who for who, own in rows if any(row.offset < limit for row in own)]
            found += inner.members if inner.mode == "share" else ()
            self._starts[key] = [(who, inner.object) for who in found]
        return self._starts[key]

    def _inside(self, placed: Placement) -> Iterator[tuple[str, str]]:
        """Yield who has a row for which struct in it, at any depth."""
        # A struct's tail, or a larger struct that starts with it, counts only where it has room.
        work, room = [(placed, math.inf)], {_key(placed): math.inf}
        for outer, limit in work:
            for part in outer.parts:
                inner, left = self._objects[_key(part)], limit - part.offset
                if not _runs_on(outer, part, inner):
                    left = min(left, inner.size or 1)
                if part.count != 0 and left > room.get(_key(part), 0):
                    room[_key(part)] = left
                    work.append((inner, left))
                    yield from self._writing(inner, left)

    def places(self, placed: Placement) -> list[tuple[Placement, set[_Bytes]]]:
        """Return where it lies in each object that holds it, at any depth."""
        found: dict[_Key, set[_Bytes]] = defaultdict(set)
        work: list[tuple[Placement, _Bytes]] = [(placed, (0, placed.size or math.inf))]
        for inner, (low, end) in work:
            for holder, part in self._holders.get(_key(inner), ()):
                fits = inner is placed or end <= (inner.size or math.inf) or (low, end) == _ALL
                is_behind = low >= (inner.size or 0) and _runs_on(holder, part, inner)
                if holder is placed or not (fits or is_behind):
                    continue
                known = found[_key(holder)]
                for place in _repeated(part, inner.size, (low, end)):
                    place = place if len(known) < _MOST_PLACES else _ALL
                    if place not in known and _ALL not in known:
                        known.add(place)
                        work.append((holder, place))
        return [(self._objects[key], places) for key, places in found.items()]

    def around(self, placed: Placement) -> Iterator[tuple[str, Placement, bool]]:
        """Yield who can write it in which holder, and whether all of it."""
        for holder, places in self.places(placed):
            yield from ((who, holder, True) for who in self.keys(holder))
            for who, rows in self.rows(holder).items():
                met = [
                    isinstance(row, Write) and start <= low and end <= stop
                    for row in rows
                    for start, stop in [_bytes(row)]
                    for low, end in places
                    if start < end and low < stop
                ]
                if met:
                    yield who, holder, any(met)

    def writers(self, placed: Placement) -> list[Writer]:
        """Return everyone who can write an object, by name."""
        keys, rows = self.keys(placed), self.rows(placed)
        ways: dict[str, list[Way]] = defaultdict(list, {who: [way] for who, way in keys.items()})
        whole = set(keys)
        for who, own in rows.items():
            writes = [row for row in own if isinstance(row, Write)]
            if writes:
                ways[who].append("row")
            if len(own) > len(writes):
                ways[who].append("grant")
            whole |= {who for row in writes if covers(row, placed)}
        # More ways in say nothing of who can write all of it already.
        direct = frozenset(whole)
        through: dict[str, set[str]] = defaultdict(set)
        indirect: list[tuple[Way, str, str, bool]] = [
            *(("part", who, name, False) for who, name in self._inside(placed)),
            *(("holder", who, row.object, whole) for who, row, whole in self.around(placed)),
        ]
        for way, who, name, is_whole in (row for row in indirect if row[1] not in direct):
            through[who].add(name)
            whole |= {who} if is_whole else set()
            if way not in ways[who]:
                ways[who].append(way)
        return [
            Writer(
                who,
                placed.object,
                placed.file,
                tuple(ways[who]),
                who in whole,
                tuple(dict.fromkeys(row.field for row in rows.get(who, ()) if row.field)),
                tuple(sorted(through[who])),
                next((row.evidence for row in rows.get(who, ())), None),
            )
            for who in sorted(ways)
        ]
