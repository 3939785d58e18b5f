"""Which objects are written too often for a fault on each store, besides the hot structs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from bulkhead_policy.knowledge import LARGEST_LOCAL
from bulkhead_policy.model import CORE

from .. import knowledge
from ..facts import NONE, Root
from ..program import Program, Unit
from ..summaries import LENT, Summaries, passes
from .addresses import is_plain_storage
from .objects import Object, Objects
from .usage import Usages
from .writes import Permission

#: A profile makes an object hot with at least this many faults, and this share of them all.
_FEWEST_FAULTS, _SMALLEST_SHARE = 100, 0.01
#: A local with this many fields that another fills in is worth a slot, wherever that happens.
_MANY_FIELDS = 8


def _handed_locals(unit: Unit, summaries: Summaries) -> Iterator[tuple[int, bool]]:
    """Yield each, and whether the function that hands it on walks through data."""
    for _, code in unit.functions:
        taken = (unit.layouts[p.pointee] for p in code.parameters if p.pointee != NONE)
        walks = any(x.size <= LARGEST_LOCAL and summaries.path.is_cursor(x) for x in taken)
        for call in (call for call in code.calls if call.chance):
            callee = summaries.callee(unit, call)
            for position, place in passes(unit, call) if callee not in summaries.lent else ():
                if (
                    place.root == Root.LOCAL
                    and summaries.effect(unit.compartment, callee, position) & LENT
                ):
                    yield place.reference, walks


class Heat:
    """What a profile says of anything, and what the code says of locals."""

    def __init__(
        self,
        program: Program,
        summaries: Summaries,
        objects: Objects,
        usages: Usages,
        faults: Mapping[tuple[str, str], int],
    ) -> None:
        path = summaries.path
        self._objects, self._usages, self._path = objects, usages, path
        counts: Counter[str] = Counter()
        for (_, name), count in faults.items():
            counts[name] += count
        floor = max(_FEWEST_FAULTS, _SMALLEST_SHARE * counts.total())
        self._measured = {name for name, count in counts.items() if count >= floor}
        self._on_path = {
            function.name for function in program.functions if path.is_on_path(function)
        }
        self._busy: dict[Object, bool] = {}
        #: The modules' locals that they usually hand to a gated function which writes them.
        self._handed: set[Object] = set()
        self._handed_in_walks: set[Object] = set()
        for unit in (unit for unit in program.units if unit.compartment != CORE):
            for index, walks in _handed_locals(unit, summaries):
                self._handed.add(objects.of_local(unit, index))
                if walks:
                    self._handed_in_walks.add(objects.of_local(unit, index))
        #: Who writes the carriers that lie in some memory.
        self._carried: dict[Object, set[str]] = defaultdict(set)
        for lodger, usage in usages.items():
            for host in usage.lodged if lodger.flexible and lodger.layout in path.carriers else ():
                self._carried[host] |= usage.writers
        # The rows for a struct cover the core's locals, but one that moves needs its own.
        for unit in (unit for unit in program.units if unit.compartment == CORE):
            for index in range(len(unit.facts.locals)):
                found = objects.of_local(unit, index)
                if self.is_measured(found) or self.is_busy_local(found):
                    usages.include(found).escapes = True

    def _can_move(self, found: Object) -> bool:
        """A variable cannot, and a local only into one of the monitor's slots."""
        if found.kind == "local":
            return 0 < (found.size or 0) <= LARGEST_LOCAL
        return found.kind in ("type", "allocation")

    def is_measured(self, found: Object) -> bool:
        return found.name in self._measured and self._can_move(found)

    def lodgers(self, local: Object) -> list[Object]:
        """Return the parts of a local, and those of the storage that it is."""
        is_storage = local.layout and is_plain_storage(local.layout)
        hosts = (
            [local, self._objects.of_type(local.layout)] if local.layout and is_storage else [local]
        )
        usages = filter(None, map(self._usages.get, hosts))
        return [part.object for usage in usages for part in usage.parts]

    def _rows(self, found: Object) -> Iterator[Permission]:
        holders = [found, *self.lodgers(found)]
        holders += [self._objects.of_type(found.layout)] if found.layout else []
        for holder in dict.fromkeys(holders):
            is_block = (
                holder.kind == "type" and holder.layout and self._objects.is_common(holder.layout)
            )
            if holder in self._usages and not is_block:
                yield from self._usages[holder].permissions

    def workers_in(self, found: Object) -> set[str]:
        """Return who writes a module's work area, and for any other object no one.

        That is untyped memory that needs `vmalloc`, or that holds a carrier with its context.
        """
        sites = self._usages[found].allocations if found.kind == "allocation" else []
        if not sites or any(site.compartment == CORE or site.is_private for site in sites):
            return set()
        is_large = all(knowledge.is_vmalloc(site.allocator) for site in sites)
        if not is_large and found not in self._carried:
            return set()
        return {row.compartment for row in self._rows(found)} | self._carried.get(found, set())

    def is_busy_local(self, found: Object) -> bool:
        """Say whether another compartment fills a local in for each packet, or field by field.

        Each member of its class can then write it, so it may hold no pointers, unless to the data.
        """
        if found not in self._busy:
            self._busy[found] = (
                found.kind == "local" and self._can_move(found) and self._is_filled(found)
            )
        return self._busy[found]

    def _is_filled(self, local: Object) -> bool:
        layout = local.layout
        if local.owner != CORE and local not in self._handed:
            return False
        # Without a struct, only its size shows that it is no pointer.
        kinds = {leaf.kind for leaf in layout.leaves} if layout else set()
        has_pointers = {"pointer", "code"} & kinds if layout else not (local.size or 0) % 8
        is_data = layout and (
            is_plain_storage(layout)
            or self._path.is_carrying(layout)
            or self._path.is_cursor(layout)
        )
        if has_pointers and not is_data:
            return False
        rows = [row for row in self._rows(local) if row.compartment != local.owner]
        is_on_path = any(at.function in self._on_path for row in rows for at in row.sites)
        is_on_path |= bool(rows) and local in self._handed_in_walks
        return is_on_path or len({row.field for row in rows}) >= _MANY_FIELDS
