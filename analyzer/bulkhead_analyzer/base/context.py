"""What the analysis of added modules takes from the base, in place of code that it may not see."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy.model import CORE, Evidence, Pointer, Policy, Target

from ..binary.callers import Callback
from ..callgraph import CallGraph, cell_name
from ..program import Program, Symbol


def exporters(base: Policy) -> dict[str, str]:
    """Return the compartment that exports each symbol, but for the core's."""
    # A policy from before compartments listed their exports still shows those that are called.
    called = {g.function: g.target for g in base.gates if g.kind == "call" and g.target != CORE}
    return called | {name: row.name for row in base.compartments for name in row.exports}


def pointer_name(row: Pointer) -> str:
    """Spell a pointer as a gate's `through` does."""
    return ".".join(filter(None, (row.object, row.field)))


def connect(base: Policy, program: Program, graph: CallGraph) -> Iterator[Callback]:
    """Join the inputs to the base's compartments that are not among them, by the pointers it lists.

    The inputs' indirect calls get those compartments' targets. Their calls of what the inputs store
    are yielded.
    """
    given = {part.compartment for part in program.parts}
    rows: dict[tuple[str, str | None], list[Pointer]] = defaultdict(list)
    for row in base.pointers:
        rows[row.object, row.field].append(row)
    symbols: dict[Target, Symbol] = {}

    def symbol(target: Target) -> Symbol:
        at = Evidence(target.file, 0) if target.file else None
        return symbols.setdefault(target, Symbol(target.function, True, target.compartment, at))

    for site in (site for sites in graph.sites.values() for site in sites):
        targets = (t for cell in site.cells for row in rows[cell_name(cell)] for t in row.targets)
        site.targets = {
            symbol(t): False for t in targets if t.compartment not in given
        } | site.targets
    for cell, stores in graph.stores.items():
        for row in rows[cell_name(cell)]:
            held = {f for store in stores for f in store.node.holds if f.is_function}
            for caller in set(row.callers) - given:
                yield from (Callback(caller, f, row.evidence, pointer_name(row)) for f in held)
