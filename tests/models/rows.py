"""The monitor's rows.c, and the merging of records in log.c, over the tables of a blob.

It is a port line by line, and shares no code with `why`, `learn` or the analyzer.
"""

from typing import NamedTuple

from bulkhead_generators import layout, lowering
from bulkhead_generators.layout import UNBOUNDED

MAX_DEPTH, MAX_VISITS, MAX_CANDIDATES = 16, 16384, 8
BINARY_STACK = "local stack in module"


class Instance(NamedTuple):
    """A variable or a local by its `name`, or else an allocation by its `function` and `line`."""

    size: int
    owner: str = "core"
    name: str | None = None
    type: str | None = None
    function: str | None = None
    line: int = 0


def _row_allows(write, offset):
    start, end = write.offset, UNBOUNDED if write.size == UNBOUNDED else write.offset + write.size
    if write.bit_width:
        start, end = start // 8 * 8, -(-end // 8) * 8
    return end - offset if start <= offset < end else 0


class Monitor:
    """Judges stores, and logs those that it would deny."""

    def __init__(self, policy):
        self._tables = lowering.lower(policy)
        self._numbers = {row.name: n for n, row in enumerate(self._tables.compartments)}
        self._source = self._room = self._visits = 0
        self.log = []

    def _slice(self, table, run):
        return getattr(self._tables, table)[run.first : run.first + run.length]

    def _own_rows(self, found):
        rows = self._slice("writes", found.writes)
        store = layout.Right["store"]
        return [row for row in rows if (row.compartment, row.right) == (self._source, store)]

    def _object_allows(self, found, offset, outer):
        if len(outer) > MAX_DEPTH or (id(found), offset) in outer:
            return 0
        way = (*outer, (id(found), offset))
        self._visits += 1
        if self._visits - 1 > MAX_VISITS:
            return 0
        members = [member[0] for member in self._slice("members", found.members)]
        if found.mode == layout.Mode["share"] and self._source in members:
            return UNBOUNDED
        if most := max((_row_allows(row, offset) for row in self._own_rows(found)), default=0):
            return most
        for part in self._slice("parts", found.parts):
            start, count, number = part.offset, part.count, part.object
            inner = self._tables.objects[number]
            size, within = inner.size or 1, offset - start
            if offset < start or (size > found.size and size > self._room and offset < found.size):
                continue
            if within // size < count:
                most = self._object_allows(inner, within % size, way)
                most = min(most, size - within % size)
            elif found.size == UNBOUNDED or (start + size) % 2**64 >= found.size:
                most = self._object_allows(inner, within, way)
            if most:
                return most
        return 0

    def _elements_allow(self, found, offset):
        self._visits = 0
        most, size = self._object_allows(found, offset, ()), found.size or 1
        if most or offset < size:
            return most
        return min(self._object_allows(found, offset % size, ()), size - offset % size)

    def _candidates(self, instance):
        owner, objects = self._numbers[instance.owner], self._tables.objects
        if instance.function:
            sites = [site for site in self._tables.sites if site.function == instance.function]
            here = [s for s in sites if s.line == instance.line] or [s for s in sites if not s.line]
            if found := [objects[site.object] for site in here if site.compartment == owner]:
                return found
        name = f"allocation in {instance.function}" if instance.function else instance.name
        is_type = layout.ObjectKind["type"]
        found = [o for o in objects if o.name == name and (o.owner == owner or o.kind == is_type)]
        return found + [o for o in objects if o.name == instance.type and o.size <= instance.size]

    def allows(self, who, instance, offset, size=1):
        """Say whether the rows allow every byte of a store."""
        if instance.name == BINARY_STACK:
            instance, offset = instance._replace(size=instance.size - offset), 0
        assert offset + size <= instance.size
        candidates = self._candidates(instance)
        if instance.owner == who and not any(found.is_protected for found in candidates):
            return True
        self._source, self._room, end = self._numbers[who], instance.size, offset + size
        while offset < end:
            runs = (self._elements_allow(found, offset) for found in candidates[:MAX_CANDIDATES])
            if not (most := next(filter(None, runs), 0)):
                return False
            offset += min(most, end - offset)
        return True

    def store(self, who, instance, offset, size, symbol="f+0x10/0x20"):
        """Make a store as in `audit`."""
        if self.allows(who, instance, offset, size):
            return
        candidates, name = self._candidates(instance), instance.name
        if instance.function:
            name = candidates[0].name if candidates else f"allocation in {instance.function}"
        offset = 0 if name == BINARY_STACK else offset
        is_protected = any(found.is_protected for found in candidates)
        record = {
            "kind": "write",
            "compartment": who,
            "symbol": symbol,
            "object": name,
            "owner": instance.owner,
            "type": instance.type,
            "rule": "the object is protected" if is_protected else "no row allows the write",
        }
        for known in self.log:
            start, end = known["offset"], known["offset"] + known["size"]
            if record.items() <= known.items() and offset <= end and start <= offset + size:
                known["offset"] = min(start, offset)
                known["size"] = max(end, offset + size) - known["offset"]
                known["count"] += 1
                return
        self.log.append(record | {"offset": offset, "size": size, "count": 1})
