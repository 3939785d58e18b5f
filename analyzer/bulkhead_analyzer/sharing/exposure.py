"""What types alone show to be private. This needs no points-to analysis, and is its floor.

A struct is private if one compartment alone names and makes it, and pointers to it never change
their type or pass through anything that others can reach. A variable or an allocation is private if
its struct is, or if its address is never kept anywhere.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from .. import facts
from ..facts import NONE, RETURNED, Root
from ..interface import Interface
from ..layouts import Layout
from ..program import Program, Symbol, Unit
from ..summaries import OPENED, Summaries, passes

#: Stands for everything outside the compartment.
_OUTSIDE = "outside"


def _instance(unit: Unit, place: facts.Place) -> Hashable | None:
    if place.root == Root.GLOBAL:
        return unit.symbols[place.reference]
    if place.root == Root.LOCAL:
        return unit, Root.LOCAL, place.reference
    return (unit, Root.RESULT, place.detail) if place.is_allocation else None


def _struct(unit: Unit, place: facts.Place) -> Layout | None:
    if place.layout == NONE and place.is_allocation:
        return unit.layout(unit.facts.allocations[place.detail].layout)
    return unit.layout(place.struct)


def _instantiated(unit: Unit) -> set[Layout]:
    indices = [row.layout for row in unit.facts.allocations]
    indices += [row.layout for row in unit.facts.locals]
    indices += [row.layout for row in unit.facts.globals]
    return {unit.layouts[index] for index in indices if index != NONE}


def _points_to(holder: Layout | None, offset: int, wanted: Layout) -> bool:
    """Say whether a member is declared as a pointer to one struct."""
    members = holder.members if holder else []
    here = [m for m in members if m.first_bit <= 8 * offset < m.first_bit + m.bits]
    return len(here) == 1 and here[0].struct == wanted.name


class Exposure:
    """The structs and instances that may be reached from outside their compartment."""

    def __init__(self, program: Program, summaries: Summaries, interface: Interface) -> None:
        self._summaries, self._interface = summaries, interface
        #: What is exposed once the key is. `("in", variable)` is whatever a variable points to.
        self._implies: dict[Hashable, set[Hashable]] = defaultdict(set)
        users: dict[Layout, set[str]] = defaultdict(set)
        for unit in program.units:
            for layout in unit.layouts:
                users[layout].add(unit.compartment)
        self.users = users
        units = [unit for found in interface.units.values() for unit in found]
        made = set[Layout]().union(*(own.embedded for unit in units for own in _instantiated(unit)))
        for layout in {layout for unit in units for layout in unit.layouts}:
            pointees = (
                p for name in layout.pointees for p in program.layouts.by_name.get(name, ())
            )
            self._implies[layout].update(layout.embedded, pointees)
            if len(users[layout]) > 1 or layout not in made:
                self._expose(layout)
        for unit in units:
            self._add_unit(unit)
        self._exposed: set[Hashable] = {_OUTSIDE}
        work = list(self._exposed)
        while work:
            new = self._implies[work.pop()] - self._exposed
            self._exposed |= new
            work += new

    def _expose(self, *things: Hashable | None) -> None:
        self._implies[_OUTSIDE].update(filter(None, things))

    def _add_unit(self, unit: Unit) -> None:
        for symbol in unit.symbols:
            if symbol.is_function:
                continue
            self._implies[symbol].add(("in", symbol))
            if not symbol.data or symbol.compartment != unit.compartment:
                self._expose(symbol)
            elif symbol in self._interface.handed or symbol in self._interface.shown:
                self._expose(("in", symbol), symbol.layout)
                self._expose(symbol if symbol in self._interface.handed else None)
        for variable in unit.facts.globals:
            for mentioned in (unit.symbols[index] for index in variable.mentions):
                self._expose(mentioned, mentioned.layout)
        for symbol, function in unit.functions:
            self._add_function(unit, symbol, function)
        places = unit.facts.places
        # Memory whose `struct page` was computed can be found again by anyone.
        paged = [place.reference for place in places if place.root == Root.ADDRESS]
        for place in map(places.__getitem__, paged):
            self._expose(_instance(unit, place), _struct(unit, place))
            if place.root == Root.CHOICE:
                paged += [n for n in unit.facts.choices[place.reference] if n not in paged]
        for what, where, function_index, _ in unit.facts.stores:
            if function_index != NONE and (code := unit.symbols[function_index].code):
                self._add_origins(unit, code, [places[i] for i in (what, where) if i >= 0])
                self._add_store(unit, code, places[what], where)

    def _add_function(self, unit: Unit, symbol: Symbol, function: facts.Function) -> None:
        if symbol in self._interface.entries:
            rows = (function.result, *function.parameters)
            self._expose(*(unit.layout(row.pointee) for row in rows))
        self._add_origins(unit, function, (unit.facts.places[w.place] for w in function.writes))
        for call in function.calls:
            callee = self._summaries.callee(unit, call)
            for position, place in passes(unit, call):
                self._add_origins(unit, function, [place])
                struct, declared, is_own = _struct(unit, place), None, False
                if isinstance(callee, Symbol) and callee.unit and callee.code:
                    is_own = callee.compartment == unit.compartment
                    parameters = callee.code.parameters[position : position + 1]
                    declared = callee.unit.layout(parameters[0].pointee) if parameters else None
                escapes = self._summaries.escapes(unit.compartment, callee, position)
                opened = self._summaries.flags(callee, position) & OPENED
                if escapes:
                    self._expose(_instance(unit, place))
                if (escapes or opened) and not (is_own and declared is struct):
                    self._expose(struct)
                if opened and place.root == Root.GLOBAL:
                    self._expose(("in", unit.symbols[place.reference]))

    def _add_origins(self, unit: Unit, code: facts.Function, places: Iterable[facts.Place]) -> None:
        """A pointer that was cast to a struct may come from anywhere."""
        for place in places:
            struct = _struct(unit, place)
            if place.root == Root.GLOBAL_POINTER:
                content = ("in", unit.symbols[place.reference])
                self._implies[content if struct else _OUTSIDE].add(struct or content)
            if struct and not self._is_declared(unit, code, place, struct):
                self._expose(struct)

    def _is_declared(
        self, unit: Unit, code: facts.Function, place: facts.Place, struct: Layout
    ) -> bool:
        if place.host != NONE and place.layout != NONE:
            return False
        if place.root == Root.ARGUMENT:
            return unit.layout(code.parameters[place.reference].pointee) is struct
        if place.root == Root.FIELD:
            return _points_to(unit.layouts[place.reference], place.detail, struct)
        if place.root == Root.RESULT and place.detail == NONE:
            callee = unit.symbols[place.reference] if place.reference != NONE else None
            if not callee or not callee.unit or not callee.code:
                return False
            is_own = callee.compartment == unit.compartment
            return is_own and callee.unit.layout(callee.code.result.pointee) is struct
        if place.root == Root.GLOBAL:
            return unit.symbols[place.reference].compartment == unit.compartment
        return place.root < Root.UNKNOWN

    def _add_store(self, unit: Unit, code: facts.Function, what: facts.Place, where: int) -> None:
        self._expose(_instance(unit, what))
        if not (struct := _struct(unit, what)):
            return
        to = unit.facts.places[where] if where >= 0 else None
        if to and to.root == Root.GLOBAL and to.layout == NONE:
            self._implies["in", unit.symbols[to.reference]].add(struct)
        elif to and _points_to(unit.layout(to.layout), to.layout_offset, struct):
            pass
        elif where != RETURNED or unit.layout(code.result.pointee) is not struct:
            self._expose(struct)

    def is_private(self, instance: Hashable | None, struct: Layout | None) -> bool:
        """Say whether an instance is private, as named by `_instance`, or else its struct is."""
        if isinstance(instance, Symbol) and instance in self._interface.handed:
            return False
        return any(thing is not None and thing not in self._exposed for thing in (instance, struct))

    def is_private_at(self, unit: Unit, place: facts.Place) -> bool:
        """Say whether a place is in private memory."""
        return self.is_private(_instance(unit, place), _struct(unit, place))
