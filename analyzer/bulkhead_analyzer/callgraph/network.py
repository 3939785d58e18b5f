"""The flows of all files as one graph of integers.

A *value* is the number of a function or a table, and a *node* that of something which holds values.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from .. import facts
from ..facts import NONE
from ..layouts import Layout
from ..program import Program, Symbol, Unit
from .cells import Cell, Chain, locate

#: Values that stand for a pointer that was cast, and for one from memory of unknown type.
OTHER, ANY = 0, 1
#: The nodes where functions and tables go when they are cast, or stored in such memory.
CAST, SCATTERED = 0, 1
#: The position of a function's or a call's result, beside those of its arguments.
RESULT = NONE

_FIXED = {"other": ~OTHER, "any": ~ANY, "cast": CAST, "scattered": SCATTERED}
_Key = TypeVar("_Key")


@dataclass(eq=False, slots=True)
class Store:
    """Pointers are put into a member or a variable."""

    variable: Symbol | None
    chain: Chain
    compartment: str
    #: Most stores fill a table with one function, and need no node.
    values: list[int] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)


class Load(NamedTuple):
    """Pointers are read at `offset` in a variable if there is one, and else from any `chain`."""

    variable: Symbol | None
    offset: int
    chain: Chain


class TableLoad(NamedTuple):
    """A function is read from one of the tables that some nodes hold."""

    tables: tuple[int, ...]
    offset: int
    chain: Chain


class Call(NamedTuple):
    """The pointer of an indirect call, and the nodes of its arguments and its result."""

    pointers: tuple[int, ...]
    operands: dict[int, int]


def _looked_up(program: Program) -> list[Symbol]:
    """Return what `symbol_get()` may return, as a `void *`."""
    found = {symbol: None for unit in program.units for symbol, _ in unit.looked_up}
    exports = (function for function in program.functions if function.exported)
    return [*filter(None, found), *(exports if None in found else ())]


class Network:
    """Does not change once it is made."""

    def __init__(self, program: Program) -> None:
        self.symbols = [Symbol("", False, ""), Symbol("", False, "")]
        self.values: dict[Symbol, int] = {}
        self.size = 2
        self.seeds: dict[int, list[int]] = defaultdict(list)
        self.edges: list[tuple[int, int]] = []
        #: The nodes of each function's parameters and result, by position.
        self.operands: dict[Symbol, dict[int, int]] = defaultdict(dict)
        #: For each function, a bit for each argument that may be of a type that is not followed.
        self.loose: dict[Symbol, int] = defaultdict(int)
        self.static_calls: dict[Symbol, int] = {}
        self.loads: dict[Load, int] = {}
        self.table_loads: dict[TableLoad, int] = {}
        self.stores: dict[Cell, list[Store]] = defaultdict(list)
        self.stores_in: dict[Symbol, dict[int, list[Store]]] = defaultdict(dict)
        #: The tables whose pointers are stored in memory of unknown type.
        self.untraceable: set[Layout] = set()
        self._constants: dict[int, int] = {}
        self._doubtful: dict[int, int] = {}
        self.calls = {unit: self._add(unit) for unit in program.units}
        #: All functions whose address is used, which a pointer of unknown origin may hold.
        self.taken = [self._value(function) for function in program.functions if function.taken]
        self.seeds[CAST] += map(self._value, _looked_up(program))

    def _value(self, symbol: Symbol) -> int:
        value = self.values.setdefault(symbol, len(self.symbols))
        if value == len(self.symbols):
            self.symbols.append(symbol)
        return value

    def _node(self, nodes: dict[_Key, int], key: _Key) -> int:
        node = nodes.setdefault(key, self.size)
        self.size += node == self.size
        return node

    def _constant(self, value: int) -> int:
        node = self._node(self._constants, value)
        self.seeds[node] = [value]
        return node

    def _load(self, unit: Unit, row: facts.Node, tables: tuple[int, ...]) -> int:
        chain, position, in_doubt = locate(unit, row)
        if tables:
            return self._node(self.table_loads, TableLoad(tables, row.position, chain))
        if row.reference == NONE:
            node = self._node(self.loads, Load(None, 0, chain))
        else:
            node = self._node(self.loads, Load(unit.symbols[row.reference], position, chain))
        if in_doubt:
            self.edges.append((node, node := self._node(self._doubtful, node)))
            self.seeds[node] = [OTHER]
        return node

    def _store(self, unit: Unit, row: facts.Node) -> Store:
        variable = None if row.reference == NONE else unit.symbols[row.reference]
        chain, position, _ = locate(unit, row)
        store = Store(variable, chain, unit.compartment)
        if cell := chain[-1] if chain else variable:
            self.stores[cell].append(store)
        if variable:
            self.stores_in[variable].setdefault(position, []).append(store)
        return store

    def _add(self, unit: Unit) -> list[Call]:
        found, symbols = unit.facts, unit.symbols
        operands: list[dict[int, int]] = [{} for _ in found.sites]
        locals_: dict[int, int] = {}
        stores: dict[int, Store] = {}
        # For each row its node, or else the complement of its one value.
        nodes: list[int] = []

        def held(index: int) -> int:
            return nodes[index] if nodes[index] >= 0 else self._constant(~nodes[index])

        for index, row in enumerate(found.nodes):
            kind = row.kind
            if kind == "store":
                stores[index], node = self._store(unit, row), CAST
            elif kind in ("function", "table"):
                node = ~self._value(symbols[row.reference])
            elif kind == "load":
                node = self._load(unit, row, tuple(map(held, row.tables)))
            elif kind in ("argument", "parameter", "result"):
                node = self._node(self.operands[symbols[row.reference]], row.position)
            elif kind in ("site-argument", "site-result"):
                node = self._node(operands[row.reference], row.position)
            elif kind == "static":
                node = self._node(self.static_calls, symbols[row.reference])
            elif kind == "local":
                node = self._node(locals_, row.reference)
            else:
                node = _FIXED[kind]
            nodes.append(node)
        for start, end in zip(found.edges[::2], found.edges[1::2], strict=True):
            source = nodes[start]
            if end in stores and source < 0:
                stores[end].values.append(~source)
            elif end in stores:
                stores[end].sources.append(source)
            elif source < 0:
                self.seeds[nodes[end]].append(~source)
            else:
                self.edges.append((source, nodes[end]))
        for callee, mask in found.loose_arguments:
            self.loose[symbols[callee]] |= mask
        self.untraceable.update(unit.layouts[index] for index in found.untraceable)
        return [
            Call(tuple(map(held, site.nodes)), own)
            for site, own in zip(found.sites, operands, strict=True)
        ]
