"""Where the value of each pointer comes from, one step back: the edges for `aliases`."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bulkhead_policy.model import CORE

from .. import facts, knowledge
from ..callgraph import CallGraph, Site
from ..facts import NONE, RETURNED, Root
from ..program import Program, Symbol, Unit
from .addresses import ANYONE, Address, Addresses, whole_struct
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


class Derived(NamedTuple):
    """A pointer that has no name: what some memory holds, what is loaded through a pointer, the
    memory of the page that a pointer leads to, or a function's result for one of its callers."""

    kind: Literal["held", "loaded", "page", "returned"]
    of: Hashable


#: What a field, variable or result points to; a function and an argument's index; or an indirect
#: call's result.
Pointer = Object | tuple[Symbol, int] | Site | Derived


class Link(NamedTuple):
    """The addresses in a pointer flow on."""

    pointer: Pointer
    moves: bool = False
    #: It is a `void *` or an integer; it points to `const`; and it lies beside a callback.
    is_void: bool = False
    is_const: bool = False
    has_handler: bool = False


#: An address's number, and whether some amount is added to it; or a link.
Source = tuple[int, bool] | Link


class Flows:
    """The stores, arguments and results of all code, by the pointer that they set."""

    def __init__(
        self, program: Program, graph: CallGraph, objects: Objects, addresses: Addresses
    ) -> None:
        self._graph, self._objects, self.addresses = graph, objects, addresses
        self._stored: dict[Pointer, list[Use]] = defaultdict(list)
        self._returned_arguments: dict[Symbol, list[Use]] = defaultdict(list)
        self._calls: dict[Symbol, list[tuple[Unit, Symbol, facts.Call]]] = defaultdict(list)
        self._cookies: dict[Pointer, bool] = {}
        self._given_cache: dict[Pointer, list[Source]] = {}
        #: For a pointer, the values that are stored through it.
        self.through: dict[Pointer, list[Use]] = defaultdict(list)
        #: The typed parameters among them that are handed a buffer. A struct's address there means
        #: its first member.
        self.results: set[Pointer] = set()
        indirect: list[tuple[Use, Use]] = []
        for unit in program.units:
            indirect += self._add_stores(unit)
            self._add_device_tables(unit)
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
                if use.place.flags & facts.CONST and _is_integer(unit, places[loaded]):
                    place = replace(use.place, flags=use.place.flags & ~facts.CONST)
                    use = use._replace(place=place)
                self._stored[named].append(use)

    def _add_device_tables(self, unit: Unit) -> None:
        """A table of mappings stands for the registers that it leads to."""
        for place in unit.facts.places if unit.facts.allocations else ():
            if place.is_allocation and unit.is_device_table(place.detail):
                table = self._objects.of_allocation(unit, place.detail)
                self._stored[Derived("held", table)].append(Use(unit, place, None))

    def _add_indirect_stores(self, stores: list[tuple[Use, Use]]) -> None:
        for value, destination in stores:
            for source in self.sources(destination):
                if not isinstance(source, Link):
                    self._stored[self.held_at(source[0])].append(value)
                elif self._is_cursor(value, source):
                    continue
                elif not source.is_void or value.place.struct == NONE:
                    self.through[source.pointer].append(value)
                    is_parameter = type(source.pointer) is tuple and not source.is_void
                    if is_parameter and value.place.struct == NONE:
                        self.results.add(source.pointer)

    def _is_cursor(self, value: Use, through: Link) -> bool:
        """The core's strsep() gives each caller its own string back, and not another's."""
        if value.unit.compartment != CORE or type(through.pointer) is not tuple:
            return False
        own, work = Derived("loaded", through), self.sources(value)
        for source in work:
            pointer = source.pointer if isinstance(source, Link) else None
            if isinstance(pointer, Derived) and pointer.kind == "returned":
                work += [s for s in self._find_given(pointer) if s not in work]
            elif pointer != own and (not isinstance(pointer, Object) or pointer in self._stored):
                return False
        return True

    def named(self, fields: Collection[str]) -> dict[Object, set[str]]:
        """Return what some fields point to, each with the compartments that store there."""
        return {
            held: {use.unit.compartment for use in uses}
            for held, uses in self._stored.items()
            if isinstance(held, Object) and held.name[1:] in fields
        }

    def held_at(self, number: int) -> Pointer:
        target = self.addresses.all[number].target
        if target.layout and 0 <= target.offset < target.layout.size:
            return self._objects.behind((target.layout, target.offset))
        return self._variables.get(target.object) or Derived("held", target.object)

    @cached_property
    def _variables(self) -> dict[Object, Object]:
        """What each variable that holds a pointer points to."""
        symbols = {s for unit in self._graph.sites for s in unit.symbols if s.data}
        return {self._objects.of_variable(s): self._objects.behind(s) for s in symbols}

    def sources(self, use: Use) -> list[Source]:
        unit, place, _ = use
        target = self._objects.locate(unit, place)
        if not is_through_pointer(target, place):
            found: list[Source] = [(self.addresses.at(unit, place, target), False)]
            # Callers cast too, as they do to `struct sockaddr *`.
            is_link = target.layout and self._objects.is_link(target.layout, target.offset)
            if place.root == Root.ARGUMENT and not _moves(place) and not is_link:
                found += self.origins(use)
            return found
        return list(map(_moved, self.origins(use))) if _moves(place) else self.origins(use)

    def origins(self, use: Use) -> list[Source]:
        """Return the sources of the pointer that a place is reached through."""
        unit, place, function = use
        root, is_void = place.root, bool(place.flags & facts.VOID)
        is_const = bool(place.flags & facts.CONST) and root == Root.FIELD
        if root == Root.ARGUMENT:
            if not function or knowledge.is_modelled(function.name):
                return []
            return [Link((function, place.reference), False, is_void)]
        if root == Root.SITE:
            return [Link(self._graph.sites[unit][place.reference], False, is_void)]
        if root == Root.CHOICE:
            return [s for n in unit.facts.choices[place.reference] for s in self.sources(use.at(n))]
        if root == Root.LOAD:
            return [self._loaded(s, is_void) for s in self.sources(use.at(place.reference))]
        named = self._objects.buffer(unit, place)
        # All lists share their links, and give each user back the structs that it put in.
        holder = unit.layouts[place.reference] if root == Root.FIELD else None
        if not named or (holder and self._objects.is_link(holder, place.detail)):
            return []
        found: list[Source] = []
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
            found.append(Link(Derived("returned", (function, unit.symbols[place.reference]))))
        members = holder.members if holder else ()
        return [
            *found,
            Link(named, False, is_void, is_const, any(m.kind == "code" for m in members)),
        ]

    def _loaded(self, source: Source, is_void: bool) -> Source:
        if not isinstance(source, Link):
            return Link(self.held_at(source[0]), False, is_void)
        # A table that is `const` says nothing of what its entries lead to.
        return Link(Derived("loaded", source._replace(is_const=False)), False, is_void)

    def _buffer(self, known: knowledge.Buffer, provider: str) -> int:
        target = Target(self._objects.of_buffer(known), exact=False)
        return self.addresses.number(Address(target, provider))

    def _page_sources(self, page: Use) -> list[Source]:
        """A `struct page` stands for its memory, where it was computed from an address."""
        if page.place.root == Root.ADDRESS:
            sources = self.sources(page.at(page.place.reference))
            return [Link(Derived("page", tuple(sources)))]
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
        return [Link(Derived("page", s)) for s in self.origins(page) if isinstance(s, Link)]

    def _passed(self, function: Symbol, position: int) -> Iterator[Use]:
        for unit, caller, call in self._calls.get(function, ()):
            yield from _arguments(unit, caller, call, position)

    def _uses(self, pointer: Pointer) -> Iterable[Use]:
        if isinstance(pointer, Site):
            results = map(self._objects.behind, pointer.targets)
            return [use for result in results for use in self._stored.get(result, ())]
        if isinstance(pointer, Object | Derived):
            return self._stored.get(pointer, ())
        return self._passed(*pointer)

    def given(self, pointer: Pointer) -> list[Source]:
        if pointer not in self._given_cache:
            self._given_cache[pointer] = list(dict.fromkeys(self._find_given(pointer)))
        return self._given_cache[pointer]

    def _find_given(self, pointer: Pointer) -> Iterator[Source]:
        match pointer:
            case Derived("page", Link(held)):
                yield from (s for use in self._uses(held) for s in self._page_sources(use))
            case Derived("page", tuple(sources)):
                yield from sources
            case Derived("returned", (Symbol(unit=Unit() as unit) as caller, Symbol() as callee)):
                # What it returns of its arguments depends on its caller, as for strchr().
                calls = [call for _, by, call in self._calls.get(callee, ()) if by is caller]
                for returned in self._returned_arguments[callee]:
                    position, place = _argument_of(returned), returned.place
                    uses = (u for c in calls for u in _arguments(unit, caller, c, position))
                    found = [source for use in uses for source in self.sources(use)]
                    if place.root == Root.LOAD:
                        found = [self._loaded(s, bool(place.flags & facts.VOID)) for s in found]
                    yield from map(_moved, found) if _moves(place) else found
            case _:
                yield from (source for use in self._uses(pointer) for source in self.sources(use))

    def is_cookie(self, pointer: Pointer) -> bool:
        """A cookie is a `void *` in which each user puts a struct of its own, to get it back."""
        if pointer not in self._cookies:
            structs, others, seen, work = set(), set[Hashable](), {pointer}, [pointer]
            for _ in range(_CENSUS_DEPTH):
                sources, work = [source for held in work for source in self.given(held)], []
                for source in sources:
                    if not isinstance(source, Link):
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


def _moved(source: Source) -> Source:
    return source._replace(moves=True) if isinstance(source, Link) else (source[0], True)


def _is_integer(unit: Unit, loaded: facts.Place) -> bool:
    """Say whether a pointer is kept in a field that has lost its type, and any `const` with it."""
    holder = unit.layouts[loaded.reference] if loaded.root == Root.FIELD else None
    return bool(holder and holder.chain_at(loaded.detail)[2] != "pointer")
