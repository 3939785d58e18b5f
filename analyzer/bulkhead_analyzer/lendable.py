"""Chooses the functions of the core that are lent: where that saves switches and buys no rights.

A function is lent if a module calls it from a function that takes a carrier, and if by LLVM's
branch estimates its own gates switch less often than a gate to it would. Each of those gates must
lead to a function that is exported, has its address taken, or is global and on the data path. It
must neither allocate nor free, and may write only hot structs, what it is given, and fields that
some module writes anyway.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bulkhead_policy.model import CORE

from . import facts, knowledge
from .callgraph import CallGraph
from .data_path import DataPath
from .facts import NONE, Root
from .program import Program, Symbol, Unit

#: Each callee that needs a gate becomes one more gate of each module that is lent the function.
_MOST_GATES = 5
#: Without lending, 100 calls switch 100 times.
_MOST_SWITCHES = 100
#: With those that it calls in turn, a lent function is a helper and not a subsystem.
_MOST_FUNCTIONS = 4
#: A call that fewer of 100 make is on no hot path.
_RARE = 1


class _Cost(NamedTuple):
    functions: frozenset[Symbol]
    gates: frozenset[Symbol]
    #: Of 100 calls.
    switches: float


def _is_helper(function: Symbol) -> bool:
    """A header's helper is a part of its caller, whether or not it was inlined."""
    return (function.file or "").endswith(".h")


class Lendable:
    """`must_switch` says which functions cannot keep their caller's rights from start to end."""

    def __init__(
        self,
        program: Program,
        graph: CallGraph,
        path: DataPath,
        must_switch: Callable[[Symbol], object],
        writes_through: Callable[[Symbol, int], object],
    ) -> None:
        self._program, self._writes_through = program, writes_through
        self._graph, self._path, self._must_switch = graph, path, must_switch
        self._costs: dict[Symbol, _Cost | None] = {}
        self._written: set[tuple[object, int]] = set()
        called: set[Symbol] = set()
        for unit in (unit for unit in program.units if unit.compartment != CORE):
            for function, code in unit.functions:
                places = (unit.facts.places[write.place] for write in code.writes)
                self._written.update((unit.layout(p.layout), p.layout_offset) for p in places)
                callees = (f for call, f in direct_calls(function) if call.chance >= _RARE)
                if path.carries(function):
                    called.update(callees)
        costs = map(self._cost, sorted(called, key=lambda f: (f.name, f.file or "")))
        #: With those that they call in turn.
        self.functions = set[Symbol]().union(*(cost.functions for cost in costs if cost))

    def _may_write(self, function: Symbol, unit: Unit, place: facts.Place) -> bool:
        """Say whether a module would write that with a key, or as some module's own code does."""
        if place.root == Root.GLOBAL:
            # A function's own static variable notes that it has warned or made its secret.
            name = unit.symbols[place.reference].name
            return name in knowledge.COMMON or "." in name
        layout, is_given = unit.layout(place.struct), place.root == Root.ARGUMENT
        if layout and self._path.hot_part(layout):
            return True
        if is_given and not (layout and layout.pointees):
            return _is_helper(function) or self._path.is_on_path(function) or bool(layout)
        is_known = not layout or (layout, place.layout_offset) in self._written
        return is_known and self._path.carries(function)

    def _is_eligible(self, function: Symbol) -> bool:
        unit, code, name = function.unit, function.code, function.name
        if not unit or not code or function.compartment != CORE or not self._must_switch(function):
            return False
        is_known = knowledge.is_modelled(name) or knowledge.known_uses(name)
        if is_known or (name in knowledge.ALWAYS_SWITCH and not _is_helper(function)):
            return False
        written = [write.place for write in code.writes]
        for call, callee in direct_calls(function):
            # Labelling an allocation takes the core's rights, and freeing would take a grant.
            frees = {"frees", "releases"} & {*knowledge.known_uses(callee.name).values()}
            if frees or knowledge.is_allocator(callee.name):
                return False
            if not self._must_switch(callee):
                passed = zip(call.passes[::2], call.passes[1::2], strict=True)
                written += [place for at, place in passed if self._writes_through(callee, at)]
        places = (unit.facts.places[index] for index in written)
        return all(p.root == Root.LOCAL or self._may_write(function, unit, p) for p in places)

    def _cost(self, function: Symbol) -> _Cost | None:
        """Return None if a function is not to be lent."""
        if function not in self._costs:
            self._costs[function] = None
            cost = self._add_up(function) if self._is_eligible(function) else None
            if (
                cost
                and len(cost.gates) <= _MOST_GATES
                and all(map(self._is_open, cost.gates))
                and cost.switches < _MOST_SWITCHES
                and len([f for f in cost.functions if not _is_helper(f)]) <= _MOST_FUNCTIONS
            ):
                self._costs[function] = cost
        return self._costs[function]

    def _is_open(self, callee: Symbol) -> bool:
        """A static function may count on what its callers checked, so no module gets its gate."""
        is_global = callee in self._program.named(callee.name)
        return (
            callee.exported
            or callee.taken is not None
            or (is_global and self._path.is_on_path(callee))
        )

    def _add_up(self, function: Symbol) -> _Cost:
        assert function.unit and function.code
        functions, gates, switches = {function}, set[Symbol](), 0.0
        for call in function.code.calls:
            if call.site != NONE:
                targets = self._graph.sites[function.unit][call.site].targets
                needed = [t for t in targets if t.compartment != CORE or self._must_switch(t)]
                own = [target for target in needed if target.compartment == CORE]
                # Modules that the core would hand the data to are reached in one switch, or none.
                is_passed_on = self._path.carries(function) and len(own) < len(needed)
                gates.update(own if is_passed_on else needed)
                switches += call.chance * bool(needed and not is_passed_on)
                continue
            callee = function.unit.symbols[call.callee]
            if callee is function or call.doomed or not self._must_switch(callee):
                continue
            if inner := self._cost(callee):
                functions |= inner.functions
                gates |= inner.gates
                switches += call.chance * inner.switches / 100
            elif callee.name not in knowledge.QUICK and callee.name not in knowledge.INERT:
                gates.add(callee)
                switches += call.chance
        return _Cost(frozenset(functions), frozenset(gates), switches)


def direct_calls(function: Symbol) -> Iterator[tuple[facts.Call, Symbol]]:
    """Yield each call that a function makes by name, with its callee."""
    for call in function.code.calls if function.code else ():
        if call.site == NONE and function.unit:
            yield call, function.unit.symbols[call.callee]
