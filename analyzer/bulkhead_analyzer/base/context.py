"""What the analysis of added modules takes from the base, in place of code that it may not see."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy import storage
from bulkhead_policy.files import StrPath
from bulkhead_policy.model import CORE, Evidence, Pointer, Target

from ..callgraph import Callback, CallGraph, CellName, cell_name
from ..program import Program, Symbol


class Base:
    """The policy that modules are added to."""

    def __init__(self, path: StrPath) -> None:
        self.path, self.policy = path, storage.load_for("kernel", path)
        self._rows: dict[CellName, list[Pointer]] = defaultdict(list)
        for row in self.policy.pointers:
            self._rows[row.object, row.field].append(row)

    def shared(self) -> list[str]:
        """Return the structs that it has found to be hot, or to lie in one that is."""
        return [
            row.object for row in self.policy.objects if row.sharing_class and row.kind == "type"
        ]

    def exporters(self) -> dict[str, str]:
        """Return the compartment that exports each symbol, but for the core's."""
        # A policy whose compartments do not list their exports still shows those that are called.
        calls = (g for g in self.policy.gates if g.kind == "call" and g.target != CORE)
        listed = {name: row.name for row in self.policy.compartments for name in row.exports}
        return {gate.function: gate.target for gate in calls} | listed

    def targets(self, program: Program) -> dict[CellName, list[Symbol]]:
        """Return what the compartments that are no input keep in each of the listed pointers."""
        given = {part.compartment for part in program.parts}
        symbols = {
            t: Symbol(t.function, True, t.compartment, Evidence(t.file, 0) if t.file else None)
            for row in self.policy.pointers
            for t in row.targets
            if t.compartment not in given
        }
        return {
            cell: [symbols[t] for row in rows for t in row.targets if t in symbols]
            for cell, rows in self._rows.items()
        }

    def _stored(self, graph: CallGraph) -> Iterator[tuple[Pointer, Symbol]]:
        for cell in graph.stores:
            for row in self._rows.get(cell_name(cell), ()):
                yield from ((row, function) for function in graph.stored_at(cell))

    def stored(self, graph: CallGraph) -> dict[Pointer, set[Target]]:
        """Return the functions that the inputs store in each of the listed pointers."""
        found: dict[Pointer, set[Target]] = defaultdict(set)
        for row, function in self._stored(graph):
            found[row].add(Target(function.compartment, function.name, function.file))
        return found

    def callbacks(self, program: Program, graph: CallGraph) -> Iterator[Callback]:
        """Yield the calls of those functions by the compartments that are no input."""
        given = {part.compartment for part in program.parts}
        for row, function in self._stored(graph):
            through = ".".join(filter(None, (row.object, row.field)))
            yield Callback(sorted(set(row.callers) - given), function, row.evidence, through)
