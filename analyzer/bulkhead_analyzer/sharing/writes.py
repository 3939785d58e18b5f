"""Collects every write to memory that may not be the writer's alone, by object."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from bulkhead_policy.model import CORE, Evidence

from .. import facts
from ..facts import NONE, Root
from ..interface import Interface
from ..layouts import Field
from ..program import Program, Symbol, Unit
from ..summaries import ArgumentWrite, Callee, Summaries, passes
from .addresses import ANYONE, Reach
from .aliases import Aliases, Use, is_through_pointer
from .lodgings import Lodgings
from .objects import Object, Objects, Target
from .privacy import Privacy


class _Store(NamedTuple):
    """One write, before its fields are named. Most of the core's never need to be."""

    rights: str
    via: str | None
    target: Target
    offset: int
    size: int
    mask: int
    is_block: bool
    exact: bool
    unit: Unit
    at: Evidence | int

    @property
    def evidence(self) -> Evidence:
        return self.at if isinstance(self.at, Evidence) else self.unit.evidence(self.at)


class Account(NamedTuple):
    """One of a module's stores, and the objects that it has rows for. None is its own memory."""

    compartment: str
    at: Evidence
    #: Tells apart the stores of one line.
    identity: Hashable
    objects: Collection[Object | None]


@dataclasses.dataclass
class Permission:
    """All of one compartment's writes to one field."""

    compartment: str
    field: Field
    via: str | None
    #: Each place that makes one, and whether it was widened.
    sites: dict[Evidence, bool] = dataclasses.field(default_factory=dict)
    percpu: bool = False
    #: The objects in whose memory the writes were seen to land.
    hosts: list[Object] = dataclasses.field(default_factory=list)


class Writes:
    """The writes of all compartments."""

    def __init__(
        self,
        program: Program,
        objects: Objects,
        summaries: Summaries,
        interface: Interface,
        privacy: Privacy,
        aliases: Aliases,
        lodgings: Lodgings,
    ) -> None:
        self._objects, self._summaries, self._privacy = objects, summaries, privacy
        self._stores: dict[Object, list[_Store]] = defaultdict(list)
        #: Writes by assembly that was not understood: the compartment and the place.
        self.guessed: list[tuple[str, Evidence]] = []
        self.accounts: list[Account] = []
        #: For a buffer or a struct, the memory that it lies in for each of its writers.
        self.lodged: dict[Object, dict[Object, set[str]]] = defaultdict(lambda: defaultdict(set))
        #: The stores that are known only by a pointer.
        self._pending: list[tuple[_Store, Use]] = []
        for unit in program.units:
            self._add_code(unit, [code for _, code in unit.functions], unit.compartment)
        for source, functions in interface.lent.items():
            for lent in functions:
                assert lent.unit and lent.code
                self._add_code(lent.unit, [lent.code], source, lent.name)
        for symbol in interface.called_unseen:
            self._add_unseen_callers(symbol)
        self._movers = self._yield_buffers()
        self._add_aliases(aliases)
        self._add_lodgings(lodgings)
        self.writers = self._find_writers()

    def _find_writers(self) -> dict[Object, set[str]]:
        return {o: {s.rights for s in stores} for o, stores in self._stores.items() if stores}

    def _yield_buffers(self) -> dict[tuple[str, Object], Object]:
        """Return the buffer that a compartment means when it seems to write another."""
        meant = {}
        buffers = {found.name: found for found in self._stores if found.buffer}
        for old in buffers.values():
            if not old.buffer or not (new := buffers.get(old.buffer.yields_to or "")):
                continue
            everything = [store for stores in self._stores.values() for store in stores]
            movers = {s.rights for s in everything if new in (s.target.object, s.target.host)}
            movers -= {CORE}
            meant |= {(mover, old): new for mover in movers}
            # A struct that such a module writes lies in packets, wherever the core seems to put it.
            lodgers = {s.target.object for s in everything if s.rights in movers} - {old}
            self._stores.clear()
            for store in everything:
                to = store.target
                if (store.rights in movers or to.object in lodgers) and old in (to.object, to.host):
                    moved = to._replace(object=new) if to.object is old else to._replace(host=new)
                    store = store._replace(target=moved)
                self._stores[store.target.object].append(store)
        return meant

    def _as_meant(self, rights: str, to: Target) -> Target:
        if new := self._movers.get((rights, to.object)):
            return to._replace(object=new)
        return to._replace(host=to.host and self._movers.get((rights, to.host), to.host))

    def _add_code(
        self, unit: Unit, functions: list[facts.Function], rights: str, via: str | None = None
    ) -> None:
        """Add what some functions write with a compartment's rights. With `via`, one is lent."""
        places, is_module = unit.facts.places, unit.compartment != CORE
        targets: dict[int, Target] = {}

        def target(index: int) -> Target:
            if index not in targets:
                targets[index] = self._objects.locate(unit, places[index])
            return targets[index]

        for function in functions:
            symbol = unit.symbols[function.symbol]
            for write in function.writes:
                if write.guessed:
                    self.guessed.append((rights, unit.evidence(write.line)))
                is_on_stack = via and places[write.place].root == Root.LOCAL
                if is_on_stack or _is_bare_argument(places[write.place]):
                    continue
                if not (is_module and self._privacy.write(unit, write)):
                    to, exact = target(write.place), not write.guessed
                    shape = (0, write.size, write.mask, write.is_block)
                    store = _Store(rights, via, to, *shape, exact, unit, write.line)
                    self._add(store, Use(unit, places[write.place], symbol))
            for call in function.calls:
                if not call.passes:
                    continue
                callee = self._summaries.callee(unit, call)
                if is_module and isinstance(callee, Symbol) and callee.compartment != rights:
                    self._add_floating(unit, call, callee)
                if written := self._summaries.writes.get(callee):
                    for position, index in zip(call.passes[::2], call.passes[1::2], strict=True):
                        if position in written:
                            use = Use(unit, places[index], symbol)
                            self._add_call(rights, use, call, callee, position, target(index))

    def _add_floating(self, unit: Unit, call: facts.Call, callee: Symbol) -> None:
        """A struct at a run-time offset behind another is no part that a monitor could find.

        Whoever is handed its address gets to write all that lies behind the other.
        """
        for position, place in passes(unit, call):
            is_floating = place.layout != NONE and place.flags & facts.INDEXED
            host = unit.layout(place.host) if is_floating else None
            if host and self._summaries.escapes(unit.compartment, callee, position):
                to = self._objects.in_struct(host, host.size)
                self._add(
                    _Store(callee.compartment, None, to, 0, NONE, 0, True, False, unit, call.line)
                )

    def _add(self, store: _Store, use: Use | None = None) -> None:
        found = store.target.object
        is_pending = use and is_through_pointer(store.target, use.place)
        if use and is_pending and (not found.buffer or use.place.root == Root.PAGE):
            self._pending.append((store, use))
            if found.kind == "unknown":
                return
        else:
            self._account(store, use, [found])
        self._stores[found].append(store)

    def _account(self, store: _Store, use: Use | None, objects: Collection[Object | None]) -> None:
        if store.rights != CORE:
            is_direct = use and not isinstance(store.at, Evidence)
            identity = use and is_direct and (id(use.place), store.offset, store.size)
            self.accounts.append(Account(store.rights, store.evidence, identity, objects))

    def _add_call(
        self, source: str, use: Use, call: facts.Call, callee: Callee, position: int, to: Target
    ) -> None:
        """Add what a callee writes through an argument, where the caller knows the object."""
        unit, place, _ = use
        is_own = isinstance(callee, Symbol) and callee.compartment == source
        is_private = place.root == Root.LOCAL or (
            unit.compartment != CORE and self._privacy.argument(unit, call, position, place)
        )
        accounted = (
            (seen, at)
            for write, at in self._summaries.writes[callee][position].items()
            # A write whose struct is known has its row where that became known.
            if not (write.typed and is_own)
            for seen in self._summaries.seen_from(source, callee, write)
        )
        for seen, at in accounted:
            if seen.rights == source and is_private:
                continue
            where, offset = to, seen.offset
            if seen.typed and to.layout is None and to.object.kind in ("buffer", "unknown"):
                layout, start = seen.typed
                where, offset = self._objects.in_struct(layout, start), 0
                where = where._replace(
                    host=to.object if to.object.buffer else where.host or to.host
                )
            elif _is_bare_argument(place):
                continue
            if seen.typed:
                where = where._replace(indexed=where.indexed or seen.indexed, array=seen.array)
            shape = (offset, seen.size, seen.mask, seen.is_block)
            evidence = (
                at if at and not (seen.via and seen.rights == source and not is_own) else call.line
            )
            self._add(_Store(seen.rights, seen.via, where, *shape, True, unit, evidence), use)

    def _add_unseen_callers(self, symbol: Symbol) -> None:
        """What a function writes through a plain pointer is unknown if its callers are."""
        assert symbol.unit
        written: dict[ArgumentWrite, Evidence | None]
        for written in self._summaries.writes.get(symbol, {}).values():
            for write, at in written.items():
                if write.typed is None and at:
                    to = Target(self._objects.unknown, exact=False)
                    shape = (0, write.size, 0, True)
                    self._add(_Store(write.rights, write.via, to, *shape, False, symbol.unit, at))

    def _add_aliases(self, aliases: Aliases) -> None:
        """A write through a pointer is one to each object that the pointer may lead to."""
        groups: dict[tuple[int, str, str], tuple[Reach, list[tuple[_Store, Use]]]] = {}
        for store, use in self._pending:
            reach = aliases.behind(use)
            key = (id(reach), store.rights, use.unit.compartment)
            groups.setdefault(key, (reach, []))[1].append((store, use))
        landings: dict[tuple[object, ...], _Store] = {}
        for (_, rights, passer), (reach, stores) in groups.items():
            targets = list(self._alias_targets(aliases, reach, rights, passer))
            objects = {to and to.object for to, _ in targets}
            shapes: dict[tuple[object, ...], _Store] = {}
            for store, use in stores:
                named = store.target.object
                if named.kind == "unknown" and not objects:
                    self._stores[named].append(store)
                for found in filter(
                    None, objects if named.kind == "buffer" and not named.buffer else ()
                ):
                    self.lodged[named][found].add(rights)
                self._account(store, use, objects if objects and not named.buffer else [named])
                size = NONE if store.target.indexed else store.size
                shape = (store.via, store.offset + store.target.offset, size)
                if shape not in shapes or store.evidence < shapes[shape].evidence:
                    shapes[shape] = store._replace(offset=shape[1], size=size, exact=False)
            for to, is_moved in targets:
                for store in shapes.values() if to else ():
                    assert to
                    if is_moved or not to.layout:
                        store = store._replace(offset=0, size=NONE, mask=0, is_block=True)
                    key2 = (rights, store.via, to, *store[3:7])
                    if key2 not in landings or store.evidence < landings[key2].evidence:
                        landings[key2] = store._replace(target=to)
        for store in landings.values():
            self._stores[store.target.object].append(store)

    def _alias_targets(
        self, aliases: Aliases, reach: Reach, rights: str, passer: str
    ) -> Iterator[tuple[Target | None, bool]]:
        """Yield each address with whether it was moved. None is the writer's private memory."""
        addresses = aliases.addresses
        numbers = addresses.for_bytes(rights if passer == CORE else passer, reach)
        for number in numbers:
            to, provider, is_private = addresses.all[number]
            if is_private:
                yield from [(None, False)] * (provider == rights)
            elif rights != CORE or to.object.owner != CORE:
                to = to if provider == ANYONE else self._as_meant(rights, to)
                yield self._objects.as_link(to), number in reach.moved

    def _add_lodgings(self, lodgings: Lodgings) -> None:
        for lodging, names, needs_row in lodgings.spread(self._find_writers()):
            function, guest = lodgings.all[lodging], self._objects.of_type(lodging.guest)
            assert function.unit and function.definition
            for name in names:
                to = self._as_meant(name, lodging.host)
                if to.object.kind == "buffer" and to.host and not needs_row:
                    to = Target(to.host)
                self.lodged[guest][to.object].add(name)
                if needs_row and to.object.owner != name:
                    at = (function.unit, function.definition)
                    self._stores[to.object].append(
                        _Store(name, None, to, 0, NONE, 0, True, False, *at)
                    )

    def permissions(self, written: Object) -> Iterator[Permission]:
        """Name the fields of an object that each compartment writes."""
        found: dict[tuple[str, Field, str | None], Permission] = {}
        named: dict[tuple[object, ...], list[Field]] = {}
        for store in self._stores.get(written, ()):
            to, shape = store.target, store[2:7]
            if shape not in named:
                named[shape] = to.fields(store.offset, store.size, store.mask, store.is_block)
            at = store.evidence
            for part in named[shape]:
                key = (store.rights, part, store.via)
                if key not in found:
                    found[key] = Permission(*key)
                # With no length, only an array's end says where the write stops.
                bounded = store.size != NONE or part.kind == "array"
                widened = not (store.exact and to.exact and bounded)
                permission = found[key]
                permission.sites[at] = widened and permission.sites.get(at, True)
                permission.percpu |= to.percpu
                if to.host and to.host is not written:
                    permission.hosts.append(to.host)
        return iter(found.values())


def _is_bare_argument(place: facts.Place) -> bool:
    """Say whether only the callers can know the object."""
    return place.root == Root.ARGUMENT and place.struct == NONE
