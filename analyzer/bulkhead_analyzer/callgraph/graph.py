"""The targets of every indirect call, and what else the flows show."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from bulkhead_policy.model import Evidence

from .. import knowledge
from ..layouts import Layout
from ..program import Program, Symbol, Unit
from . import bitmaps
from .cells import Cell, Link, cell_text, locate
from .fixpoint import Callees, Fixpoint, Outside
from .network import ANY, CAST, OTHER, RESULT, SCATTERED, Network, Store
from .sites import Parameter, Site, Targets


class Callback(NamedTuple):
    """A call through a pointer that no IR shows."""

    sources: Collection[str]
    callee: Symbol
    at: Evidence
    through: str


@dataclass(frozen=True)
class CallGraph:
    """Does not change. `narrowed` returns another."""

    sites: Mapping[Unit, Sequence[Site]]
    _program: Program
    _network: Network
    _fixpoint: Fixpoint

    def narrowed(self, remaining: Mapping[tuple[Unit, int], Collection[Symbol]]) -> "CallGraph":
        """Return the graph in which some calls, given by file and index, keep only some targets."""
        changed = {unit: list(self.sites[unit]) for unit, _ in remaining}
        for (unit, index), kept in remaining.items():
            site = changed[unit][index]
            changed[unit][index] = replace(
                site, targets={f: True for f in site.targets if f in kept}
            )
        return replace(self, sites={**self.sites, **changed})

    def all_sites(self) -> Iterator[Site]:
        return (site for sites in self.sites.values() for site in sites)

    @staticmethod
    def grouped(sites: Iterable[Site]) -> Iterable[tuple[Targets, list[Site]]]:
        """Return each set of targets once, with its calls. There are far fewer sets than calls."""
        groups: dict[int, tuple[Targets, list[Site]]] = {}
        for site in sites:
            groups.setdefault(id(site.targets), (site.targets, []))[1].append(site)
        return groups.values()

    @classmethod
    def targets_of(cls, sites: Iterable[Site]) -> set[Symbol]:
        """Return the functions that any of some calls may reach."""
        return {function for targets, _ in cls.grouped(sites) for function in targets}

    @cached_property
    def called(self) -> set[Symbol]:
        """The functions that some indirect call may reach."""
        return self.targets_of(self.all_sites())

    @property
    def stores(self) -> Mapping[Cell, Sequence[Store]]:
        return self._network.stores

    def _symbols(self, nodes: Iterable[int], stores: Iterable[Store] = ()) -> set[Symbol]:
        values, sources, bits = set(), set(nodes), 0
        for store in stores:
            values.update(store.values)
            sources.update(store.sources)
        for node in sources:
            bits |= self._fixpoint.holds[node]
        values.update(bitmaps.members(bits))
        return {self._network.symbols[value] for value in values - {OTHER, ANY}}

    def passed_cells(self, unit: Unit) -> Iterator[tuple[Site, Link]]:
        """Yield the calls of a parameter, each with the members that its file loads for that."""
        wanted: dict[Parameter, list[Site]] = {}
        for site in self.sites[unit]:
            for origin in site.origins:
                if isinstance(origin, Parameter):
                    wanted.setdefault(origin, []).append(site)
        nodes, edges = unit.facts.nodes, unit.facts.edges
        for source, destination in zip(edges[::2], edges[1::2], strict=True) if wanted else ():
            load, to = nodes[source], nodes[destination]
            if to.kind == "argument" and load.chain:
                for site in wanted.get(Parameter(unit.symbols[to.reference], to.position), ()):
                    yield site, locate(unit, load)[0][-1]

    def passed_to(self, callee: Symbol, position: int | None = None) -> set[Symbol]:
        """Return the functions and tables that may be passed as one argument, or as any."""
        nodes = self._fixpoint.operands.get(callee, {}).items()
        return self._symbols(n for at, n in nodes if at != RESULT and position in (None, at))

    def static_targets(self, trampoline: Symbol) -> set[Symbol]:
        """Return the functions that a static call may be aimed at."""
        node = self._network.static_calls.get(trampoline)
        return self._symbols(() if node is None else [node])

    def stored_at(self, cell: Cell) -> set[Symbol]:
        """Return the functions that are put into a member or a variable."""
        return {s for s in self._symbols((), self.stores.get(cell, ())) if s.is_function}

    def stored_under(self, members: Container[str]) -> set[Symbol]:
        """Return the functions in some members, each named as `struct x.field`."""
        cells = (cell for cell in self.stores if cell_text(cell) in members)
        return {function for cell in cells for function in self.stored_at(cell)}

    def stored_in(self, layouts: set[Layout] | None) -> set[Symbol]:
        """Return the functions in members of these structs; for None, in any shared memory."""
        stores = (
            store
            for cell, stores in self.stores.items()
            if layouts is None or (not isinstance(cell, Symbol) and cell[0] in layouts)
            for store in stores
        )
        found = self._symbols((CAST, SCATTERED) if layouts is None else (), stores)
        return {symbol for symbol in found if symbol.is_function}

    def stored_in_variable(self, variable: Symbol) -> set[Symbol]:
        """Return the functions and tables that are put into a variable."""
        by_offset = self._network.stores_in.get(variable, {})
        return self._symbols((), (store for stores in by_offset.values() for store in stores))

    def interrupt_handlers(self) -> set[Symbol]:
        """Return the functions that are registered for a hardware interrupt."""
        structs = {name.rpartition(".")[0] for name in knowledge.INTERRUPT_FIELDS}
        handlers = self.targets_of(
            site
            for site in self.all_sites()
            for cell in site.cells
            if not isinstance(cell, Symbol)
            and cell[0].name in structs
            and cell_text(cell) in knowledge.INTERRUPT_FIELDS
        )
        for name, position in knowledge.INTERRUPT_REGISTRARS.items():
            for registrar in self._program.named(name):
                handlers |= self.passed_to(registrar, position)
        return handlers


def resolve(program: Program, outside: Outside) -> CallGraph:
    """Find the targets of every indirect call."""
    network = Network(program)
    fixpoint = Fixpoint(program, network, outside)
    shared: dict[tuple[object, ...], Targets] = {}
    known: dict[Callees, Targets] = {}

    def targets(found: Callees) -> Targets:
        key = found.exact, found.guessed, *found.outside
        if key not in shared:
            shared[key] = dict.fromkeys(found.outside, False) | {
                network.symbols[value]: is_exact
                for bits, is_exact in ((found.guessed, False), (found.exact, True))
                for value in reversed(bitmaps.members(bits))
            }
        known[found] = shared[key]
        return shared[key]

    sites = {
        unit: [
            Site(unit, row, origins, known[found] if found in known else targets(found))
            for row, (origins, found) in zip(unit.facts.sites, solved, strict=True)
        ]
        for unit, solved in fixpoint.sites.items()
    }
    return CallGraph(sites, program, network, fixpoint)
