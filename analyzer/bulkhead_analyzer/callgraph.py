"""Resolves indirect calls, by following function pointers from where they are taken to their calls.

Memory is told apart by the chain of struct members that leads to it, and tables of operations by
which table a pointer leads to. A signature decides only where a pointer has lost its type.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from bulkhead_policy.model import Evidence

from . import facts, knowledge
from .facts import NONE
from .layouts import Layout
from .program import Program, Symbol, Unit

#: A struct and the offset of one of its members.
Link = tuple[Layout, int]

# Stand-ins, among the symbols that a node holds, for values that are not followed.
_OTHER = Symbol("a pointer that was cast", False, "")
_ANY = Symbol("a pointer from memory of unknown type", False, "")
_TRACKED = ("code", "table")


@dataclass(eq=False)
class Site:
    """An indirect call."""

    unit: Unit
    row: facts.Site
    #: The functions that it may call, each with whether a flow shows it or only its signature.
    targets: dict[Symbol, bool] = field(default_factory=dict)
    #: The members or variables that the pointer is loaded from.
    cells: list[Link | Symbol] = field(default_factory=list)
    #: Names the pointer for a person.
    through: str = "a pointer"

    @property
    def evidence(self) -> Evidence:
        return self.unit.evidence(self.row.line)


class _Node:
    __slots__ = ("holds", "refines", "successors")

    def __init__(self) -> None:
        self.holds: set[Symbol] = set()
        self.successors: set[_Node] = set()
        #: The loads that go through the tables held here.
        self.refines: list[_TableLoad] = []


@dataclass(eq=False, slots=True)
class Store:
    """Pointers are put into a member or a variable."""

    node: _Node
    variable: Symbol | None
    offset: int
    chain: tuple[Link, ...]
    compartment: str


@dataclass(eq=False, slots=True)
class _TableLoad:
    node: _Node
    offset: int
    chain: tuple[Link, ...]
    tables: list[_Node]


def _may_alias(first: tuple[Link, ...], second: tuple[Link, ...]) -> bool:
    """One chain is the end of the other: `a.ops.f` may be `ops.f`, but is never `b.ops.f`."""
    shared = min(len(first), len(second))
    return first[-shared:] == second[-shared:]


def _cell(unit: Unit, row: facts.Node) -> tuple[tuple[Link, ...], int, bool]:
    """Return a load's or store's chain and position, and whether the pointer's type is in doubt."""
    layouts = (unit.layouts[index] for index in row.chain[::2])
    chain = tuple(zip(layouts, row.chain[1::2], strict=True))
    if not chain or not unit.facts.layouts[row.chain[-2]].is_opaque:
        return chain, row.position, False
    layout, offset = chain[-1]
    links, within, kind = layout.chain_at(offset)
    return (*chain[:-1], *links), row.position - offset + within, kind != "code"


def _is_typed(member: facts.Member) -> tuple[bool, bool]:
    """Rank a union's members. A pointer that needs a name for what it points to has no struct."""
    return member.kind != "code", bool(member.struct)


def cell_name(cell: Link | Symbol) -> tuple[str, str | None]:
    """Return the object and the field of a cell."""
    if isinstance(cell, Symbol):
        return cell.name, None
    layout, offset = cell
    here = [m for m in layout.members if m.first_bit == 8 * offset and not m.embeds]
    return layout.name, min(here, key=_is_typed).name if here else None


class CallGraph:
    """The targets of every indirect call."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._nodes: dict[tuple[object, ...], _Node] = {}
        self._work: dict[_Node, set[Symbol]] = {}
        self._table_loads: list[_TableLoad] = []
        self._untraceable: set[Layout] = set()
        self.stores: dict[Link | Symbol, list[Store]] = defaultdict(list)
        self._stores_in: dict[tuple[Symbol, int], list[Store]] = defaultdict(list)
        self._cast, self._scattered = self._node("cast"), self._node("scattered")
        self.sites = {unit: [Site(unit, row) for row in unit.facts.sites] for unit in program.units}
        # Every store is indexed before the first load looks for those that it may read.
        stores = [self._add_stores(unit) for unit in program.units]
        callees = [self._add_unit(u, known) for u, known in zip(program.units, stores, strict=True)]
        if not program.has_whole_core:
            self._open_entries()
        self._solve([pair for pairs in callees for pair in pairs])

    def _node(self, *key: object) -> _Node:
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = _Node()
        return node

    def _give(self, node: _Node, symbols: set[Symbol]) -> None:
        if new := symbols - node.holds:
            node.holds |= new
            self._work.setdefault(node, set()).update(new)

    def _connect(self, source: _Node, destination: _Node) -> None:
        if destination not in source.successors:
            source.successors.add(destination)
            self._give(destination, source.holds)

    def _constant(self, symbol: Symbol) -> _Node:
        node = self._node(symbol)
        node.holds.add(symbol)
        return node

    def _argument(self, callee: Symbol, position: int) -> _Node:
        parameters = callee.code.parameters if callee.code else []
        node = self._node("parameter", callee, position)
        if position >= len(parameters) or parameters[position].kind not in _TRACKED:
            self._connect(node, self._cast)
        return node

    def _result(self, callee: Symbol) -> _Node:
        if not callee.code or callee.code.result.kind not in _TRACKED:
            return self._constant(_OTHER)
        node = self._node("result", callee)
        # A caller that has no debug info for the function treats its result as untyped.
        if callee.code.result.kind == "code":
            self._connect(node, self._cast)
        return node

    def _loosen(self, callee: Symbol, mask: int) -> None:
        for position, parameter in enumerate(callee.code.parameters if callee.code else ()):
            if parameter.kind in _TRACKED and mask >> position & 1:
                self._give(self._node("parameter", callee, position), {_OTHER})

    def _open_entries(self) -> None:
        for function in self._program.functions:
            if function.taken or function.exported:
                self._loosen(function, -1)

    def _add_stores(self, unit: Unit) -> dict[int, _Node]:
        nodes = {}
        for index, row in enumerate(unit.facts.nodes):
            if row.kind == "store":
                variable = None if row.reference == NONE else unit.symbols[row.reference]
                chain, position, _ = _cell(unit, row)
                store = Store(_Node(), variable, position, chain, unit.compartment)
                nodes[index] = store.node
                if cell := chain[-1] if chain else variable:
                    self.stores[cell].append(store)
                if variable:
                    self._stores_in[variable, position].append(store)
        self._untraceable.update(unit.layouts[index] for index in unit.facts.untraceable)
        return nodes

    def _load(self, variable: Symbol | None, offset: int, chain: tuple[Link, ...]) -> _Node:
        key = ("load", variable, offset if variable else 0, chain)
        if key in self._nodes:
            return self._nodes[key]
        node = self._node(*key)
        stores = [s for s in self.stores[chain[-1]] if _may_alias(s.chain, chain)] if chain else []
        if variable and variable.data:
            by_pointer = [] if variable.data.constant else [s for s in stores if not s.variable]
            stores = self._stores_in[variable, offset] + by_pointer
        elif variable:
            stores += self._stores_in[variable, offset]
            self._give(node, {_OTHER})
        for store in stores:
            self._connect(store.node, node)
        return node

    def _translate(self, unit: Unit, index: int, known: dict[int, _Node]) -> _Node:
        if index in known:
            return known[index]
        row = unit.facts.nodes[index]
        kind, reference = row.kind, row.reference
        if kind in ("function", "table"):
            node = self._constant(unit.symbols[reference])
        elif kind in ("other", "any"):
            node = self._constant(_OTHER if kind == "other" else _ANY)
        elif kind in ("argument", "parameter"):
            node = self._argument(unit.symbols[reference], row.position)
        elif kind == "result":
            node = self._result(unit.symbols[reference])
        elif kind == "static":
            node = self._node(kind, unit.symbols[reference])
        elif kind in ("site-argument", "site-result"):
            node = self._node(kind, self.sites[unit][reference], row.position)
        elif kind == "local":
            node = self._node(kind, unit, reference)
        elif kind != "load":
            node = self._node(kind)
        elif row.tables:
            tables = [self._translate(unit, table, known) for table in row.tables]
            load = _TableLoad(node := _Node(), row.position, _cell(unit, row)[0], tables)
            self._table_loads.append(load)
            for table in tables:
                table.refines.append(load)
                self._read_tables(load, table.holds)
        else:
            variable = None if reference == NONE else unit.symbols[reference]
            chain, position, in_doubt = _cell(unit, row)
            node = self._load(variable, position, chain)
            if in_doubt:
                self._connect(node, node := _Node())
                self._give(node, {_OTHER})
        known[index] = node
        return node

    def _add_unit(self, unit: Unit, known: dict[int, _Node]) -> list[tuple[Site, list[_Node]]]:
        edges = unit.facts.edges
        for source, destination in zip(edges[::2], edges[1::2], strict=True):
            self._connect(
                self._translate(unit, source, known), self._translate(unit, destination, known)
            )
        for callee, mask in unit.facts.loose_arguments:
            self._loosen(unit.symbols[callee], mask)
        for symbol, _ in unit.looked_up:
            self._give(self._cast, {symbol} if symbol else self._exports())
        for site in self.sites[unit]:
            self._describe(site)
        return [
            (site, [self._translate(unit, index, known) for index in site.row.nodes])
            for site in self.sites[unit]
        ]

    def _exports(self) -> set[Symbol]:
        return {function for function in self._program.functions if function.exported}

    def _describe(self, site: Site) -> None:
        unit, names = site.unit, []
        for row in (unit.facts.nodes[index] for index in site.row.nodes):
            if row.kind == "load":
                cell = _cell(unit, row)[0][-1] if row.chain else unit.symbols[row.reference]
                site.cells.append(cell)
                names.append(".".join(filter(None, cell_name(cell))))
            elif row.kind == "parameter":
                names.append(f"arg{row.position} of {unit.symbols[row.reference].name}")
            elif row.kind == "result":
                names.append(f"the result of {unit.symbols[row.reference].name}")
            elif row.kind == "static":
                names.append(unit.symbols[row.reference].name)
            elif row.kind in ("other", "any"):
                names.append((_OTHER if row.kind == "other" else _ANY).name)
        site.through = " or ".join(dict.fromkeys(names)) or site.through

    def _read_tables(self, load: _TableLoad, tables: Iterable[Symbol]) -> None:
        for table in list(tables):
            self._connect(
                self._load(table if table.data else None, load.offset, load.chain), load.node
            )

    def _propagate(self) -> None:
        while self._work:
            node, new = self._work.popitem()
            for successor in node.successors:
                self._give(successor, new)
            for load in node.refines:
                self._read_tables(load, new)

    def _widen_table_loads(self) -> None:
        """Where it is not known which tables a pointer leads to, it leads to all of their type."""
        lost = self._untraceable.union(filter(None, (s.layout for s in self._scattered.holds)))
        for load in self._table_loads:
            if load.chain[0][0] in lost or not any(table.holds for table in load.tables):
                self._read_tables(load, [_OTHER])
        # Code that takes a table for an array of pointers may fill it from any other of its type.
        untyped = self._cast.holds | self._scattered.holds
        for key, node in list(self._nodes.items()):
            if (
                key[0] == "load"
                and key[1] in untyped
                and key[3]
                and key[1].data
                and not key[1].data.constant
            ):
                self._connect(self._load(None, 0, key[3]), node)

    def _targets(self, site: Site, nodes: list[_Node], pools: "_Pools") -> dict[Symbol, bool]:
        row = site.row
        held = set().union(*(node.holds for node in nodes))
        targets = {symbol: True for symbol in held if symbol.is_function and _fits(symbol, row)}
        # A static call's trampoline may have no debug info, but its first target has.
        signature = row.signature or min((t.code.signature for t in targets if t.code), default="")
        for token, pool in pools:
            if token is None or token in held:
                for key in (signature, f"untyped {row.shape}") if signature else (row.shape,):
                    targets = dict.fromkeys(pool.get(key, ()), False) | targets
        return targets

    def _bind(self, site: Site, callee: Symbol) -> None:
        for position in range(len(site.row.shape) - 1 if site.row.shape else 4):
            if passed := self._nodes.get(("site-argument", site, position)):
                self._connect(passed, self._argument(callee, position))
        if site.row.loose:
            self._loosen(callee, site.row.loose)
        if returned := self._nodes.get(("site-result", site, NONE)):
            self._connect(self._result(callee), returned)

    def _solve(self, callees: list[tuple[Site, list[_Node]]]) -> None:
        taken = _by_type(f for f in self._program.functions if f.taken)
        while True:
            self._propagate()
            pools: _Pools = [
                (None, _by_type(self._scattered.holds)),
                (_OTHER, _by_type(self._cast.holds)),
                (_ANY, taken),
            ]
            solved: dict[tuple[object, ...], dict[Symbol, bool]] = {}
            for site, nodes in callees:
                key = (site.row.signature, site.row.shape, site.row.in_union, *nodes)
                if key not in solved:
                    solved[key] = self._targets(site, nodes, pools)
                if len(solved[key]) != len(site.targets):
                    for callee in solved[key].keys() - site.targets.keys():
                        self._bind(site, callee)
                site.targets = solved[key]
            if not self._work:
                self._widen_table_loads()
            if not self._work:
                return

    def cells_passed_to(self, site: Site) -> Iterable[Link]:
        """Return the members that the site's own file loads for a parameter that the site calls."""
        unit, nodes, edges = site.unit, site.unit.facts.nodes, site.unit.facts.edges
        rows = (nodes[index] for index in site.row.nodes)
        wanted = {(row.reference, row.position) for row in rows if row.kind == "parameter"}
        for source, destination in zip(edges[::2], edges[1::2], strict=True) if wanted else ():
            load, to = nodes[source], nodes[destination]
            is_passed = to.kind == "argument" and (to.reference, to.position) in wanted
            if is_passed and load.kind == "load" and load.chain:
                yield _cell(unit, load)[0][-1]

    def passed_to(self, callee: Symbol, position: int) -> set[Symbol]:
        """Return the functions and tables that may be passed as one argument."""
        node = self._nodes.get(("parameter", callee, position))
        return node.holds - {_OTHER, _ANY} if node else set()

    def static_targets(self, trampoline: Symbol) -> set[Symbol]:
        """Return the functions that a static call may be aimed at."""
        node = self._nodes.get(("static", trampoline))
        return node.holds - {_OTHER, _ANY} if node else set()

    def stored_in(self, layouts: set[Layout] | None) -> set[Symbol]:
        """Return the functions in members of these structs; for None, in any shared memory."""
        nodes = [
            store.node
            for cell, stores in self.stores.items()
            for store in stores
            if layouts is None or (not isinstance(cell, Symbol) and cell[0] in layouts)
        ]
        nodes += [self._cast, self._scattered] if layouts is None else []
        return {symbol for node in nodes for symbol in node.holds if symbol.is_function}

    def stored_in_variable(self, variable: Symbol) -> set[Symbol]:
        """Return the functions and tables that are put into a variable."""
        stores = (s for (v, _), found in self._stores_in.items() if v is variable for s in found)
        return {symbol for store in stores for symbol in store.node.holds} - {_OTHER, _ANY}

    def interrupt_handlers(self) -> set[Symbol]:
        """Return the functions that are registered for a hardware interrupt."""
        handlers = set()
        for name, position in knowledge.INTERRUPT_REGISTRARS.items():
            for registrar in self._program.named(name):
                handlers |= self.passed_to(registrar, position)
        for sites in self.sites.values():
            for site in sites:
                if site.through in knowledge.INTERRUPT_FIELDS:
                    handlers.update(site.targets)
        return handlers


_Pools = list[tuple[Symbol | None, dict[str, list[Symbol]]]]


def _by_type(symbols: Iterable[Symbol]) -> dict[str, list[Symbol]]:
    index: dict[str, list[Symbol]] = defaultdict(list)
    for symbol in symbols:
        if code := symbol.code:
            index[code.signature or f"untyped {code.shape}"].append(symbol)
            index[code.shape].append(symbol)
    return index


def _fits(function: Symbol, site: facts.Site) -> bool:
    """Say whether a function that flows to a call can be what it calls."""
    if not function.code or not site.shape:
        return True
    # A union's members share their memory, and only the call's type tells which one was meant.
    if site.in_union:
        return function.code.shape == site.shape
    return len(function.code.shape) <= len(site.shape)
