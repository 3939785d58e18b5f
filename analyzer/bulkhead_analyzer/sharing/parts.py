"""Which structs lie in which objects.

A row for `struct list_head` holds in every object that has one. A monitor knows an address by the
variable, local or allocation around it, and goes from there through the parts to the row.
"""

from collections.abc import Iterator

from bulkhead_policy.model import CORE

from .. import knowledge
from ..layouts import Layout
from ..program import Program
from .aliases import Aliases
from .casts import Casts
from .objects import Object, Objects
from .usage import Inner, Usages


def _is_plain_storage(memory: Object) -> bool:
    """Say whether memory is there to be cast, as a `sockaddr_storage` is."""
    if memory.kind != "local" or not memory.layout:
        return memory.kind in ("allocation", "local")
    arrays = (leaf.size or 0 for leaf in memory.layout.leaves if leaf.kind == "array")
    return 4 * max(arrays, default=0) >= 3 * memory.layout.size


class Parts:
    """Gives objects their parts, and adds those that have a part which a module writes."""

    def __init__(
        self, program: Program, objects: Objects, usages: Usages, aliases: Aliases, casts: Casts
    ) -> None:
        self._program, self._objects, self._usages = program, objects, usages
        self._aliases, self._casts = aliases, casts
        typed = [(o.layout, usage) for o, usage in usages.items() if o.kind == "type" and o.layout]
        self._written = self._with_hosts(
            {x for x, usage in typed if usage.permissions or usage.grants}
        )
        self._by_modules = self._with_hosts(
            {x for x, usage in typed if usage.writers - {CORE} or usage.grants}
        )
        self._done: set[Layout] = set()

    def _with_hosts(self, layouts: set[Layout]) -> set[Layout]:
        return layouts | {
            host
            for host, guests in self._casts.after.items()
            if any(not layouts.isdisjoint(guest.embedded) for guest, _ in guests)
        }

    def _struct(self, layout: Layout) -> Object:
        found = self._objects.of_type(layout)
        if layout not in self._done:
            self._done.add(layout)
            usage = self._usages.holder(found)
            guests = [(guest, at, 1) for guest, at in self._casts.after.get(layout, ())]
            for inner, offset, count in [*layout.parts, *guests]:
                if not self._written.isdisjoint(inner.embedded):
                    usage.parts.add(Inner(self._struct(inner), offset, count))
        return found

    def _instantiated(self) -> Iterator[Layout | None]:
        for unit in self._program.units:
            yield from (unit.layout(row.layout) for row in unit.facts.allocations)
            yield from (unit.layout(row.layout) for row in unit.facts.locals)
            yield from (unit.layout(row.layout) for row in unit.facts.globals if not row.constant)

    def _add_structs(self) -> None:
        used = {o.layout for o, usage in self._usages.items() if usage.escapes or usage.permissions}
        for layout in filter(None, {*self._instantiated(), *used}):
            if not (self._written if layout in used else self._by_modules).isdisjoint(
                layout.embedded
            ):
                self._struct(layout)
        # A monitor cannot find a struct that has no name by its name.
        for found, usage in self._usages.items():
            own = found.layout if found.kind != "type" and usage.escapes else None
            if own and own in self._done and own.is_anonymous:
                usage.parts.add(Inner(self._objects.of_type(own), 0, None))

    def _add_larger_structs(self) -> None:
        """The core allocates a `struct sock` with room for a larger struct that starts with it.

        So it may do with any struct that comes from a cache, whose size its maker chose.
        """
        made = self._usages.allocations
        for layout in self._program.layouts.all():
            found = self._objects.of_type(layout)
            if found in made or self._by_modules.isdisjoint(layout.embedded):
                continue
            base = layout
            while first := [inner for inner, offset, _ in base.parts if offset == 0]:
                base = first[0]
                sites = made.get(allocated := self._objects.of_type(base), ())
                is_cached = any(site.allocator in knowledge.CACHE_ALLOCATORS for site in sites)
                if is_cached or (sites and allocated.hot_part):
                    self._usages.holder(allocated).parts.add(Inner(self._struct(layout), 0, 1))

    def _add_casts(self) -> None:
        for pointer, guests in self._casts.behind.items():
            wanted = [g for g in guests if not self._by_modules.isdisjoint(g[0].embedded)]
            for unit, place in self._aliases.find(pointer, casts=True) if wanted else ():
                memory = self._objects.locate(unit, place).object
                # A module may allocate one struct for another, which takes it for a twin.
                may_be_twin = place.is_allocation and unit.compartment != CORE
                for layout, at in wanted if place.offset >= 0 else ():
                    start = place.offset + at
                    is_twin = may_be_twin and (start, layout.size) == (0, memory.size)
                    if memory.layout is layout or not (is_twin or _is_plain_storage(memory)):
                        continue
                    if memory.size is None or start + layout.size <= memory.size:
                        self._usages.holder(memory).parts.add(Inner(self._struct(layout), start, 1))

    def _add_buffers(self) -> None:
        for buffer, usage in list(self._usages.items()):
            if (
                buffer.kind == "buffer"
                and (usage.permissions or usage.grants)
                and not buffer.buffer
            ):
                for unit, place in self._aliases.find(buffer):
                    memory = self._objects.locate(unit, place).object
                    if memory.kind == "allocation" and place.offset >= 0:
                        self._usages.holder(memory).parts.add(Inner(buffer, place.offset, 1))

    def _add_tails(self) -> None:
        for found, usage in self._usages.items():
            layout = found.layout if found.kind == "type" else None
            if layout and (tail := self._objects.tail(layout)) in self._usages:
                usage.parts.add(Inner(tail, layout.size, 1))

    def add(self) -> None:
        self._add_structs()
        self._add_larger_structs()
        self._add_casts()
        self._add_buffers()
        self._add_tails()
