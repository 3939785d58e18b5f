"""Names what the `offset` and `size` of an `[[allow]]` stand for.

With `widen`, they are one run's example. An index or a length may differ on the next run, and the
field may not.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from bulkhead_policy.text import dotted

from .. import facts
from ..facts import NONE, Root
from ..layouts import Field, Layout
from ..program import Program
from .objects import Object, Objects
from .usage import Inner

Extent = tuple[Object, Field]


def _meets(leaf: Field, start: int, end: int) -> bool:
    return leaf.size is not None and leaf.offset < end and start < leaf.offset + leaf.size


def _leaves(layout: Layout, start: int, end: int) -> list[Field]:
    """The same, but in a union an array wins, unless it would open a scalar beside those bytes."""
    scalars = [leaf for leaf in layout.leaves if leaf.kind != "array"]
    beside = [leaf for leaf in scalars if not _meets(leaf, start, end)]
    arrays = [
        leaf
        for leaf in layout.leaves
        if leaf.kind == "array"
        and _meets(leaf, start, end)
        and not any(_meets(other, leaf.offset, leaf.offset + (leaf.size or 0)) for other in beside)
    ]
    found = layout.covering(start, min(end, layout.size)) if start < layout.size else []
    if layout.is_flexible_at(end - 1):
        last = layout.leaves[-1]
        before = (f for f in (*found, *arrays) if f.offset < last.offset or f.path != last.path)
        found = [f for f in before if f.path or f.offset < last.offset]
        return [*dict.fromkeys(found), last._replace(size=None)]
    return list(dict.fromkeys([*found, *arrays]))


def _element_of(layout: Layout, path: str) -> Layout | None:
    """Return the struct that the field with a path is an array of."""
    first, _, rest = path.partition(".")
    member = next((m for m in layout.members if m.name == first and m.embeds), None)
    inner = next((x for x in layout.embedded if member and x.identity == member.struct), None)
    return _element_of(inner, rest) if inner and rest else inner


def _in_one_element(start: int, end: int, size: int) -> list[tuple[int, int]]:
    """Fold some bytes of an array into its first element."""
    if end - start >= size:
        return [(0, size)]
    low, high = start % size, (end - 1) % size + 1
    return [(low, high)] if low < high else [(0, high), (low, size)]


class Extents:
    """Turns bytes into fields. The protected objects get no new parts."""

    def __init__(self, program: Program, objects: Objects, protected: Collection[Object]) -> None:
        self._program, self._objects, self._protected = program, objects, protected
        self._elements: dict[tuple[Object, str | None], Object] = {}
        #: For each object, its arrays whose elements are objects, so that one row holds in each.
        self.arrays: dict[Object, dict[Field, Inner]] = defaultdict(dict)

    def exact(self, found: Object, start: int, end: int) -> list[Extent]:
        """Name some bytes of an object. There is no name if they do not lie in it."""
        layout, size = found.layout, found.size
        if found.kind != "type" and size and end > size:
            return []
        if not layout or (found.kind != "type" and size != layout.size):
            return [(found, Field(None, start, end - start))]
        if end <= layout.size or layout.is_flexible_at(end - 1):
            return [(found, part) for part in layout.covering(start, end)]
        # A protected struct has no parts, and so no tail.
        if found in self._protected:
            return []
        inside = layout.covering(start, layout.size) if start < layout.size else []
        first = max(start, layout.size)
        behind = Field(None, first - layout.size, end - first)
        return [*((found, part) for part in inside), (self._objects.tail(layout), behind)]

    def widened(self, found: Object, start: int, end: int) -> list[Extent]:
        """Name all that the code which stored to those bytes may store to another time."""
        layout, size = found.layout, found.size
        whole = Field(None, 0, size)
        if found.kind != "type" and size and end > size:
            return []
        if not layout or not layout.size or not layout.members:
            return [(found, whole)]
        is_one = found.kind == "type" or size in (None, layout.size)
        if (is_one and end <= layout.size) or layout.is_flexible_at(layout.size):
            return list(self._in_struct(found, layout, start, end))
        if found.kind == "type":
            return list(self._past_end(found, layout, start, end))
        if size and size % layout.size:
            return [(found, whole)]
        return list(self._in_array(found, whole, layout, start, end))

    def is_overrun(self, found: Object, start: int, end: int) -> bool:
        """Say whether some bytes start in a struct and end where the code shows nothing to lie."""
        layout = found.layout if found.kind == "type" else None
        if not layout or not start < layout.size < end or layout.is_flexible_at(end - 1):
            return False
        return not any(layout in seen for seen in self._what_follows)

    @cached_property
    def _what_follows(self) -> tuple[set[Layout], set[Layout]]:
        """The structs that code indexes as an array, and those that it goes past the end of."""
        indexed, tailed = set(), set()
        for unit in self._program.units:
            for place in unit.facts.places:
                if place.host != NONE:
                    tailed.add(unit.layouts[place.host])
                elif (
                    place.layout != NONE
                    and place.flags & (facts.INDEXED | facts.SPREAD) == facts.INDEXED
                    and place.root not in (Root.LOCAL, Root.GLOBAL)
                ):
                    indexed.add((unit.layouts[place.layout], place.layout_offset))
        # An index may as well have been that of a member.
        return {x for x, at in indexed if not _is_in_array(x, at)}, tailed

    def _past_end(self, found: Object, layout: Layout, start: int, end: int) -> Iterator[Extent]:
        is_array, has_tail = (layout in seen for seen in self._what_follows)
        if is_array:
            for low, high in _in_one_element(start, end, layout.size):
                yield from self._in_struct(found, layout, low, high)
        if (has_tail or not is_array) and found not in self._protected:
            if start < layout.size:
                yield from self._in_struct(found, layout, start, layout.size)
            yield self._objects.tail(layout), Field(None, 0, None)

    def _in_struct(self, found: Object, layout: Layout, start: int, end: int) -> Iterator[Extent]:
        for part in _leaves(layout, start, end):
            inner = _element_of(layout, part.path) if part.path and part.kind == "array" else None
            stop = min(end, part.offset + part.size) if part.size else end
            if inner and inner.size:
                low = max(start - part.offset, 0)
                yield from self._in_array(found, part, inner, low, stop - part.offset)
            else:
                yield found, part

    def _in_array(
        self, host: Object, array: Field, layout: Layout, start: int, end: int
    ) -> Iterator[Extent]:
        """A row for the element's struct would hold in each instance of it, wherever that lies."""
        spans = _in_one_element(start, end, layout.size)
        is_whole = all(
            leaf.kind != "array" and any(_meets(leaf, *span) for span in spans)
            for leaf in layout.leaves
        )
        if is_whole or spans == [(0, layout.size)] or self._is_protected(host):
            yield host, array
            return
        name = f"element of {dotted(host.name, array.path)}"
        new = Object(name, host.file, "buffer", layout.size)
        element = self._elements.setdefault((host, array.path), new)
        count = array.size // layout.size if array.size else None
        self.arrays[host][array] = Inner(element, array.offset, count)
        for low, high in spans:
            yield from self._in_struct(element, layout, low, high)

    def _is_protected(self, found: Object) -> bool:
        typed = self._objects.of_type(found.layout) if found.layout else None
        return found in self._protected or typed in self._protected


def _is_in_array(layout: Layout, offset: int) -> bool:
    arrays = (leaf for leaf in layout.leaves if leaf.kind == "array")
    return layout.is_flexible_at(offset) or any(_meets(a, offset, offset + 1) for a in arrays)
