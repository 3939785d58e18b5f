"""A store, and the memory that it lands in when only a pointer names its destination."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from bulkhead_policy.model import CORE, Evidence

from .. import knowledge
from ..facts import NONE, Root
from ..program import Unit
from .addresses import ANYONE, Reach
from .aliases import Aliases
from .flows import Use, is_through_pointer
from .lodgings import Lodgings
from .objects import Object, Objects, Target


class Store(NamedTuple):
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


class Stores:
    """All stores, by object."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self.to: dict[Object, list[Store]] = defaultdict(list)
        self.accounts: list[Account] = []
        #: For a buffer or a struct, the memory that it lies in for each of its writers.
        self.lodged: dict[Object, dict[Object, set[str]]] = defaultdict(lambda: defaultdict(set))
        #: The stores that are known only by a pointer.
        self._pending: list[tuple[Store, Use]] = []
        #: The buffer that a compartment means when it seems to write another.
        self._meant: dict[tuple[str, Object], Object] = {}
        #: Those compartments, which meet pages only as the fragments of packets.
        self._movers: set[str] = set()

    def add(self, store: Store, use: Use | None = None) -> None:
        found = store.target.object
        is_pending = use and is_through_pointer(store.target, use.place)
        if use and is_pending and (not found.buffer or use.place.root == Root.PAGE):
            self._pending.append((store, use))
            if found.kind == "unknown":
                return
        else:
            self._account(store, use, [found])
        self.to[found].append(store)

    def _account(self, store: Store, use: Use | None, objects: Collection[Object | None]) -> None:
        if store.rights != CORE:
            is_direct = use and not isinstance(store.at, Evidence)
            identity = use and is_direct and (id(use.place), store.offset, store.size)
            self.accounts.append(Account(store.rights, store.evidence, identity, objects))

    def settle(self, aliases: Aliases, lodgings: Lodgings) -> None:
        """Once all are added, add where they land."""
        self._yield_buffers()
        self._add_aliases(aliases)
        self._add_heads()
        self._add_lodgings(lodgings)

    def writers(self) -> dict[Object, set[str]]:
        return {o: {s.rights for s in stores} for o, stores in self.to.items() if stores}

    def _yield_buffers(self) -> None:
        buffers = {found.name: found for found in self.to if found.buffer}
        for old in buffers.values():
            if not old.buffer or not (new := buffers.get(old.buffer.yields_to or "")):
                continue
            everything = [store for stores in self.to.values() for store in stores]
            movers = {s.rights for s in everything if new in (s.target.object, s.target.host)}
            movers -= {CORE}
            self._movers |= movers
            self._meant |= {(mover, old): new for mover in movers}
            # A struct that such a module writes lies in packets, wherever the core seems to put it.
            lodgers = {s.target.object for s in everything if s.rights in movers} - {old}
            self.to.clear()
            for store in everything:
                to = store.target
                if (store.rights in movers or to.object in lodgers) and old in (to.object, to.host):
                    moved = to._replace(object=new) if to.object is old else to._replace(host=new)
                    store = store._replace(target=moved)
                self.to[store.target.object].append(store)

    def _as_meant(self, rights: str, to: Target) -> Target:
        if new := self._meant.get((rights, to.object)):
            return to._replace(object=new)
        return to._replace(host=to.host and self._meant.get((rights, to.host), to.host))

    def _add_aliases(self, aliases: Aliases) -> None:
        """A write through a pointer is one to each object that the pointer may lead to."""
        groups: dict[tuple[int, str, str, bool], tuple[Reach, list[tuple[Store, Use]]]] = {}
        for store, use in self._pending:
            reach = aliases.behind(use)
            is_scattered = bool(knowledge.buffers_in_pages_of(store.target.object.name[1:]))
            key = (id(reach), store.rights, use.unit.compartment, is_scattered)
            groups.setdefault(key, (reach, []))[1].append((store, use))
        landings: dict[tuple[object, ...], Store] = {}
        for (_, rights, passer, is_scattered), (reach, stores) in groups.items():
            targets = list(self._alias_targets(aliases, reach, rights, passer, is_scattered))
            objects = {to and to.object for to, _ in targets}
            shapes: dict[tuple[object, ...], Store] = {}
            for store, use in stores:
                named = store.target.object
                if named.kind == "unknown" and not objects:
                    self.to[named].append(store)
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
            self.to[store.target.object].append(store)

    def _alias_targets(
        self, aliases: Aliases, reach: Reach, rights: str, passer: str, is_scattered: bool
    ) -> Iterator[tuple[Target | None, bool]]:
        """Yield each address with whether it was moved. None is the writer's private memory."""
        addresses = aliases.addresses
        numbers = addresses.for_bytes(rights if passer == CORE else passer, reach)
        for number in numbers:
            to, provider, is_private, is_paged = addresses.all[number]
            if is_paged and rights in self._movers and provider != rights and not is_scattered:
                continue
            if is_private:
                yield from [(None, False)] * (provider == rights)
            elif rights != CORE or to.object.owner != CORE:
                # Only who walks a scatterlist itself has to reckon with both kinds of pages.
                to = to if provider == ANYONE and is_scattered else self._as_meant(rights, to)
                yield self._objects.as_link(to), number in reach.moved

    def _add_heads(self) -> None:
        """A struct that nobody makes may be the padding in front of the one that it ends with."""
        objects = self._objects
        for found, stores in list(self.to.items()):
            inner = found.layout if found.kind == "type" else None
            if not inner or inner in objects.allocated or inner in objects.variables:
                continue
            while last := [x for x, at, _ in inner.parts if at and at + x.size == inner.size]:
                inner = last[0]
                if objects.head(inner) in self.to:
                    to = objects.in_struct(inner, -1)
                    for name, first in {s.rights: s for s in reversed(stores)}.items():
                        self.lodged[found][to.object].add(name)
                        self.to[to.object].append(
                            Store(name, None, to, 0, NONE, 0, True, False, first.unit, first.at)
                        )

    def _add_lodgings(self, lodgings: Lodgings) -> None:
        for lodging, names, needs_row in lodgings.spread(self.writers(), self._movers):
            function, lodger = lodgings.all[lodging], self._objects.of_type(lodging.lodger)
            assert function.unit and function.definition
            for name in names:
                to = self._as_meant(name, lodging.host)
                if to.object.kind == "buffer" and to.host and not needs_row:
                    to = Target(to.host)
                self.lodged[lodger][to.object].add(name)
                if needs_row and to.object.owner != name:
                    at = (function.unit, function.definition)
                    self.to[to.object].append(Store(name, None, to, 0, NONE, 0, True, False, *at))
