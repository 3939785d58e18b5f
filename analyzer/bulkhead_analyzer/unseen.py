"""The calls that code may make whose IR is not among the inputs.

Loose IR files are only a part of the core if any input calls a function, or writes a variable, that
none defines.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from bulkhead_policy.model import CORE, Evidence

from .callgraph import Callback, CallGraph
from .facts import NONE, Root
from .layouts import Layout
from .program import Program, Symbol, Unit
from .summaries import passes

_Places = Mapping[Evidence, tuple[bool, str]]


def _reachable(
    program: Program, graph: CallGraph, start: Collection[Symbol], layouts: Collection[Layout]
) -> list[Symbol]:
    work, seen = list(start), set(start)
    for symbol in work:
        if symbol.unit and symbol.data:
            new = {symbol.unit.symbols[index] for index in symbol.data.mentions} - seen
            seen |= new | graph.stored_in_variable(symbol)
            work += new
    if layouts:
        seen |= graph.stored_in(program.layouts.reachable(list(layouts)))
    return [symbol for symbol in seen if symbol.is_function]


def _handed(
    unit: Unit,
) -> Iterator[tuple[Symbol, frozenset[Symbol], frozenset[Layout], Evidence]]:
    """Yield each call of an unseen function, with the variables and structs that it is passed."""
    callees = {n for n, symbol in enumerate(unit.symbols) if not symbol.code and symbol.is_unseen}
    for _, function in unit.functions if callees else ():
        for call in function.calls:
            if call.site == NONE and call.callee in callees:
                places = [place for _, place in passes(unit, call)]
                variables = (unit.symbols[p.reference] for p in places if p.root == Root.GLOBAL)
                layouts = (unit.layout(p.layout) for p in places if p.root != Root.GLOBAL)
                yield (
                    unit.symbols[call.callee],
                    frozenset(variables),
                    frozenset(filter(None, layouts)),
                    unit.evidence(call.line),
                )


def through_arguments(program: Program, graph: CallGraph) -> Iterator[tuple[str, Symbol, _Places]]:
    """An unseen function may call any that it can reach from its arguments."""
    calls: dict[tuple[Symbol, frozenset[Symbol], frozenset[Layout]], list[Evidence]] = {}
    for unit in program.units:
        if unit.compartment != CORE or not program.has_whole_core:
            for callee, variables, layouts, at in _handed(unit):
                calls.setdefault((callee, variables, layouts), []).append(at)
    found: dict[tuple[str, Symbol], dict[Evidence, tuple[bool, str]]] = defaultdict(dict)
    for (callee, variables, layouts), places in reversed(calls.items()):
        sites = dict.fromkeys(places, (True, f"an argument of {callee.name}"))
        for target in _reachable(program, graph, variables | graph.passed_to(callee), layouts):
            if target.compartment != callee.compartment:
                found[callee.compartment, target].update(sites)
    return ((source, target, sites) for (source, target), sites in found.items())


def from_ir(program: Program) -> Iterator[Callback]:
    """Yield the calls of files with IR that no flow leads to."""
    for unit in program.units:
        source = [unit.compartment]
        for symbol, at in unit.looked_up:
            if symbol and not symbol.code and (symbol.is_function or not symbol.definition):
                yield Callback(source, symbol, at, "symbol_get()")
        for symbol in (unit.symbols[index] for index in unit.facts.assembly.taken):
            if symbol.is_function and symbol.definition and unit.has_opaque_assembly:
                yield Callback(source, symbol, unit.evidence(NONE), "a pointer in assembly")


def by_the_core(program: Program, graph: CallGraph, is_involved: bool) -> Iterator[Callback]:
    """Without all of the core's IR, it may call any function whose address leaves its code.

    If it is not known to be involved at all, that holds only for those that nothing else calls.
    """
    if not program.has_whole_core:
        for function in graph.stored_in(None) - (set() if is_involved else graph.called):
            at = function.taken or function.evidence
            yield Callback([CORE], function, at, "code whose IR was not seen")


def of_exports(program: Program, called: Collection[Symbol]) -> Iterator[Callback]:
    """An export is an entry point even if no input imports it. Its user then runs as core."""
    for binary in program.binaries:
        for symbol in binary.symbols if binary.is_opaque else ():
            if symbol.is_binary and symbol.exported and symbol.is_function and symbol not in called:
                yield Callback([CORE], symbol, symbol.evidence, "a module that is no input")
