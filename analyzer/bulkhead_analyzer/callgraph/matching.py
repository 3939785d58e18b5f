"""Which functions have the type that a call asks for."""

from collections import defaultdict
from typing import NamedTuple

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
        if not signature:
            return self._mask(call.letters)
        return self._mask(signature) | self._mask(f"untyped {call.letters}")
