"""What a call into a module answers if the module fails, and whether a fence refuses it.

A result is safe if the callers must already cope with it: the function gives it itself, or so do
its *peers*, the other targets of the pointers that it is called through.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bulkhead_policy.model import CORE, Answer

from . import knowledge
from .callgraph import CallGraph
from .facts import NONE
from .program import Program, Symbol
from .summaries import Summaries

#: A set of targets stands in the flows as its id.
_Node = Symbol | int


class Failure(NamedTuple):
    answer: Answer | None = None
    fenced: bool = False


def _reached(seeds: Iterable[_Node], edges: Mapping[_Node, list[_Node]]) -> set[_Node]:
    work = list(seeds)
    found = set(work)
    for node in work:
        new = set(edges.get(node, ())) - found
        found |= new
        work += new
    return found


def _only_unlocks(function: Symbol) -> bool:
    """It ends what an earlier call began, as an `abort` does."""
    assert function.unit and function.code
    symbols = function.unit.symbols
    names = {symbols[call.callee].name for call in function.code.calls if call.callee != NONE}
    return any(name in knowledge.UNLOCKS for name in names) and not any(
        name in knowledge.LOCKS for name in names
    )


def _takes_page(function: Symbol) -> bool:
    """A page comes locked, and the callee unlocks it even if it fails."""
    assert function.unit and function.code
    structs = (function.unit.layout(parameter.pointee) for parameter in function.code.parameters)
    return any(struct and struct.name in knowledge.PAGE_STRUCTS for struct in structs)


class Failures:
    """The failures of all modules' functions."""

    def __init__(self, program: Program, graph: CallGraph, summaries: Summaries) -> None:
        relayed: dict[_Node, list[_Node]] = defaultdict(list)
        self._ignored: set[_Node] = set()
        for unit in program.units:
            for function, code in unit.functions:
                for call in code.calls:
                    callee = unit.symbols[call.callee] if call.site == NONE else None
                    node = callee or id(graph.sites[unit][call.site].targets)
                    if call.is_relayed:
                        relayed[node].append(function)
                    if call.is_ignored and not (callee and callee.compartment == unit.compartment):
                        self._ignored.add(node)
        self._peers: dict[Symbol, list[tuple[int, list[Symbol]]]] = defaultdict(list)
        for targets, _ in graph.grouped(graph.all_sites()):
            peers = [target for target in targets if target.code]
            for target in targets:
                relayed[target].append(id(targets))
                if target.compartment != CORE:
                    self._peers[target].append((id(targets), peers))
        functions = [(f, f.code) for f in program.functions if f.code]
        self._errors = _reached((f for f, code in functions if code.gives_error), relayed)
        self._zeros = _reached((f for f, code in functions if code.gives_zero), relayed)
        finishers = (f for name in knowledge.FINISHERS for f in program.named(name))
        self._finishing = summaries.passing_to(finishers, 0)
        self._notifiers = graph.stored_under(knowledge.NOTIFIERS)
        self._known: dict[Symbol, Failure] = {
            function: Failure(answer, fenced=True)
            for answer, members in knowledge.ANSWERS.items()
            for function in graph.stored_under(members)
        }

    def of(self, function: Symbol, is_interrupt: bool) -> Failure:
        """Return how a call of a function from another compartment fails."""
        if function.compartment == CORE:
            return Failure()
        if is_interrupt:
            return Failure("interrupt", fenced=True)
        if function not in self._known:
            answer = self._answer(function)
            fenced = answer == "error" and not self._must_run(function)
            self._known[function] = Failure(answer, fenced)
        return self._known[function]

    def _answer(self, function: Symbol) -> Answer | None:
        groups = [peers for _, peers in self._peers.get(function, ()) if peers]
        # A function without IR has its peers' type.
        code = function.code or next((peers[0].code for peers in groups), None)
        if code and (code.shape[0] == "v" or function in self._notifiers):
            return "zero"
        if not {function.name, *function.aliases}.isdisjoint(knowledge.MODULE_ENTRIES):
            return "error"
        if not code or code.shape[0] == "x":
            return None
        alike = [[function], *groups]
        is_unsigned = code.result.kind == "unsigned"
        if not is_unsigned and not all(map(self._errors.isdisjoint, alike)):
            return "error"
        is_flag = is_unsigned and code.result.size == 1
        return "zero" if is_flag or not all(map(self._zeros.isdisjoint, alike)) else None

    def _must_run(self, function: Symbol) -> bool:
        """Say whether refusing it would leave a lock or an object with nobody to release it."""
        groups = self._peers.get(function, ())
        if function in self._ignored or any(number in self._ignored for number, _ in groups):
            return True
        peers = [peer for _, group in groups for peer in group]
        return any(
            f in self._finishing or _takes_page(f) or _only_unlocks(f)
            for f in ([function] if function.code else peers)
        )
