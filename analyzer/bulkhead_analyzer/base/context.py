"""What the analysis of added modules takes from the base, in place of code that it may not see."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy import storage
from bulkhead_policy.files import StrPath
from bulkhead_policy.model import CORE, Evidence, Pointer, Target

from ..binary.callers import Callback
from ..callgraph import CallGraph, cell_name
from ..program import Program, Symbol


class Base:
    """The policy that modules are added to."""

    def __init__(self, path: StrPath) -> None:
        self.path, self.policy = path, storage.load(path)
        #: The functions that the inputs store in each of its pointers, once `connect` has run.
        self.stored: dict[Pointer, set[Target]] = defaultdict(set)

    def exporters(self) -> dict[str, str]:
        """Return the compartment that exports each symbol, but for the core's."""
        # A policy whose compartments do not list their exports still shows those that are called.
        calls = (g for g in self.policy.gates if g.kind == "call" and g.target != CORE)
        listed = {name: row.name for row in self.policy.compartments for name in row.exports}
        return {gate.function: gate.target for gate in calls} | listed

    def connect(self, program: Program, graph: CallGraph) -> Iterator[Callback]:
        """Join the inputs to the compartments that are not among them, by the listed pointers.

        The inputs' indirect calls get those compartments' targets. Their calls of what the inputs
        store are yielded.
        """
        given = {part.compartment for part in program.parts}
        rows: dict[tuple[str, str | None], list[Pointer]] = defaultdict(list)
        for row in self.policy.pointers:
            rows[row.object, row.field].append(row)
        symbols = {
            t: Symbol(t.function, True, t.compartment, Evidence(t.file, 0) if t.file else None)
            for row in self.policy.pointers
            for t in row.targets
            if t.compartment not in given
        }
        for site in (site for sites in graph.sites.values() for site in sites):
            targets = (t for cell in site.cells for r in rows[cell_name(cell)] for t in r.targets)
            site.targets = {symbols[t]: False for t in targets if t in symbols} | site.targets
        for cell, stores in graph.stores.items():
            through = ".".join(filter(None, cell_name(cell)))
            for row in rows[cell_name(cell)]:
                held = {f for store in stores for f in store.node.holds if f.is_function}
                self.stored[row].update(Target(f.compartment, f.name, f.file) for f in held)
                callers = sorted(set(row.callers) - given)
                yield from (Callback(callers, f, row.evidence, through) for f in held)
