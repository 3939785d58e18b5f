"""Which functions have the type that a call asks for.

A call whose own C type is not recorded, as in tracepoints and security hooks, reaches only
functions that take the structs which it passes on.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .. import facts
from ..facts import NONE, Root
from ..layouts import Layout
from ..program import Symbol, Unit
from . import bitmaps
from .network import Network


class Shape(NamedTuple):
    """A call's type."""

    #: Of its C type; empty if that is not known.
    signature: str
    #: Of its IR type; empty for a call from assembly.
    letters: str
    #: Its pointer is loaded from a union.
    in_union: bool
    #: Without a C type: the arguments that are declared to point to a struct.
    structs: tuple[tuple[int, Layout], ...] = ()


def shapes(unit: Unit) -> list[Shape]:
    """Return the type of each of a file's indirect calls."""
    found = [Shape(row.signature, row.shape, row.in_union) for row in unit.facts.sites]
    for function, code in unit.functions if not all(x.signature for x in found) else ():
        for call in code.calls:
            if call.site != NONE and not found[call.site].signature:
                structs = tuple(_structs_passed_on(unit, function, call))
                found[call.site] = found[call.site]._replace(structs=structs)
    return found


def _pointee(function: Symbol, position: int) -> Layout | None:
    parameters = function.code.parameters if function.code else []
    if not function.unit or position >= len(parameters):
        return None
    return function.unit.layout(parameters[position].pointee)


def _structs_passed_on(
    unit: Unit, caller: Symbol, call: facts.Call
) -> Iterator[tuple[int, Layout]]:
    """Tracepoints and security hooks hand their own parameters to a pointer that was cast.

    A file that has no debug info for a table of operations still has it for the arguments.
    """
    positions = call.passes[::2]
    for position, index in zip(positions, call.passes[1::2], strict=True):
        place = unit.facts.places[index]
        if place.offset or place.flags & facts.INDEXED or positions.count(position) > 1:
            continue
        struct = _pointee(caller, place.reference) if place.root == Root.ARGUMENT else None
        if place.root == Root.FIELD and not (place.layout_offset or place.flags & facts.VOID):
            struct = unit.layout(place.layout)
        if struct:
            yield position, struct


def _starts_with(outer: Layout, inner: Layout) -> bool:
    first = (part for part, offset, _ in outer.parts if not offset)
    return outer.name == inner.name or any(_starts_with(part, inner) for part in first)


def _accepts(function: Symbol, position: int, given: Layout) -> bool:
    wanted = _pointee(function, position)
    return not wanted or _starts_with(given, wanted) or _starts_with(wanted, given)


def _fits(letters: str, call: Shape) -> bool:
    # A union's members share their memory, and only the call's type tells which one was meant.
    if call.in_union and call.letters:
        return letters == call.letters
    return not call.letters or len(letters) <= len(call.letters)


class Matching:
    """Bitmaps of values, each made when a call first asks for it."""

    def __init__(self, network: Network) -> None:
        self._symbols = network.symbols
        self.taken = bitmaps.of(network.taken)
        self._by_type: dict[str, list[int]] = defaultdict(list)
        self._masks: dict[str, int] = {}
        self._fitting: dict[tuple[str, bool], int] = {}
        self._accepting: dict[tuple[str, int, Layout], int] = {}
        self._letters: set[str] = set()
        without_ir = []
        for value, symbol in enumerate(network.symbols):
            if code := symbol.code:
                self._by_type[code.signature or f"untyped {code.shape}"].append(value)
                self._by_type[code.shape].append(value)
                self._letters.add(code.shape)
            elif symbol.is_function:
                without_ir.append(value)
        self._without_ir = bitmaps.of(without_ir)

    def _mask(self, key: str) -> int:
        if key not in self._masks:
            self._masks[key] = bitmaps.of(self._by_type.get(key, ()))
        return self._masks[key]

    def callable(self, held: int, call: Shape) -> int:
        """Return those of the values that flow to a call that can be what it calls."""
        key = call.letters, call.in_union
        if key not in self._fitting:
            self._fitting[key] = self._without_ir
            for letters in (letters for letters in self._letters if _fits(letters, call)):
                self._fitting[key] |= self._mask(letters)
        return held & self._fitting[key]

    def of_type(self, call: Shape, known: int) -> int:
        """Return all functions of a call's type. `known` are those that flow to it."""
        signature = call.signature
        if not signature:
            # A static call's trampoline may have no debug info, but its first target has.
            codes = (self._symbols[value].code for value in bitmaps.members(known))
            signature = min((code.signature for code in codes if code), default="")
        if signature:
            return self._mask(signature) | self._mask(f"untyped {call.letters}")
        found = self._mask(call.letters)
        for position, struct in call.structs:
            if (key := (call.letters, position, struct)) not in self._accepting:
                values = self._by_type.get(call.letters, ())
                self._accepting[key] = bitmaps.of(
                    value for value in values if _accepts(self._symbols[value], position, struct)
                )
            found &= self._accepting[key]
        return found
