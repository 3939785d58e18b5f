"""What a pointer may lead to: the addresses that are stored in it, passed for it or returned.

`*struct ctl_table.data` is no object of its own, but each variable that a table points to. A
monitor knows memory by its address, so it needs the rows for those.

This is an inclusion analysis by field, without regard to instance or context. The graph grows
backwards from the pointers that are asked about. An address in a known struct is a source, so
pointers to structs need not be followed.

Some limits keep that from opening everything. A cookie gives each user its own struct back. A
pointer to `const` is written only by whoever provided the memory. Nothing is followed out of the
links of a list or a tree. Where the core casts a pointer that may lead to many memories, only
modules that know the struct get rows there. No protected object is reached at all.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator

from pyroaring import BitMap

from .addresses import Address, Reach
from .flows import Derived, Flows, Link, Pointer, Source, Use
from .objects import Object


class _Node:
    __slots__ = ("loads", "reach", "stores", "successors")

    def __init__(self) -> None:
        self.reach = Reach(BitMap(), BitMap(), BitMap())
        self.successors: list[tuple[_Node, Link]] = []
        #: The node of what is loaded through it and the values stored through it, each with the
        #: addresses that they are connected to so far, and whether it is a `void *`.
        self.loads: tuple[_Node, BitMap, bool] | None = None
        self.stores: tuple[list[Use], BitMap, bool] | None = None


class Aliases:
    """Answers for any place. An answer does not depend on what was asked before."""

    def __init__(self, flows: Flows) -> None:
        self._flows, self.addresses = flows, flows.addresses
        #: The values that each pointer is given by stores whose destination had to be solved.
        self._inferred: dict[Pointer, list[Use]] = defaultdict(list)
        self._nodes: dict[Pointer, _Node] = {}
        self._answers: dict[tuple[Source, ...], Reach] = {}
        self._unexpanded: dict[Pointer, None] = {}
        self._changed: deque[_Node] = deque()
        self._queued: set[_Node] = set()
        for pointer, values in flows.through.items():
            self._node(pointer).stores = values, BitMap(), pointer not in flows.results
        self._solve()

    def _node(self, pointer: Pointer) -> _Node:
        if pointer not in self._nodes:
            self._nodes[pointer] = _Node()
            self._unexpanded[pointer] = None
        return self._nodes[pointer]

    def _touch(self, node: _Node) -> None:
        if node not in self._queued:
            self._queued.add(node)
            self._changed.append(node)

    def _flow(self, link: Link, source: Reach, to: Reach) -> bool:
        """Return whether anything was new."""
        before = sum(map(len, to))
        passing = source
        if isinstance(link.pointer, Derived) and link.pointer.kind == "page":
            # Whose pages a buffer is in is for knowledge.toml to say.
            held = (source.exact | source.moved) - self.addresses.buffers
            by_page = self.addresses.by_page
            passing = Reach(BitMap(), by_page(held), by_page(source.open & held))
        (to.moved if link.moves else to.exact).update(passing.exact)
        to.moved.update(passing.moved)
        if not link.is_const and not (link.is_void and self._flows.is_cookie(link.pointer)):
            # A setting beside a callback is for that callback, which its provider chose.
            transient = self.addresses.transient
            to.open.update(passing.open & transient if link.has_handler else passing.open)
        return sum(map(len, to)) != before

    def _connect(self, sources: Iterable[Source], node: _Node) -> None:
        for source in sources:
            if isinstance(source, Link):
                origin = self._node(source.pointer)
                origin.successors.append((node, source))
                self._flow(source, origin.reach, node.reach)
            else:
                _add(source, node.reach)
        self._touch(node)

    def _expand(self, pointer: Pointer) -> None:
        node = self._nodes[pointer]
        if isinstance(pointer, Derived) and pointer.kind == "loaded":
            assert isinstance(pointer.of, Link)
            holder = self._node(Derived("held", pointer.of))
            holder.loads = node, BitMap(), pointer.of.is_void
            self._connect([pointer.of], holder)
            return
        self._connect(self._flows.given(pointer), node)
        self._connect(
            (s for use in self._inferred[pointer] for s in self._flows.sources(use)), node
        )
        self._inferred.pop(pointer)

    def _newly_held(self, node: _Node, done: BitMap, is_void: bool) -> Iterable[Pointer]:
        new = node.reach.open - done - self.addresses.buffers
        if is_void:
            new -= self.addresses.structs
        done |= new
        return dict.fromkeys(map(self._flows.held_at, new))

    def _follow_memory(self, node: _Node) -> None:
        if node.loads:
            loaded, done, is_void = node.loads
            self._connect(map(Link, self._newly_held(node, done, is_void)), loaded)
        if node.stores:
            values, done, is_void = node.stores
            for held in self._newly_held(node, done, is_void):
                if held in self._nodes and held not in self._unexpanded:
                    self._connect(
                        (s for v in values for s in self._flows.sources(v)), self._nodes[held]
                    )
                else:
                    self._inferred[held] += values

    def _solve(self) -> None:
        while self._unexpanded or self._changed:
            while self._unexpanded:
                self._expand(self._unexpanded.popitem()[0])
            # Sources were found last.
            self._changed.reverse()
            while self._changed:
                node = self._changed.popleft()
                self._queued.discard(node)
                for successor, link in node.successors:
                    if self._flow(link, node.reach, successor.reach):
                        self._touch(successor)
                self._follow_memory(node)

    def _reach(self, sources: Iterable[Source]) -> Reach:
        key = tuple(sources)
        if key not in self._answers:
            links = [source for source in key if isinstance(source, Link)]
            nodes = [self._node(link.pointer) for link in links]
            self._solve()
            answer = self._answers[key] = Reach(BitMap(), BitMap(), BitMap())
            for link, node in zip(links, nodes, strict=True):
                self._flow(link, node.reach, answer)
            for source in (source for source in key if not isinstance(source, Link)):
                _add(source, answer)
        return self._answers[key]

    def behind(self, use: Use) -> Reach:
        """Return what the pointer that a place is reached through may hold."""
        return self._reach(self._flows.origins(use))

    def paged_in(self, fields: Collection[str]) -> Iterator[Address]:
        """Yield the addresses whose own provider stores their page in some fields."""
        for held, storers in self._flows.named(fields).items():
            numbers = self._reach([Link(Derived("page", Link(held)))]).moved
            found = map(self.addresses.all.__getitem__, numbers)
            yield from (address for address in found if address.provider in storers)

    def stored_in(self, buffer: Object) -> Reach:
        """Return what is stored in the pointers that a buffer is known by."""
        return self._reach([Link(buffer)])


def _add(source: tuple[int, bool], reach: Reach) -> None:
    number, moves = source
    (reach.moved if moves else reach.exact).add(number)
    reach.open.add(number)
