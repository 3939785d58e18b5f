"""Where modules take memory for a struct that it was not declared or allocated as."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy.model import CORE

from .. import facts
from ..facts import NONE, Root
from ..layouts import Layout
from ..program import Program, Symbol, Unit
from .aliases import Aliases, Pointer
from .objects import Objects, declared_struct

#: A struct, and its offset.
Guest = tuple[Layout, int]


def _used_places(unit: Unit) -> Iterator[tuple[Symbol, facts.Place]]:
    for symbol, code in unit.functions:
        used = {write.place for write in code.writes}.union(*(c.passes[1::2] for c in code.calls))
        yield from ((symbol, unit.facts.places[index]) for index in used)


def _declared(unit: Unit, place: facts.Place, function: Symbol) -> str | None:
    """Name the struct that a place's pointer is declared to lead to."""
    if place.root == Root.FIELD:
        members = unit.layouts[place.reference].members
        return next((m.struct for m in members if m.first_bit == 8 * place.detail), None)
    if place.root == Root.ARGUMENT and function.code:
        layout = unit.layout(function.code.parameters[place.reference].pointee)
    else:
        layout = declared_struct(unit, place)
    return layout.name if layout else None


class Casts:
    """All such casts."""

    def __init__(self, program: Program, objects: Objects, aliases: Aliases) -> None:
        #: What each pointer is taken to lead to, as `msg->msg_name` is for a `sockaddr_in6`.
        self.behind: dict[Pointer, set[Guest]] = defaultdict(set)
        #: What follows each struct, as a cipher's context does a `crypto_tfm`.
        self.after: dict[Layout, set[Guest]] = defaultdict(set)
        for unit in program.units:
            # Memory that is allocated without a type may get one on its way up, from a result.
            for function, code in unit.functions:
                if made := unit.layout(code.result.pointee):
                    self.behind[objects.behind(function)].add((made, 0))
        for unit in (unit for unit in program.units if unit.compartment != CORE):
            for function, place in _used_places(unit):
                start = place.offset - place.layout_offset
                if place.layout == NONE or start < 0:
                    continue
                layout, host = unit.layouts[place.layout], unit.layout(place.host)
                if host and not place.flags & facts.INDEXED:
                    self.after[host].add((layout, start))
                elif pointer := aliases.origin(unit, place, function):
                    # From a member to the struct around it is `container_of`, and no cast.
                    declared = _declared(unit, place, function)
                    is_cast = all(inner.name != declared for inner in layout.embedded)
                    # A variable's type says nothing of the `void *` that was stored in it.
                    if is_cast or place.root == Root.GLOBAL_POINTER:
                        self.behind[pointer].add((layout, start))
