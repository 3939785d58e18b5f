"""What a pointer may lead to: the places whose address is stored in it, or passed for it.

`*struct ctl_table.data` is no object of its own, but each variable that a table points to. A
monitor knows memory by its address, so it needs the rows for those.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .. import facts, knowledge
from ..callgraph import CallGraph
from ..facts import NONE, RETURNED, Root
from ..program import Program, Symbol, Unit
from .objects import Object, Objects

#: How many copies and calls an address is followed through. Further on, `void *` leads everywhere.
_MOST_STEPS = 4

#: What a field, variable or result points to, or else a function and the index of an argument.
Pointer = Object | tuple[Symbol, int]


class _Address(NamedTuple):
    unit: Unit
    place: int
    #: The function whose callers say what its arguments are.
    function: Symbol | None


class Aliases:
    """Follows addresses backwards, by field and without regard to instance or context."""

    def __init__(self, program: Program, graph: CallGraph, objects: Objects) -> None:
        self._objects = objects
        self._stored: dict[Object | None, list[_Address]] = defaultdict(list)
        self._calls: dict[Symbol, list[tuple[Unit, Symbol, facts.Call]]] = defaultdict(list)
        for unit in program.units:
            self._add_stores(unit)
            sites, symbols = graph.sites[unit], unit.symbols
            for symbol, code in unit.functions:
                for call in (call for call in code.calls if call.passes):
                    direct = call.site == NONE
                    for callee in [symbols[call.callee]] if direct else sites[call.site].targets:
                        self._calls[callee].append((unit, symbol, call))

    def _add_stores(self, unit: Unit) -> None:
        for what, where, index in unit.facts.stores:
            function = None if index == NONE else unit.symbols[index]
            if where >= 0:
                buffer = self._objects.behind_place(unit, unit.facts.places[where])
                self._stored[buffer].append(_Address(unit, what, function))
            elif where == RETURNED and function:
                # What it returns of its arguments depends on its caller, as for strchr().
                self._stored[self._objects.behind(function)].append(_Address(unit, what, None))

    def _given(self, pointer: Pointer) -> list[_Address]:
        if isinstance(pointer, Object):
            return self._stored.get(pointer, [])
        function, position = pointer
        return [
            _Address(unit, index, caller)
            for unit, caller, call in self._calls.get(function, ())
            for at, index in zip(call.passes[::2], call.passes[1::2], strict=True)
            if at == position
        ]

    def origin(self, unit: Unit, place: facts.Place, function: Symbol | None) -> Pointer | None:
        """Return the pointer that a place is reached through, if that can be followed."""
        if place.root == Root.ARGUMENT:
            is_followed = function and not knowledge.is_modelled(function.name)
            return (function, place.reference) if function and is_followed else None
        buffer = None if place.is_allocation else self._objects.buffer(unit, place)
        return None if buffer and buffer.buffer else buffer

    def find(self, pointer: Pointer, casts: bool = False) -> Iterator[tuple[Unit, facts.Place]]:
        """Yield the variables, allocations and structs that a pointer may lead to.

        With `casts`, an argument is followed even if it has a type, since callers cast too.
        """
        work, seen = self._given(pointer), {pointer}
        for _ in range(_MOST_STEPS):
            further: list[_Address] = []
            for unit, index, function in work:
                place = unit.facts.places[index]
                is_end = place.struct != NONE and not (
                    casts and place.root == Root.ARGUMENT and not place.offset
                )
                if is_end or place.is_allocation or place.root in (Root.LOCAL, Root.GLOBAL):
                    yield unit, place
                elif (source := self.origin(unit, place, function)) and source not in seen:
                    seen.add(source)
                    further += self._given(source)
            work = further
