"""For each object that a module has a part in: who writes it, and who makes it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bulkhead_policy.model import CORE, Evidence, Right

from .. import knowledge
from ..interface import Interface
from ..layouts import Field
from ..program import Program, Unit
from .aliases import Aliases
from .objects import Object, Objects
from .privacy import Privacy
from .writes import Permission, Writes


class Allocation(NamedTuple):
    compartment: str
    evidence: Evidence
    allocator: str
    is_private: bool


class Inner(NamedTuple):
    object: Object
    offset: int
    elements: int | None


class Handover(NamedTuple):
    compartment: str
    right: Right
    field: Field


@dataclass
class Usage:
    permissions: list[Permission] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    parts: set[Inner] = field(default_factory=set)
    #: The memory that it lies in without being declared there, each with who writes it there.
    lodged: Mapping[Object, set[str]] = field(default_factory=dict)
    #: Some instance of it belongs to a module, and its address leaves that module.
    escapes: bool = False
    protected: bool = False
    #: A module allocates it, and has its pages mapped into processes.
    is_mapped: bool = False
    #: What modules may have others write or free: the first place that does, and its callee.
    grants: dict[Handover, tuple[Evidence, str]] = field(default_factory=dict)

    @property
    def writers(self) -> set[str]:
        return {permission.compartment for permission in self.permissions}

    def maker(self) -> str | None:
        """Return the compartment that allocates it: the core if it does, or else the busiest."""
        counts = Counter(sorted(allocation.compartment for allocation in self.allocations))
        return CORE if CORE in counts else max(counts, key=counts.__getitem__, default=None)


class Usages(dict[Object, Usage]):
    """Objects that the core alone uses are left out, unless something else is placed with them."""

    def __init__(
        self,
        program: Program,
        objects: Objects,
        writes: Writes,
        interface: Interface,
        privacy: Privacy,
        aliases: Aliases,
    ) -> None:
        self._writes, self._objects = writes, objects
        self.allocations: dict[Object, list[Allocation]] = {}
        for unit in program.units:
            for index, row in enumerate(unit.facts.allocations):
                site = (unit.compartment, unit.evidence(row.line), unit.symbols[row.allocator].name)
                sites = self.allocations.setdefault(objects.of_allocation(unit, index), [])
                sites.append(Allocation(*site, privacy.allocation(unit, index)))
        for buffer in (o for o in writes.writers if o.buffer and o.buffer.mode == "share"):
            stored = (aliases.addresses.all[number] for number in aliases.stored_in(buffer).open)
            for memory in {address.target.object for address in stored}:
                if memory.kind == "allocation":
                    self.allocations.setdefault(buffer, []).extend(self.allocations.pop(memory, ()))
        self._add_carved(program)
        for written, writers in writes.writers.items():
            if writers != {CORE} or written.owner not in (None, CORE):
                self.include(written)
        for made, sites in self.allocations.items():
            if own := [site for site in sites if site.compartment != CORE]:
                self._add_instance(made, not all(site.is_private for site in own))
        for units in interface.units.values():
            for unit in units:
                self._add_variables(unit, privacy)
        self._mark_mapped(aliases)
        self._add_lodgers_of_modules()
        hosts = {h for usage in self.values() for p in usage.permissions for h in p.hosts}
        for host in hosts:
            self.include(host)
        self._add_hosts()
        # A module that is handed the hot part of a struct writes that struct's memory.
        hot = {found.hot_part for found in self} - {None}
        for found in {*writes.writers, *self.allocations}:
            if found.hot_part in hot:
                self.include(found)

    def _add_carved(self, program: Program) -> None:
        """Line 0 stands for a function's calls of the page allocator, which return no type."""
        carvers = {name for names in knowledge.CARVED.values() for name in names}
        homes = {
            function: unit
            for unit in program.units
            for _, _, function in unit.facts.lines
            if function in carvers
        }
        for name, functions in knowledge.CARVED.items():
            carved = [self._objects.of_type(x) for x in program.layouts.by_name.get(name, ())]
            carved += [o for o in self._writes.writers if o.kind == "buffer" and o.name == name]
            for found, function in itertools.product(carved, homes.keys() & functions):
                unit = homes[function]
                sites = self.allocations.setdefault(found, [])
                whole = Evidence(unit.file, 0, function)
                sites.append(Allocation(unit.compartment, whole, "the page allocator", False))
                for other in [o for o in self.allocations if o.name == f"allocation in {function}"]:
                    sites += self.allocations.pop(other)

    def _mark_mapped(self, aliases: Aliases) -> None:
        for address in aliases.paged_in(knowledge.MAPPED):
            found = address.target.object
            hosts = () if found in self.allocations else self._writes.lodged.get(found, ())
            for usage in filter(None, map(self.get, (found, *hosts))):
                if usage.maker() == address.provider != CORE:
                    usage.is_mapped = usage.escapes = True

    def _add_lodgers_of_modules(self) -> None:
        """The core lays its own structs out in memory that a module hands it."""
        lodgers: dict[Object, list[Object]] = defaultdict(list)
        for lodger, hosts in self._writes.lodged.items():
            for host in hosts if lodger.layout else ():
                lodgers[host].append(lodger)
        work = [
            found
            for found, usage in self.items()
            if found.owner not in (None, CORE) or usage.maker() not in (None, CORE)
        ]
        seen = set(work)
        for host in work:
            tail = [self._objects.tail(host.layout)] if host.layout else []
            for lodger in (g for o in (host, *tail) for g in lodgers[o] if g not in seen):
                seen.add(lodger)
                work.append(lodger)
                self._add_instance(lodger, escapes=True)

    def _add_hosts(self) -> None:
        """List the memory that a module's lodgers lie in, and the memory that that lies in."""
        for lodger, hosts in self._writes.lodged.items():
            if any(names - {CORE} for names in hosts.values()):
                self.holder(lodger)
        work = list(self)
        for found in work:
            for host, names in self._writes.lodged.get(found, {}).items():
                if host not in self and names - {CORE}:
                    self.include(host)
                    work.append(host)

    def include(self, found: Object) -> Usage:
        """Return an object's usage, adding it if need be."""
        if found not in self:
            self.holder(found).permissions += self._writes.permissions(found)
        return self[found]

    def holder(self, found: Object) -> Usage:
        """The same for an object that is only here for its parts, and so needs no rows."""
        if found not in self:
            self[found] = Usage(allocations=sorted(set(self.allocations.get(found, ()))))
            self[found].lodged = self._writes.lodged.get(found, {})
        return self[found]

    def _add_instance(self, instance: Object, escapes: bool) -> None:
        self.include(instance).escapes |= escapes
        # Whoever writes a struct of the types in it may be writing this one.
        for layout in instance.layout.embedded if instance.layout and escapes else ():
            for inner in (self._objects.of_type(layout), self._objects.tail(layout)):
                if inner in self._writes.writers:
                    self.include(inner).escapes = True

    def _add_variables(self, unit: Unit, privacy: Privacy) -> None:
        for variable in unit.facts.globals:
            symbol = unit.symbols[variable.symbol]
            if not variable.constant and symbol.unit is unit:
                self._add_instance(self._objects.of_variable(symbol), not privacy.variable(symbol))
        for index in range(len(unit.facts.locals)):
            if not privacy.local(unit, index):
                self._add_instance(self._objects.of_local(unit, index), escapes=True)
