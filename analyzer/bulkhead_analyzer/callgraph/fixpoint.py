"""Lets values flow until nothing changes. Each target that a call gains opens new flows."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import knowledge
from ..program import Program, Symbol, Unit
from . import bitmaps
from .cells import CellName, Chain, cell_name, may_alias
from .matching import Matching, Shape, shapes
from .network import ANY, CAST, OTHER, RESULT, SCATTERED, Call, Load, Network, Store, TableLoad
from .sites import Loaded, Origin, origins

_TRACKED = ("code", "table")
_OTHER, _ANY = 1 << OTHER, 1 << ANY


@dataclass(frozen=True)
class Outside:
    """What is known of indirect calls beyond the inputs' IR."""

    #: The functions that a base policy's compartments keep in each pointer.
    stored: Mapping[CellName, Sequence[Symbol]] = field(default_factory=dict)
    #: The functions whose addresses modules without IR hold, by signature and by shape.
    held: Mapping[str, Sequence[Symbol]] = field(default_factory=dict)
    #: The functions that a rule lets a compartment call, through some pointer of their type.
    allowed: Collection[tuple[str, Symbol]] = ()


class _Key(NamedTuple):
    """All that decides a call's targets."""

    shape: Shape
    pointers: tuple[int, ...]
    #: The pointers that it is loaded from, if something outside is stored in them.
    stored: tuple[CellName, ...]


@dataclass(eq=False, slots=True)
class Callees:
    """The targets of all calls with one key. They are bound to their arguments only once."""

    #: The functions that a flow leads to, and those that only a signature suggests.
    exact: int = 0
    guessed: int = 0
    #: What the pointer held, and the functions that had lost their type, when those were found.
    found_from: tuple[int, int] = (0, 0)
    outside: Sequence[Symbol] = ()
    operands: dict[int, int] = field(default_factory=dict)
    loose: int = 0


class Fixpoint:
    """What each node holds, and what each indirect call may reach."""

    def __init__(self, program: Program, network: Network, outside: Outside) -> None:
        self._network, self._outside = network, outside
        self._matching = Matching(network)
        self.holds = [0] * network.size
        self._successors: dict[int, set[int]] = defaultdict(set)
        #: What the nodes in the queue have not passed on yet.
        self._fresh: dict[int, int] = {}
        self._queue: deque[int] = deque()
        self.operands = {function: dict(nodes) for function, nodes in network.operands.items()}
        self._loads = dict(network.loads)
        self._through_pointers: dict[Chain, int] = {}
        self._readers: dict[int, list[tuple[TableLoad, int]]] = defaultdict(list)
        self._callees: dict[_Key, Callees] = {}
        self.sites = {unit: self._add_sites(unit) for unit in program.units}
        self._add_network()
        if not program.has_whole_core:
            self._open(f for f in program.functions if f.taken or f.exported)
        self._open(function for held in outside.held.values() for function in held)
        self._bind_outside(program)
        self._solve()

    def _new(self) -> int:
        self.holds.append(0)
        return len(self.holds) - 1

    def _give(self, node: int, bits: int) -> None:
        old = self.holds[node]
        # A node that only passes a set on shares its integer.
        whole = old | bits if old else bits
        if whole != old:
            self.holds[node] = whole
            if node in self._fresh:
                self._fresh[node] |= whole ^ old
            else:
                self._fresh[node] = whole ^ old if old else whole
                self._queue.append(node)

    def _connect(self, source: int, destination: int) -> None:
        self._successors[source].add(destination)
        if self.holds[source]:
            self._give(destination, self.holds[source])

    def _add_network(self) -> None:
        network = self._network
        for source, destination in network.edges:
            self._successors[source].add(destination)
        for node, values in network.seeds.items():
            self._give(node, bitmaps.of(values))
        for function, nodes in network.operands.items():
            for position, node in nodes.items():
                self._declare(function, position, node)
        for function, mask in network.loose.items():
            self._loosen(function, mask)
        for load, node in network.loads.items():
            self._read(load, node)
        for table_load, node in network.table_loads.items():
            for table in table_load.tables:
                self._readers[table].append((table_load, node))

    def _declare(self, function: Symbol, position: int, node: int) -> None:
        """What passes through a parameter or a result of another type is cast."""
        code = function.code
        if position != RESULT:
            declared = code.parameters[position : position + 1] if code else []
            is_typed = declared and declared[0].kind in _TRACKED
            # Printing a pointer, or freeing a table, leads to no call.
            if not is_typed and not knowledge.is_modelled(function.name):
                self._connect(node, CAST)
        elif not code or code.result.kind not in _TRACKED:
            self._give(node, _OTHER)
        elif code.result.kind == "code":
            # A caller that has no debug info for the function treats its result as untyped.
            self._connect(node, CAST)

    def _operand(self, function: Symbol, position: int) -> int:
        nodes = self.operands.setdefault(function, {})
        if position not in nodes:
            nodes[position] = self._new()
            self._declare(function, position, nodes[position])
        return nodes[position]

    def _loosen(self, function: Symbol, mask: int) -> None:
        for position, parameter in enumerate(function.code.parameters if function.code else ()):
            if parameter.kind in _TRACKED and mask >> position & 1:
                self._give(self._operand(function, position), _OTHER)

    def _open(self, functions: Iterable[Symbol]) -> None:
        """Code that was not seen may pass them anything."""
        for function in functions:
            self._loosen(function, -1)

    def _take(self, stores: Iterable[Store], node: int) -> None:
        values: list[int] = []
        for store in stores:
            values += store.values
            for source in store.sources:
                self._connect(source, node)
        self._give(node, bitmaps.of(values))

    def _stores(self, chain: Chain) -> list[Store]:
        stores = self._network.stores.get(chain[-1], []) if chain else []
        return stores if len(chain) == 1 else [s for s in stores if may_alias(s.chain, chain)]

    def _anywhere(self, chain: Chain) -> int:
        """Return the node of a member in all structs."""
        load = Load(None, 0, chain)
        if load not in self._loads:
            self._loads[load] = self._new()
            self._read(load, self._loads[load])
        return self._loads[load]

    def _through_pointer(self, chain: Chain) -> int:
        """Return the node of what is stored in a member of no particular variable."""
        if chain not in self._through_pointers:
            node = self._through_pointers[chain] = self._new()
            self._take((store for store in self._stores(chain) if not store.variable), node)
        return self._through_pointers[chain]

    def _read(self, load: Load, node: int) -> None:
        variable, offset, chain = load
        if not variable:
            self._take(self._stores(chain), node)
            return
        self._take(self._network.stores_in.get(variable, {}).get(offset, ()), node)
        if not variable.data:
            self._connect(self._anywhere(chain), node)
            self._give(node, _OTHER)
        elif not variable.data.constant:
            self._connect(self._through_pointer(chain), node)

    def _read_tables(self, load: TableLoad, node: int, tables: Sequence[Symbol]) -> None:
        stores: list[Store] = []
        stores_in, offset, is_known, is_constant = self._network.stores_in, load.offset, True, True
        for table in tables:
            if table.data is None:
                is_known = False
                break
            is_constant &= table.data.constant
            if table in stores_in:
                stores += stores_in[table].get(offset, ())
        if not is_known:
            self._connect(self._anywhere(load.chain), node)
        elif not is_constant:
            self._connect(self._through_pointer(load.chain), node)
        self._take(stores, node)

    def _propagate(self) -> None:
        symbols = self._network.symbols
        while self._queue:
            node = self._queue.popleft()
            bits = self._fresh.pop(node)
            for successor in self._successors.get(node, ()):
                self._give(successor, bits)
            if node in self._readers:
                tables = [symbols[value] for value in bitmaps.members(bits)]
                for load, reader in self._readers[node]:
                    self._read_tables(load, reader, tables)

    def _widen_tables(self) -> None:
        """Let a load read its member in all tables, where it is not known what its own hold."""
        network, holds = self._network, self.holds
        scattered = (network.symbols[value] for value in bitmaps.members(holds[SCATTERED]))
        lost = network.untraceable.union(filter(None, (symbol.layout for symbol in scattered)))
        # Code that is given a table as untyped memory may fill it from any other.
        opened = {
            symbol: value
            for value in bitmaps.members(holds[CAST] | holds[SCATTERED])
            if (symbol := network.symbols[value]).data and not symbol.data.constant
        }
        mask = bitmaps.of(opened.values())
        for table_load, node in network.table_loads.items():
            held = self._held(table_load.tables)
            if not held or held & mask or table_load.chain[0][0] in lost:
                self._connect(self._anywhere(table_load.chain), node)
        for load, node in network.loads.items():
            if load.variable in opened:
                self._connect(self._anywhere(load.chain), node)

    def _held(self, nodes: Sequence[int]) -> int:
        bits = self.holds[nodes[0]] if nodes else 0
        for node in nodes[1:]:
            bits |= self.holds[node]
        return bits

    def _add_sites(self, unit: Unit) -> list[tuple[tuple[Origin, ...], Callees]]:
        sites, stored = [], self._outside.stored
        calls = self._network.calls[unit]
        for row, call, shape in zip(unit.facts.sites, calls, shapes(unit), strict=True):
            found = tuple(origins(unit, row))
            names = (cell_name(o.cell) for o in found if isinstance(o, Loaded)) if stored else ()
            key = _Key(shape, call.pointers, tuple(name for name in names if name in stored))
            if key not in self._callees:
                self._callees[key] = Callees()
            self._join(self._callees[key], call, row.loose)
            sites.append((found, self._callees[key]))
        return sites

    def _join(self, callees: Callees, call: Call, loose: int) -> None:
        callees.loose |= loose
        for position, node in call.operands.items():
            if position not in callees.operands:
                callees.operands[position] = self._new()
            if position == RESULT:
                self._connect(callees.operands[position], node)
            else:
                self._connect(node, callees.operands[position])

    def _bind(self, operands: Mapping[int, int], loose: int, function: Symbol) -> None:
        for position, node in operands.items():
            if position == RESULT:
                self._connect(self._operand(function, position), node)
            else:
                self._connect(node, self._operand(function, position))
        if loose:
            self._loosen(function, loose)

    def _bind_outside(self, program: Program) -> None:
        outside = self._outside
        for (shape, _, stored), callees in self._callees.items():
            callees.outside = outside.held.get(shape.signature or shape.letters, ())
            if stored:
                kept = (function for name in stored for function in outside.stored[name])
                callees.outside = [*callees.outside, *kept]
            for function in callees.outside:
                self._bind(callees.operands, callees.loose, function)
        allowed: dict[tuple[str, str], list[Symbol]] = defaultdict(list)
        for source, function in outside.allowed:
            if code := function.code:
                allowed[source, code.signature].append(function)
                allowed[source, code.shape].append(function)
        for unit in program.units if allowed else ():
            for row, call in zip(unit.facts.sites, self._network.calls[unit], strict=True):
                for function in allowed.get((unit.compartment, row.signature or row.shape), ()):
                    self._bind(call.operands, row.loose, function)

    def _find_targets(self, key: _Key, callees: Callees, scattered: int, cast: int) -> None:
        held = self._held(key.pointers)
        pool = self._matching.taken if held & _ANY else cast if held & _OTHER else scattered
        if (held, pool) == callees.found_from:
            return
        known, callees.found_from = callees.exact | callees.guessed, (held, pool)
        callees.exact = self._matching.callable(held, key.shape)
        callees.guessed |= pool & self._matching.of_type(key.shape, callees.exact)
        new = (callees.exact | callees.guessed) & ~known
        for value in bitmaps.members(new) if callees.operands or callees.loose else ():
            self._bind(callees.operands, callees.loose, self._network.symbols[value])

    def _solve(self) -> None:
        while True:
            self._propagate()
            scattered, cast = self.holds[SCATTERED], self._held([SCATTERED, CAST])
            for key, callees in self._callees.items():
                self._find_targets(key, callees, scattered, cast)
            if not self._queue:
                self._widen_tables()
            if not self._queue:
                return
