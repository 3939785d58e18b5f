"""Which of a compartment's functions and variables the rest of the kernel can get at."""

from collections import defaultdict

from bulkhead_policy.model import CORE

from . import knowledge
from .boundary import Boundary
from .callgraph import CallGraph
from .facts import NONE, Root
from .program import Program, Symbol, Unit


class Interface:
    """The interfaces of all compartments but the core."""

    def __init__(self, program: Program, graph: CallGraph, boundary: Boundary) -> None:
        self.units: dict[str, list[Unit]] = defaultdict(list)
        for unit in program.units:
            if unit.compartment != CORE:
                self.units[unit.compartment].append(unit)
        #: Functions that may have a caller whose IR was not seen.
        self.called_unseen: set[Symbol] = set()
        crossings = boundary.possible.values()
        #: Functions whose arguments may come from another compartment.
        self.entries = {crossing.callee for crossing in crossings}
        self.lent = boundary.lent
        #: Variables that others may read, and those that they may write or pass on.
        self.shown: set[Symbol] = set()
        self.handed: set[Symbol] = set()
        self._add_own(program, graph)
        self._add_foreign(program)
        seen = {unit.compartment for unit in program.units}
        self.called_unseen.update(
            c.callee for c in crossings if c.source not in seen and c.callee.code
        )
        #: The direct calls that compartments without IR make of functions with it.
        self.unseen_calls = [
            (c.source, c.callee, min(c.sites))
            for c in crossings
            if c.kind == "call" and c.callee.code and c.source not in seen and c.source != CORE
        ]
        self.entries |= self.called_unseen

    def _add_own(self, program: Program, graph: CallGraph) -> None:
        units = [unit for found in self.units.values() for unit in found]
        called = {
            unit.symbols[call.callee]
            for unit in units
            for _, function in unit.functions
            for call in function.calls
            if call.callee != NONE
        }
        called |= graph.called
        for unit in units:
            is_whole = program.is_whole(unit)
            for row, symbol in zip(unit.facts.symbols, unit.symbols, strict=True):
                if symbol.unit is not unit:
                    continue
                # Until a file is linked into a module, any other file can name its symbols.
                visible = symbol.exported or (row.linkage != "local" and not is_whole)
                if symbol.code and (visible or symbol not in called):
                    is_all_seen = program.has_whole_core and is_whole
                    (self.entries if is_all_seen else self.called_unseen).add(symbol)
                elif symbol.data and (symbol.data.collected or row.name in knowledge.MODULE_DATA):
                    self.handed.add(symbol)
                elif symbol.data and visible:
                    self.shown.add(symbol)

    def _add_foreign(self, program: Program) -> None:
        for unit in program.units:
            foreign = {
                index: symbol
                for index, symbol in enumerate(unit.symbols)
                if symbol.data and symbol.compartment not in (CORE, unit.compartment)
            }
            by_assembly = (unit.symbols[index] for index in unit.facts.assembly.called)
            self.called_unseen.update(symbol for symbol in by_assembly if symbol.code)
            if foreign:
                self.shown.update(foreign.values())
                used = {place.reference for place in unit.facts.places if place.root == Root.GLOBAL}
                used.update(*(variable.mentions for variable in unit.facts.globals))
                self.handed.update(foreign[index] for index in used & foreign.keys())
        for binary in program.binaries:
            if binary.is_opaque or not binary.source.is_module:
                self.handed.update(symbol for symbol in binary.symbols if symbol.data)
                self.called_unseen.update(symbol for symbol in binary.symbols if symbol.code)
