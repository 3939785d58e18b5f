"""Joins the pointer slices of a compartment's files into one graph of pointer operations.

Calls become copies, so the analysis is insensitive to context. Each call of an allocator makes an
object of its own. What comes from outside has no object, and is only marked: see `escape`.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import msgspec

from ..facts import NONE
from . import job
from .job import ESCAPES, Function, Import, Variable


class Call(NamedTuple):
    number: int
    callee: int
    site: int
    pointer: int
    arguments: list[int]
    result: int
    allocation: int


class Slice(msgspec.Struct):
    """One file. Its values are numbered from 0, and `NONE` is a value that holds no address."""

    values: list[list[Any]]
    #: Pairs of a pointer and the value stored through it.
    stores: list[tuple[int, int]]
    calls: list[Call]
    #: Pairs of a function's symbol and what it returns.
    returns: list[tuple[int, int]]
    #: Pairs of a write's number and its pointer.
    writes: list[tuple[int, int]]
    leaks: list[int]


#: A symbol's index, or "local" or "allocation" with the file's index and the number in it.
Object = int | tuple[str, int, int]


class Graph:
    """Values are numbers. Each is defined by exactly one of the first four tables, or by none."""

    def __init__(self, work: job.Job) -> None:
        self.addresses: dict[Object, int] = {}
        #: A value and the bytes added to it; None for an unknown amount.
        self.offsets: dict[int, tuple[int, int | None]] = {}
        self.loads: dict[int, int] = {}
        self.copies: dict[int, set[int]] = defaultdict(set)
        self.stores: set[tuple[int, int]] = set()
        #: Values that may come from outside, and what outside code does to the objects of others.
        self.outside: set[int] = set()
        self.effects: dict[int, int] = defaultdict(int)
        self.constants: set[Object] = set()
        self.slices = [msgspec.json.decode(file.slice, type=Slice) for file in work.files]
        self._symbols = work.symbols
        self._count = 0
        self._slots: dict[tuple[int, int], int] = {}
        #: For each file, the graph's value for each of its own. `NONE` maps to itself.
        self.numbers = [[*(self._new() for _ in part.values), NONE] for part in self.slices]
        for index, file in enumerate(work.files):
            self._add_values(index, file)
            self._add_statements(index, file)
        self._add_symbols()

    def _new(self) -> int:
        self._count += 1
        return self._count - 1

    def _address(self, target: Object) -> int:
        if target not in self.addresses:
            self.addresses[target] = self._new()
        return self.addresses[target]

    def _slot(self, function: int, position: int) -> int:
        """Return a function's parameter, or for `NONE` its result."""
        if (function, position) not in self._slots:
            self._slots[function, position] = self._new()
        return self._slots[function, position]

    def _copy(self, source: int, destination: int) -> None:
        if NONE not in (source, destination):
            self.copies[destination].add(source)

    def _anywhere_in(self, pointer: int) -> int:
        self.offsets[value := self._new()] = (pointer, None)
        return value

    def _add_values(self, index: int, file: job.File) -> None:
        own = self.numbers[index]
        for value, definition in zip(own, self.slices[index].values, strict=False):
            match definition:
                case ["symbol", symbol]:
                    known = self._symbols[file.symbols[symbol]]
                    if isinstance(known, Variable) and known.kind == "foreign":
                        self.outside.add(value)
                    else:
                        self._copy(self._address(file.symbols[symbol]), value)
                case ["local", local]:
                    self._copy(self._address(("local", index, local)), value)
                case ["parameter", symbol, position]:
                    self._copy(self._slot(file.symbols[symbol], position), value)
                case ["offset", base, amount] if base != NONE:
                    self.offsets[value] = (own[base], amount)
                case ["load", pointer] if pointer != NONE:
                    self.loads[value] = own[pointer]
                case ["either", choices]:
                    for choice in choices:
                        self._copy(own[choice], value)
                case ["result"]:
                    pass
                case _:
                    self.outside.add(value)

    def _add_statements(self, index: int, file: job.File) -> None:
        own, part = self.numbers[index], self.slices[index]
        for pointer, stored in part.stores:
            if pointer == NONE:
                self.effects[own[stored]] |= ESCAPES
            elif stored != NONE:
                self.stores.add((own[pointer], own[stored]))
        for function, returned in part.returns:
            self._copy(own[returned], self._slot(file.symbols[function], NONE))
        for leaked in part.leaks:
            self.effects[own[leaked]] |= ESCAPES
        for call in part.calls:
            arguments, result = [own[value] for value in call.arguments], own[call.result]
            callees = [file.symbols[call.callee]] if call.site == NONE else file.sites[call.site]
            if call.allocation != NONE:
                self._allocate(
                    ("allocation", index, call.allocation), callees[0], arguments, result
                )
                continue
            for callee in callees:
                self._call(callee, arguments, result)
            if not callees:
                self._call_import([ESCAPES], arguments, result)

    def _allocate(self, made: Object, allocator: int, arguments: list[int], result: int) -> None:
        self._copy(address := self._address(made), result)
        known = self._symbols[allocator]
        if isinstance(known, Import) and known.duplicates and arguments[:1] not in ([], [NONE]):
            self.loads[content := self._new()] = self._anywhere_in(arguments[0])
            self.stores.add((self._anywhere_in(address), content))

    def _call(self, callee: int, arguments: list[int], result: int) -> None:
        known = self._symbols[callee]
        if not isinstance(known, Function):
            effects = known.effects if isinstance(known, Import) else [ESCAPES]
            return self._call_import(effects, arguments, result)
        for position, argument in enumerate(arguments):
            if position < known.parameters:
                self._copy(argument, self._slot(callee, position))
            else:
                self.effects[argument] |= ESCAPES
        return self._copy(self._slot(callee, NONE), result)

    def _call_import(self, effects: list[int], arguments: list[int], result: int) -> None:
        for position, argument in enumerate(arguments):
            self.effects[argument] |= effects[min(position, len(effects) - 1)]
        self.outside.add(result)

    def _add_symbols(self) -> None:
        for index, known in enumerate(self._symbols):
            if isinstance(known, Function) and known.is_entry:
                self.outside.update(self._slot(index, n) for n in range(known.parameters))
                self.effects[self._slot(index, NONE)] |= ESCAPES
            elif isinstance(known, Variable) and known.kind != "foreign":
                self.effects[self._address(index)] |= known.effect
            if not isinstance(known, Variable) or known.kind == "constant":
                self.constants.add(index)
        self.outside.discard(NONE)
        self.effects.pop(NONE, None)
