"""Which structs lie in which objects.

A row for `struct list_head` holds in every object that has one. A monitor knows an address by the
variable, local or allocation around it, and goes from there through the parts to the row.
"""

from collections import defaultdict
from collections.abc import Callable

from bulkhead_policy.model import CORE

from .. import knowledge
from ..layouts import Layout
from ..program import Program
from .lodgings import Lodgings
from .objects import Object, Objects
from .usage import Inner, Usage, Usages


class Parts:
    """Gives objects their parts, and adds those that have a part which another writes."""

    def __init__(
        self, program: Program, objects: Objects, usages: Usages, lodgings: Lodgings
    ) -> None:
        self._program, self._objects, self._usages = program, objects, usages
        self._lodgers = lodgings.parts
        self._around: dict[Layout, list[Layout]] = defaultdict(list)
        for layout in program.layouts.all():
            for inner, _, _ in layout.parts:
                self._around[inner].append(layout)
        for host, lodgers in self._lodgers.items():
            for lodger, _ in lodgers if host.kind == "type" else ():
                self._around[lodger] += filter(None, [host.layout])
        self._written = self._holding(lambda usage: bool(usage.permissions or usage.grants))
        self._by_modules = self._holding(lambda usage: bool(usage.writers - {CORE} or usage.grants))
        self._done: set[Layout] = set()

    def _holding(self, is_written: Callable[[Usage], bool]) -> set[Layout]:
        """Return the structs in whose memory one is written, or the bytes behind one."""
        objects, usages = self._objects, self._usages
        work = [
            layout
            for layout in self._program.layouts.all()
            for found in (objects.of_type(layout), objects.tail(layout))
            if found in usages and is_written(usages[found])
        ]
        seen = set(work)
        for layout in work:
            new = set(self._around.get(layout, ())) - seen
            seen |= new
            work += new
        return seen

    def _struct(self, layout: Layout) -> Object:
        found = self._objects.of_type(layout)
        if layout not in self._done:
            self._done.add(layout)
            usage = self._usages.holder(found)
            lodgers = [(lodger, at, 1) for lodger, at in self._lodgers.get(found, ())]
            for inner, offset, count in [*layout.parts, *lodgers]:
                if inner in self._written:
                    usage.parts.add(Inner(self._struct(inner), offset, count))
            if (tail := self._objects.tail(layout)) in self._usages:
                usage.parts.add(Inner(tail, layout.size, 1))
        return found

    def _add_structs(self) -> None:
        used = {
            o.layout
            for o, usage in self._usages.items()
            if usage.escapes or usage.permissions or usage.lodged
        }
        for layout in filter(None, {*self._objects.variables, *self._objects.allocated, *used}):
            if layout in (self._written if layout in used else self._by_modules):
                self._struct(layout)
        # A monitor cannot find a struct that has no name by its name.
        for found, usage in self._usages.items():
            own = found.layout if found.kind != "type" and usage.escapes else None
            if own and own in self._done and own.is_anonymous:
                usage.parts.add(Inner(self._objects.of_type(own), 0, None))

    def _add_larger_structs(self) -> None:
        """The core allocates a `struct sock` with room for a larger struct that starts with it.

        So it may do with any struct that comes from a cache or has room to spare.
        """
        made = self._usages.allocations
        for layout in self._program.layouts.all():
            found = self._objects.of_type(layout)
            if found in made or layout not in self._by_modules:
                continue
            base = layout
            while first := [inner for inner, offset, _ in base.parts if offset == 0]:
                base = first[0]
                sites = made.get(allocated := self._objects.of_type(base), ())
                is_cached = any(knowledge.is_cache_allocator(site.allocator) for site in sites)
                has_room = allocated.has_room and base.is_base
                if is_cached or has_room or (sites and allocated.hot_part):
                    self._usages.holder(allocated).parts.add(Inner(self._struct(layout), 0, 1))

    def _add_lodgers(self) -> None:
        """The same for variables, locals and untyped allocations."""
        for host, lodgers in self._lodgers.items():
            wanted = self._by_modules if host.owner == CORE else self._written
            for lodger, start in lodgers if host.kind != "type" else ():
                if lodger in wanted:
                    self._usages.holder(host).parts.add(Inner(self._struct(lodger), start, 1))

    def add(self) -> None:
        self._add_structs()
        self._add_larger_structs()
        self._add_lodgers()
