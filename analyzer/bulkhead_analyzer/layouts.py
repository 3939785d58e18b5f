"""Struct layouts across all files, and the names of the fields that some bytes belong to.

A struct is known by its name and layout in debug info. Clang writes none for a struct that a file
reaches only through `extern` symbols, so its members are then taken from another file.
"""

import functools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import networkx as nx

from bulkhead_policy import ranges

from . import facts

_decode_members = msgspec.json.Decoder(list[facts.Member]).decode
#: A struct that more others embed has writers all over the kernel.
_MOST_HOLDERS = 8
_SMALLEST_BASE = 3


class Field(NamedTuple):
    """Part of an object. A `path` of None is the whole, and a `size` of None has no fixed end."""

    path: str | None
    offset: int
    size: int | None
    #: For a bit field, its first bit counted from `offset`, and its width.
    bits: tuple[int, int] | None = None
    kind: facts.TypeKind = "record"


class Layout:
    """One struct or union."""

    def __init__(self, row: facts.Layout, known: dict[str, "Layout"]) -> None:
        self.identity, self.file, self.size = row.identity, row.file, row.size
        self.name = row.name or f"anonymous struct {row.identity[:6].lower()}"
        self.is_anonymous = not row.name
        self._raw = bytes(row.members)
        self._known = known
        self._spans: dict[tuple[int, int, int, bool], list[Field]] = {}

    @functools.cached_property
    def members(self) -> list[facts.Member]:
        return _decode_members(self._raw)

    def _inner(self, member: facts.Member) -> "Layout | None":
        return self._known[member.struct] if member.embeds and member.kind == "record" else None

    @functools.cached_property
    def embedded(self) -> frozenset["Layout"]:
        """This struct and all that it holds by value, at any depth."""
        inner = (self._known[member.struct].embedded for member in self.members if member.embeds)
        return frozenset([self]).union(*inner)

    @functools.cached_property
    def parts(self) -> list[tuple["Layout", int, int | None]]:
        """The structs that are its own members: each with its offset, and how many there are."""
        pairs = ((self._known[member.struct], member) for member in self.members if member.embeds)
        return [
            (inner, m.first_bit // 8, m.bits // (8 * inner.size) or None)
            for inner, m in pairs
            if inner.size
        ]

    @property
    def is_base(self) -> bool:
        """A struct with fewer members is a link or a header, and no base for others."""
        return len(self.members) >= _SMALLEST_BASE

    @functools.cached_property
    def pointees(self) -> list[str]:
        """The names of the structs that its own members point to."""
        return [member.struct for member in self.members if member.struct and not member.embeds]

    @functools.cached_property
    def leaves(self) -> list[Field]:
        """Its scalars and arrays, at any depth."""
        found = []
        for member in self.members:
            inner = self._inner(member)
            found += [_within(member, f) for f in inner.leaves] if inner else [_field(member)]
        return found

    @functools.cached_property
    def last_array(self) -> Field | None:
        """The array that it ends with. Of a union's, a flexible one counts first."""
        end = max((leaf.offset for leaf in self.leaves), default=0)
        arrays = [leaf for leaf in self.leaves if leaf.kind == "array" and leaf.offset == end]
        return min(arrays, key=lambda leaf: leaf.size or 0, default=None)

    @functools.cached_property
    def ends_with_one_element(self) -> bool:
        """That is the older way to write a flexible array."""
        last = self.members[-1] if self.members else None
        if last is None or not last.embeds:
            return bool(last and last.kind == "array" and last.bits in (8, 16, 32, 64))
        inner = self._known[last.struct]
        return last.bits == 8 * inner.size if last.kind == "array" else inner.ends_with_one_element

    def is_flexible_at(self, offset: int) -> bool:
        """Say whether an offset is in an array that runs on past the struct's end."""
        last = self.last_array
        return bool(last and last.size is None and last.offset <= offset)

    def struct_at(self, offset: int) -> "Layout | None":
        """Return the largest struct that starts at an offset, unless it is an array's element."""
        if not offset:
            return self
        around = ((inner, offset - at) for inner, at, count in self.parts if count == 1)
        found = (inner.struct_at(within) for inner, within in around if 0 <= within < inner.size)
        return max(filter(None, found), key=lambda inner: inner.size, default=None)

    def array_at(self, offset: int, size: int) -> Field | None:
        """Return the array that holds an offset: in a union, the one of a size or the widest."""
        holders = [
            leaf
            for leaf in self.leaves
            if leaf.kind == "array" and leaf.offset <= offset < leaf.offset + (leaf.size or 0)
        ]
        holders += [self.last_array] if self.last_array and self.is_flexible_at(offset) else []

        def rank(leaf: Field) -> tuple[bool, bool, int]:
            return (leaf.size or 0) == size, leaf.size is None, leaf.offset + (leaf.size or 0)

        return max(holders, key=rank, default=None)

    def chain_at(self, offset: int) -> tuple[list[tuple["Layout", int]], int, facts.TypeKind]:
        """Return the members that lead to an offset, as the extractor does for a struct it knows.

        With them come the offset if every array index is 0, and the kind of the last member.
        """
        starts = [m for m in self.members if m.first_bit <= 8 * offset]
        here = [m for m in starts if 8 * offset < m.first_bit + m.bits]
        here = (
            [m for m in starts if not m.bits and m.kind == "array"] if offset >= self.size else here
        )
        here += [
            m for m in starts if not m.bits and m.first_bit == 8 * offset and m.kind == "array"
        ]
        if not here:
            return [(self, offset)], offset, "other"
        member = min(here, key=lambda m: (m.kind != "code", m.kind != "pointer"))
        start = member.first_bit // 8
        if not member.embeds:
            return [(self, start)], start, member.kind
        inner = self._known[member.struct]
        links, within, kind = inner.chain_at((offset - start) % (inner.size or 1))
        return [(self, start), *links] if len(here) == 1 else links, start + within, kind

    def find(self, path: str) -> Field | None:
        """Return the field with a dotted path."""
        first, _, rest = path.partition(".")
        member = next((member for member in self.members if member.name == first), None)
        if member is None or not rest:
            return _field(member) if member else None
        inner = self._inner(member)
        found = inner.find(rest) if inner else None
        return found and _within(member, found)

    def fields(self, offset: int, size: int, mask: int = 0, is_block: bool = False) -> list[Field]:
        """Name the fields in some bytes, or in the bits of `mask` there.

        An array counts as one field. A block operation names a struct that it covers, not the
        struct's members. Of a union's members, the one that fits best stands for all.
        """
        key = (offset, size, mask, is_block)
        if key not in self._spans:
            self._spans[key] = list(self._cover(8 * offset, 8 * (offset + size), mask, is_block))
        return self._spans[key]

    def covering(self, start: int, end: int) -> list[Field]:
        """Return the fields that hold some bytes, and the padding among those bytes."""
        named = self.fields(start, end - start, is_block=True)
        bits = (
            (8 * f.offset + f.bits[0], 8 * f.offset + sum(f.bits) - 1)
            if f.bits
            else (8 * f.offset, 8 * (f.offset + f.size if f.size else end) - 1)
            for f in named
        )
        padding = ranges.complement(bits, (8 * start, 8 * end - 1))
        gaps = ranges.union((low // 8, high // 8) for low, high in padding)
        return [*named, *(Field(None, low, high - low + 1) for low, high in gaps)]

    @functools.cached_property
    def _bounds(self) -> list[tuple[int, int, int, facts.Member]]:
        return sorted((m.first_bit, m.first_bit + m.bits, n, m) for n, m in enumerate(self.members))

    def _cover(self, start: int, end: int, mask: int, is_block: bool) -> Iterator[Field]:
        choices = []
        for first, last, order, member in self._bounds:
            if first >= end:
                break
            if last <= start and first != last:
                continue
            if not member.bits and member.kind == "array" and end > 8 * self.size:
                last = end
            if last <= start or first == last:
                continue
            changed = mask >> max(first - start, 0) & (1 << min(last, end) - max(first, start)) - 1
            if mask and not changed:
                continue
            inner = self._inner(member)
            if inner and not (is_block and start <= first and last <= end):
                parts = inner._cover(start - first, end - first, mask, is_block)
                found = [_within(member, part) for part in parts]
            else:
                found = [_field(member)]
            if found:
                low = 8 * min(part.offset for part in found)
                high = 8 * max(part.offset + (part.size or 0) for part in found)
                misfit = max(start - low, 0) + max(high - end, 0)
                choices.append((misfit, order, max(first, start), min(last, end), found))
        taken: list[tuple[int, int]] = []
        for _, _, first, last, found in sorted(choices):
            if not any(low <= first and last <= high for low, high in taken):
                taken = _joined([*taken, (first, last)])
                yield from found


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if joined and low <= joined[-1][1]:
            low, high = joined[-1][0], max(high, joined.pop()[1])
        joined.append((low, high))
    return joined


def _field(member: facts.Member) -> Field:
    offset, bit = divmod(member.first_bit, 8)
    if member.is_bit_field:
        size = (bit + member.bits + 7) // 8
        return Field(member.name, offset, size, (bit, member.bits), member.kind)
    return Field(member.name, offset, member.bits // 8 or None, None, member.kind)


def _within(member: facts.Member, part: Field) -> Field:
    return Field(f"{member.name}.{part.path}", member.first_bit // 8 + part.offset, *part[2:])


class Layouts:
    """All layouts, each once."""

    def __init__(self) -> None:
        self._known: dict[str, Layout] = {}
        self.by_name: dict[str, list[Layout]] = {}

    def add(self, row: facts.Layout) -> Layout:
        """Return the layout that a file's row stands for. Add the opaque rows last."""
        layout = self._known.get(row.identity)
        if layout is None and row.is_opaque:
            # IR spells the name of a typedef as it does a struct's.
            names = (row.name, row.name.partition(" ")[2])
            found = [x for name in names for x in self.by_name.get(name, ()) if x.size == row.size]
            layout = found[0] if len(found) == 1 else None
        if layout is None:
            layout = self._known[row.identity] = Layout(row, self._known)
            self.by_name.setdefault(layout.name, []).append(layout)
        return layout

    @functools.cached_property
    def holders(self) -> Counter[Layout]:
        """For each struct, how many others have one as a member."""
        return Counter(inner for x in self._known.values() for inner in {p[0] for p in x.parts})

    def is_building_block(self, layout: Layout) -> bool:
        """Say whether a struct is a part of many others, as `struct list_head` is."""
        return self.holders[layout] > _MOST_HOLDERS

    def all(self) -> Iterable[Layout]:
        return self._known.values()

    def reachable(self, start: list[Layout]) -> set[Layout]:
        """Return the structs that `start` leads to, by value or through pointers."""
        seen, work = set(start), list(start)
        while work:
            layout = work.pop()
            pointees = (found for name in layout.pointees for found in self.by_name.get(name, ()))
            new = {*layout.embedded, *pointees} - seen
            seen |= new
            work += new
        return seen

    @functools.cached_property
    def _closures(self) -> dict[Layout, int]:
        """For each struct, a bit for every field that it leads to."""
        graph: nx.DiGraph[Layout] = nx.DiGraph()
        for layout in self._known.values():
            pointees = (found for name in layout.pointees for found in self.by_name.get(name, ()))
            graph.add_edges_from((layout, other) for other in (*layout.embedded, *pointees))
        parts, used = nx.condensation(graph), 0
        masks: dict[int, int] = {}
        for part in reversed(list(nx.topological_sort(parts))):
            structs = parts.nodes[part]["members"]
            count = sum(m.kind != "record" for layout in structs for m in layout.members)
            masks[part] = functools.reduce(
                operator.or_, (masks[after] for after in parts[part]), (1 << count) - 1 << used
            )
            used += count
        return {layout: masks[part] for layout, part in parts.graph["mapping"].items()}

    def count_reachable_fields(self, start: Iterable[Layout]) -> int:
        """Count the scalars and arrays that are declared in the structs of `reachable`."""
        return functools.reduce(operator.or_, map(self._closures.__getitem__, start), 0).bit_count()
