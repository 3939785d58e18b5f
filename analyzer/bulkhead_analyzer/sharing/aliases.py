"""What a pointer may lead to: the addresses that are stored in it, passed for it or returned.

`*struct ctl_table.data` is no object of its own, but each variable that a table points to. A
monitor knows memory by its address, so it needs the rows for those.

This is an inclusion analysis by field, without regard to instance or context. The graph grows
backwards from the pointers that are asked about. An address in a known struct is a source, so
pointers to structs need not be followed.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from pyroaring import BitMap

from bulkhead_policy.model import CORE

from .. import facts, knowledge
from ..callgraph import CallGraph, Site
from ..facts import NONE, RETURNED, Root
from ..program import Program, Symbol, Unit
from .addresses import ANYONE, Address, Addresses, Reach, whole_struct
from .objects import Object, Objects, Target

#: Through how many parameters and results the sources of a `void *` are counted.
_CENSUS_DEPTH = 3


class Use(NamedTuple):
    """A place as some code computes it."""

    unit: Unit
    place: facts.Place
    #: The function whose callers say what its arguments are.
    function: Symbol | None

    def at(self, index: int) -> "Use":
        return Use(self.unit, self.unit.facts.places[index], self.function)


class _Derived(NamedTuple):
    """A pointer that has no name: what some memory holds, what is loaded through a pointer, the
    memory of the page that a pointer leads to, or a function's result for one of its callers."""

    kind: Literal["held", "loaded", "page", "returned"]
    of: Hashable


#: What a field, variable or result points to; a function and an argument's index; or an indirect
#: call's result.
_Pointer = Object | tuple[Symbol, int] | Site | _Derived


class _Link(NamedTuple):
    """The addresses in a pointer flow on."""

    pointer: _Pointer
    moves: bool = False
    #: It is a `void *` or an integer; it points to `const`; and it lies beside a callback.
    is_void: bool = False
    is_const: bool = False
    has_handler: bool = False


#: An address's number, and whether some amount is added to it; or a link.
_Source = tuple[int, bool] | _Link


class _Node:
    __slots__ = ("loads", "reach", "stores", "successors")

    def __init__(self) -> None:
        self.reach = Reach(BitMap(), BitMap(), BitMap())
        self.successors: list[tuple[_Node, _Link]] = []
        #: The node of what is loaded through it and the values stored through it, each with the
        #: addresses that they are connected to so far.
        self.loads: tuple[_Node, BitMap, bool] | None = None
        self.stores: tuple[list[Use], BitMap] | None = None


class Aliases:
    """Answers for any place. An answer does not depend on what was asked before."""

    def __init__(
        self, program: Program, graph: CallGraph, objects: Objects, addresses: Addresses
    ) -> None:
        self._graph, self._objects, self.addresses = graph, objects, addresses
        self._stored: dict[_Pointer, list[Use]] = defaultdict(list)
        #: The same for the stores whose destination only the analysis can tell.
        self._inferred: dict[_Pointer, list[Use]] = defaultdict(list)
        self._returned_arguments: dict[Symbol, list[Use]] = defaultdict(list)
        self._calls: dict[Symbol, list[tuple[Unit, Symbol, facts.Call]]] = defaultdict(list)
        self._nodes: dict[_Pointer, _Node] = {}
        self._cookies: dict[_Pointer, bool] = {}
        self._given_cache: dict[_Pointer, list[_Source]] = {}
        self._answers: dict[tuple[_Source, ...], Reach] = {}
        self._unexpanded: list[_Pointer] = []
        self._changed: deque[_Node] = deque()
        self._queued: set[_Node] = set()
        indirect: list[tuple[Use, Use]] = []
        for unit in program.units:
            indirect += self._add_stores(unit)
            sites, symbols = graph.sites[unit], unit.symbols
            for symbol, code in unit.functions:
                for call in (call for call in code.calls if call.passes):
                    direct = call.site == NONE
                    for callee in [symbols[call.callee]] if direct else sites[call.site].targets:
                        self._calls[callee].append((unit, symbol, call))
        self._add_indirect_stores(indirect)

    def _add_stores(self, unit: Unit) -> Iterator[tuple[Use, Use]]:
        """Yield the stores to memory that has no field or variable to name it."""
        places = unit.facts.places
        for what, where, index, loaded in unit.facts.stores:
            function = None if index == NONE else unit.symbols[index]
            use = Use(unit, places[what], function)
            if where == RETURNED and function:
                if use.place.struct == NONE and _argument_of(use) is not None:
                    self._returned_arguments[function].append(use)
                else:
                    self._stored[self._objects.behind(function)].append(use)
            elif loaded != NONE and places[loaded].root == Root.LOAD:
                yield use, use.at(places[loaded].reference)
            elif loaded != NONE and (named := self._objects.buffer(unit, places[loaded])):
                self._stored[named].append(use)

    def _add_indirect_stores(self, stores: list[tuple[Use, Use]]) -> None:
        through: dict[_Pointer, list[Use]] = defaultdict(list)
        for value, destination in stores:
            for source in self._sources(destination):
                if not isinstance(source, _Link):
                    self._stored[self._held_at(source[0])].append(value)
                elif self._is_cursor(value, source):
                    continue
                elif not source.is_void or value.place.struct == NONE:
                    through[source.pointer].append(value)
        for pointer, values in through.items():
            self._node(pointer).stores = values, BitMap()
        self._solve()

    def _is_cursor(self, value: Use, through: _Link) -> bool:
        """The core's strsep() gives each caller its own string back, and not another's."""
        if value.unit.compartment != CORE or type(through.pointer) is not tuple:
            return False
        own, work = _Derived("loaded", through), self._sources(value)
        for source in work:
            pointer = source.pointer if isinstance(source, _Link) else None
            if isinstance(pointer, _Derived) and pointer.kind == "returned":
                work += [s for s in self._find_given(pointer) if s not in work]
            elif pointer != own and (not isinstance(pointer, Object) or pointer in self._stored):
                return False
        return True

    def _held_at(self, number: int) -> _Pointer:
        target = self.addresses.all[number].target
        if target.layout and 0 <= target.offset < target.layout.size:
            return self._objects.behind((target.layout, target.offset))
        return self._variables.get(target.object) or _Derived("held", target.object)

    @cached_property
    def _variables(self) -> dict[Object, Object]:
        """What each variable that holds a pointer points to."""
        symbols = {s for unit in self._graph.sites for s in unit.symbols if s.data}
        return {self._objects.of_variable(s): self._objects.behind(s) for s in symbols}

    def _sources(self, use: Use) -> list[_Source]:
        unit, place, _ = use
        target = self._objects.locate(unit, place)
        if not is_through_pointer(target, place):
            found: list[_Source] = [(self.addresses.at(unit, place, target), False)]
            # Callers cast too, as they do to `struct sockaddr *`.
            if place.root == Root.ARGUMENT and not _moves(place):
                found += self._origins(use)
            return found
        return list(map(_moved, self._origins(use))) if _moves(place) else self._origins(use)

    def _origins(self, use: Use) -> list[_Source]:
        """Return the sources of the pointer that a place is reached through."""
        unit, place, function = use
        root, is_void = place.root, bool(place.flags & facts.VOID)
        is_const = bool(place.flags & facts.CONST) and root == Root.FIELD
        if root == Root.ARGUMENT:
            is_followed = function and not knowledge.is_modelled(function.name)
            return [_Link((function, place.reference), False, is_void)] * bool(is_followed)  # type: ignore[arg-type]
        if root == Root.SITE:
            return [_Link(self._graph.sites[unit][place.reference], False, is_void)]
        if root == Root.CHOICE:
            return [
                s for n in unit.facts.choices[place.reference] for s in self._sources(use.at(n))
            ]
        if root == Root.LOAD:
            return [self._loaded(s, is_void) for s in self._sources(use.at(place.reference))]
        named = self._objects.buffer(unit, place)
        if not named:
            return []
        found: list[_Source] = []
        if named.buffer:
            found.append((self._buffer(named.buffer, unit.compartment), False))
        if root == Root.PAGE:
            found += [
                (self._buffer(b, ANYONE), False)
                for b in knowledge.buffers_in_pages_of(named.name[1:])
            ]
            return found + self._page_sources(use.at(place.reference))
        if named.buffer:
            return found
        if root == Root.RESULT and unit.symbols[place.reference] in self._returned_arguments:
            found.append(_Link(_Derived("returned", (function, unit.symbols[place.reference]))))
        members = unit.layouts[place.reference].members if root == Root.FIELD else ()
        return [
            *found,
            _Link(named, False, is_void, is_const, any(m.kind == "code" for m in members)),
        ]

    def _loaded(self, source: _Source, is_void: bool) -> _Source:
        is_link = isinstance(source, _Link)
        return _Link(
            _Derived("loaded", source) if is_link else self._held_at(source[0]), False, is_void
        )

    def _buffer(self, known: knowledge.Buffer, provider: str) -> int:
        target = Target(self._objects.of_buffer(known), exact=False)
        return self.addresses.number(Address(target, provider))

    def _page_sources(self, page: Use) -> list[_Source]:
        """A `struct page` stands for its memory, where it was computed from an address."""
        if page.place.root == Root.ADDRESS:
            sources = self._sources(page.at(page.place.reference))
            return [_Link(_Derived("page", tuple(sources)))]
        if page.place.root == Root.CHOICE:
            choices = page.unit.facts.choices[page.place.reference]
            return [source for n in choices for source in self._page_sources(page.at(n))]
        unit, place, _ = page
        named, layout = self._objects.buffer(unit, place), unit.layout(place.layout)
        # What comes out of a list or a tree is a page of its own, and no buffer's.
        is_page = place.offset >= 0 and not place.flags & facts.VOID and place.root != Root.PAGE
        if not (is_page and (not layout or layout.name in knowledge.PAGE_STRUCTS)) and not (
            named and knowledge.buffers_in_pages_of(named.name[1:])
        ):
            return []
        return [_Link(_Derived("page", s)) for s in self._origins(page) if isinstance(s, _Link)]

    def _passed(self, function: Symbol, position: int) -> Iterator[Use]:
        for unit, caller, call in self._calls.get(function, ()):
            yield from _arguments(unit, caller, call, position)

    def _uses(self, pointer: _Pointer) -> Iterable[Use]:
        if isinstance(pointer, Site):
            results = map(self._objects.behind, pointer.targets)
            return [use for result in results for use in self._stored.get(result, ())]
        if isinstance(pointer, Object | _Derived):
            return self._stored.get(pointer, ())
        return self._passed(*pointer)

    def _given(self, pointer: _Pointer) -> list[_Source]:
        if pointer not in self._given_cache:
            self._given_cache[pointer] = list(dict.fromkeys(self._find_given(pointer)))
        return self._given_cache[pointer]

    def _find_given(self, pointer: _Pointer) -> Iterator[_Source]:
        match pointer:
            case _Derived("page", _Link(held)):
                yield from (s for use in self._uses(held) for s in self._page_sources(use))
            case _Derived("page", tuple(sources)):
                yield from sources
            case _Derived("returned", (Symbol(unit=Unit() as unit) as caller, Symbol() as callee)):
                # What it returns of its arguments depends on its caller, as for strchr().
                calls = [call for _, by, call in self._calls.get(callee, ()) if by is caller]
                for returned in self._returned_arguments[callee]:
                    position, place = _argument_of(returned), returned.place
                    uses = (u for c in calls for u in _arguments(unit, caller, c, position))
                    found = [source for use in uses for source in self._sources(use)]
                    if place.root == Root.LOAD:
                        found = [self._loaded(s, bool(place.flags & facts.VOID)) for s in found]
                    yield from map(_moved, found) if _moves(place) else found
            case _:
                yield from (source for use in self._uses(pointer) for source in self._sources(use))

    def _is_cookie(self, pointer: _Pointer) -> bool:
        """A cookie is a `void *` for which each user has a struct of its own, and gets that back."""
        if pointer not in self._cookies:
            structs, others, seen, work = set(), set[Hashable](), {pointer}, [pointer]
            for _ in range(_CENSUS_DEPTH):
                sources, work = [source for held in work for source in self._given(held)], []
                for source in sources:
                    if not isinstance(source, _Link):
                        target = self.addresses.all[source[0]].target
                        if whole := whole_struct(target):
                            structs.add(whole)
                        elif source[0] in self.addresses.roomy:
                            others.add(target.object)
                    elif source.is_void and source.pointer not in seen:
                        seen.add(source.pointer)
                        work += [source.pointer] * (type(source.pointer) is tuple)
            self._cookies[pointer] = len(structs) >= max(2, 2 * len(others))
        return self._cookies[pointer]

    def _node(self, pointer: _Pointer) -> _Node:
        if pointer not in self._nodes:
            self._nodes[pointer] = _Node()
            self._unexpanded.append(pointer)
        return self._nodes[pointer]

    def _touch(self, node: _Node) -> None:
        if node not in self._queued:
            self._queued.add(node)
            self._changed.append(node)

    def _flow(self, link: _Link, source: Reach, to: Reach) -> bool:
        """Return whether anything was new."""
        before = sum(map(len, to))
        passing = source
        if isinstance(link.pointer, _Derived) and link.pointer.kind == "page":
            # Whose pages a buffer is in is for knowledge.toml to say.
            held = (source.exact | source.moved) - self.addresses.buffers
            passing = Reach(BitMap(), held, source.open & held)
        (to.moved if link.moves else to.exact).update(passing.exact)
        to.moved.update(passing.moved)
        if not link.is_const and not (link.is_void and self._is_cookie(link.pointer)):
            # A setting beside a callback is for that callback, which its provider chose.
            transient = self.addresses.transient
            to.open.update(passing.open & transient if link.has_handler else passing.open)
        return sum(map(len, to)) != before

    def _connect(self, sources: Iterable[_Source], node: _Node) -> None:
        for source in sources:
            if isinstance(source, _Link):
                origin = self._node(source.pointer)
                origin.successors.append((node, source))
                self._flow(source, origin.reach, node.reach)
            else:
                _add(source, node.reach)
        self._touch(node)

    def _expand(self, pointer: _Pointer) -> None:
        node = self._nodes[pointer]
        if isinstance(pointer, _Derived) and pointer.kind == "loaded":
            assert isinstance(pointer.of, _Link)
            holder = self._node(_Derived("held", pointer.of))
            holder.loads = node, BitMap(), pointer.of.is_void
            self._connect([pointer.of], holder)
            return
        self._connect(self._given(pointer), node)
        self._connect((s for use in self._inferred[pointer] for s in self._sources(use)), node)
        self._inferred.pop(pointer)

    def _follow_memory(self, node: _Node) -> None:
        if node.loads:
            loaded, done, is_void = node.loads
            new = node.reach.open - done - self.addresses.buffers
            if is_void:
                new -= self.addresses.structs
            done |= new
            self._connect(map(_Link, dict.fromkeys(map(self._held_at, new))), loaded)
        if node.stores:
            values, done = node.stores
            new = node.reach.open - done - self.addresses.structs - self.addresses.buffers
            done |= new
            for held in dict.fromkeys(map(self._held_at, new)):
                if held in self._nodes and held not in self._unexpanded:
                    self._connect((s for v in values for s in self._sources(v)), self._nodes[held])
                else:
                    self._inferred[held] += values

    def _solve(self) -> None:
        while self._unexpanded or self._changed:
            while self._unexpanded:
                self._expand(self._unexpanded.pop())
            # Sources were found last.
            self._changed.reverse()
            while self._changed:
                node = self._changed.popleft()
                self._queued.discard(node)
                for successor, link in node.successors:
                    if self._flow(link, node.reach, successor.reach):
                        self._touch(successor)
                self._follow_memory(node)

    def _reach(self, sources: Iterable[_Source]) -> Reach:
        key = tuple(sources)
        if key not in self._answers:
            links = [source for source in key if isinstance(source, _Link)]
            nodes = [self._node(link.pointer) for link in links]
            self._solve()
            answer = self._answers[key] = Reach(BitMap(), BitMap(), BitMap())
            for link, node in zip(links, nodes, strict=True):
                self._flow(link, node.reach, answer)
            for source in (source for source in key if not isinstance(source, _Link)):
                _add(source, answer)
        return self._answers[key]

    def behind(self, use: Use) -> Reach:
        """Return what the pointer that a place is reached through may hold."""
        return self._reach(self._origins(use))

    def stored_in(self, buffer: Object) -> Reach:
        """Return what is stored in the pointers that a buffer is known by."""
        return self._reach([_Link(buffer)])


def is_through_pointer(target: Target, place: facts.Place) -> bool:
    """Say whether a place is known only by the pointer that leads to it."""
    is_named = target.object.kind not in ("buffer", "unknown")
    return not is_named and not target.host and place.root not in (Root.LOCAL, Root.GLOBAL)


def _arguments(unit: Unit, caller: Symbol, call: facts.Call, position: int | None) -> Iterator[Use]:
    for at, index in zip(call.passes[::2], call.passes[1::2], strict=True):
        if at == position:
            yield Use(unit, unit.facts.places[index], caller)


def _argument_of(use: Use) -> int | None:
    """Return the argument that a place is reached through, at once or by one load."""
    place = use.at(use.place.reference).place if use.place.root == Root.LOAD else use.place
    return place.reference if place.root == Root.ARGUMENT else None


def _moves(place: facts.Place) -> bool:
    return bool(place.offset or place.flags & facts.INDEXED)


def _moved(source: _Source) -> _Source:
    return source._replace(moves=True) if isinstance(source, _Link) else (source[0], True)


def _add(source: tuple[int, bool], reach: Reach) -> None:
    number, moves = source
    (reach.moved if moves else reach.exact).add(number)
    reach.open.add(number)
