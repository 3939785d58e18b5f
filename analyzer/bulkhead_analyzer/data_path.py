"""Which structs and functions are busy for each packet or block, as far as types show it.

How often code runs cannot be read from IR. But data has to be carried, so a struct that points to
a buffer or to a vector of pages is a *carrier*, and a function that takes one runs once for each.
What modules write there of their neighbours' structs is *hot* too.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from bulkhead_policy.model import CORE

from . import facts, knowledge
from .facts import NONE, Root
from .layouts import Layout
from .program import Program, Symbol, Unit

#: A larger struct that points to a page is about that page, and no element of a vector.
_LARGEST_VECTOR = 32
#: A module that has fewer stores to a struct only counts its references or flags an error.
_FEWEST_STORES = 3
#: With this many, wherever they are, the struct is the module's business, as an inode is.
_MANY_STORES = 32

_Counts = Counter[tuple[Layout, str]]


def _takes(unit: Unit, code: facts.Function, structs: Collection[Layout]) -> bool:
    return any(p.pointee != NONE and unit.layouts[p.pointee] in structs for p in code.parameters)


def _stored_to(unit: Unit, code: facts.Function) -> Iterator[Layout]:
    for place in (unit.facts.places[write.place] for write in code.writes):
        is_others = place.root > Root.GLOBAL and not place.is_allocation
        if place.layout != NONE and is_others and not place.flags & facts.PERCPU:
            yield unit.layouts[place.layout]


class DataPath:
    """The hot structs. `shared` names those that a policy which is being added to has."""

    def __init__(
        self, program: Program, protected: Collection[str], shared: Collection[str]
    ) -> None:
        self._layouts, self._protected = program.layouts, protected
        self._makers: dict[Layout, set[str]] = defaultdict(set)
        self._cached: set[Layout] = set()
        for unit in program.units:
            for row in (row for row in unit.facts.allocations if row.layout != NONE):
                self._makers[unit.layouts[row.layout]].add(unit.compartment)
                if knowledge.is_cache_allocator(unit.symbols[row.allocator].name):
                    self._cached.add(unit.layouts[row.layout])
        for name in knowledge.CARVED:
            for layout in self._layouts.by_name.get(name, ()):
                self._makers[layout].add(CORE)
        self._has_core = program.has_core
        self.carriers = set(self._find_carriers())
        self._writers: dict[Layout, set[str]] = defaultdict(set)
        busy, stores = self._count_stores(program)
        hot = {x for x in self.carriers if self._holds_buffer(x) or self._is_foreign(x)}
        hot.update(x for name in shared for x in self._layouts.by_name.get(name, ()))
        near = self._neighbours()
        for (layout, module), count in stores.items():
            is_cached = layout in self._cached
            is_busy = busy[layout, module] >= _FEWEST_STORES or (
                count >= _MANY_STORES
                and is_cached
                and layout in near
                and not self._is_guarded(layout)
            )
            is_near = layout in near or (is_cached and CORE not in self._makers[layout])
            is_block = self._layouts.is_building_block(layout) and not is_cached
            if is_busy and is_near and not is_block and self._is_foreign(layout):
                hot.add(layout)
        #: A page's struct cannot move to a class's memory.
        self.hot = {self._root(x) for x in hot if x.name not in knowledge.PAGE_STRUCTS}
        self._parts: dict[Layout, Layout | None] = {}
        everything = self._layouts.all()
        self._carrying = {x for x in everything if self.is_carrying(x)}
        self._busy = self._carrying | {x for x in everything if self.hot_part(x)}

    def _count_stores(self, program: Program) -> tuple[_Counts, _Counts]:
        """Count each module's stores to each struct: where it takes a carrier, and in all."""
        busy, stores = _Counts(), _Counts()
        for unit in (unit for unit in program.units if unit.compartment != CORE):
            for _, code in unit.functions:
                written = [x for layout in _stored_to(unit, code) for x in self._bases(layout)]
                for layout in written:
                    self._writers[layout].add(unit.compartment)
                    stores[layout, unit.compartment] += 1
                if _takes(unit, code, self.carriers):
                    busy.update((layout, unit.compartment) for layout in written)
        return busy, stores

    def _is_guarded(self, layout: Layout) -> bool:
        return any(name in self._protected for name in layout.pointees)

    def _base(self, layout: Layout) -> Layout | None:
        """Return the struct that one extends."""
        first = (inner for inner, offset, count in layout.parts if not offset and count == 1)
        return next(
            (
                x
                for x in first
                if x.size > _LARGEST_VECTOR and not self._layouts.is_building_block(x)
            ),
            None,
        )

    def _bases(self, layout: Layout | None) -> Iterator[Layout]:
        """A store to a struct is also one to the memory of each that it extends."""
        while layout:
            yield layout
            layout = self._base(layout)

    def _root(self, layout: Layout) -> Layout:
        """Structs that extend one struct are taken for each other, and so have one class."""
        base = self._base(layout)
        is_common = base and self._layouts.holders[base] > 1
        return self._root(base) if base and is_common else layout

    def is_carrying(self, layout: Layout) -> bool:
        """A message's header holds its iterator, and a socket is more than its queue."""
        held = (inner for inner, _, _ in layout.parts if 4 * inner.size >= layout.size)
        return layout in self.carriers or not self.carriers.isdisjoint(held)

    def is_cursor(self, layout: Layout) -> bool:
        """Say whether a struct holds a carrier, however small, and nothing to call."""
        is_called = any(leaf.kind == "code" for leaf in layout.leaves)
        return not is_called and not self.carriers.isdisjoint(layout.embedded)

    def _holds_buffer(self, layout: Layout) -> bool:
        return layout.name in knowledge.BUFFER_HOLDERS

    def _find_carriers(self) -> Iterator[Layout]:
        pages, layouts = set(knowledge.PAGE_STRUCTS), self._layouts.all()
        vectors = {x.name for x in layouts if x.size <= _LARGEST_VECTOR and pages & {*x.pointees}}
        vectors |= knowledge.PAGE_HOLDERS
        for layout in layouts:
            if (
                self._holds_buffer(layout)
                or layout.name in knowledge.CARVED
                or not vectors.isdisjoint(layout.pointees)
            ):
                yield layout

    def _is_foreign(self, layout: Layout) -> bool:
        """Say whether a struct is allocated, and written by another than its one maker."""
        is_unseen = not self._has_core and layout not in self._layouts.holders
        makers, writers = (
            self._makers.get(layout, {CORE} if is_unseen else None),
            self._writers.get(layout),
        )
        return bool(makers and writers and len(makers | writers) > 1)

    def _neighbours(self) -> set[Layout]:
        """Return what points to a carrier, and what one leads to in two steps.

        The second step leaves out what points to a protected struct, as a file does.
        """
        by_name = self._layouts.by_name
        names = {carrier.name for carrier in self.carriers}

        def pointees(layouts: Collection[Layout]) -> set[Layout]:
            wanted = {name for x in layouts for inner in x.embedded for name in inner.pointees}
            return {found for name in wanted for found in by_name.get(name, ())}

        first = pointees(self.carriers)
        queues = {x for x in self._layouts.all() if not names.isdisjoint(x.pointees)}
        further = pointees(first) | {
            x for x in self._layouts.all() if not queues.isdisjoint(x.embedded)
        }
        return first | {x for x in further if not self._is_guarded(x)}

    def hot_part(self, layout: Layout) -> Layout | None:
        """Return the hot struct that one is or holds; of several, the largest."""
        if layout not in self._parts:
            held = self.hot & layout.embedded
            self._parts[layout] = max(held, key=lambda x: (x.size, x.identity), default=None)
        return self._parts[layout]

    def is_on_path(self, function: Symbol) -> bool:
        """Say whether a function takes a carrier or a hot struct."""
        return bool(
            function.unit and function.code and _takes(function.unit, function.code, self._busy)
        )

    def carries(self, function: Symbol) -> bool:
        """Say whether a function takes a carrier."""
        return bool(
            function.unit and function.code and _takes(function.unit, function.code, self._carrying)
        )
