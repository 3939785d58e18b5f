"""The addresses that pointers may hold, numbered so that sets of them are bitmaps."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pyroaring import BitMap

from bulkhead_policy.model import CORE

from .. import facts, knowledge
from ..facts import NONE, Root
from ..layouts import Layout
from ..program import Program, Unit
from .objects import Objects, Target
from .privacy import Privacy

#: The provider of the buffers that a scatterlist may hold.
ANYONE = ""


class Address(NamedTuple):
    target: Target
    #: The compartment whose code forms it.
    provider: str
    #: No other compartment can get to write there.
    is_private: bool = False
    #: It was found again from its `struct page`. Packets and blocks keep their pages in one kind of
    #: vector, so such an address seems to get everywhere.
    is_paged: bool = False


class Reach(NamedTuple):
    """The addresses that one pointer may hold."""

    #: As they were formed, and with some amount added on the way.
    exact: BitMap
    moved: BitMap
    #: Those that came through no cookie, and so are meant for whoever gets the pointer.
    open: BitMap


def whole_struct(target: Target) -> Layout | None:
    """Return the struct that an address stands for, unless it is that of a scalar or an array."""
    if not target.layout or target.array != NONE or not 0 <= target.offset < target.layout.size:
        return None
    return target.layout.struct_at(target.offset)


def is_plain_storage(layout: Layout) -> bool:
    """Say whether a struct is there to be cast, as a `sockaddr_storage` is."""
    arrays = (leaf.size or 0 for leaf in layout.leaves if leaf.kind == "array")
    return 4 * max(arrays, default=0) >= 3 * layout.size


def room(target: Target) -> int | None:
    """Return how many bytes at an address have no type of their own; None for no fixed end."""
    found, layout, offset = target.object, target.layout, target.offset
    if not layout:
        if found.kind in ("global", "local"):
            return 0 if found.layout else max((found.size or 0) - offset, 0)
        return None
    if (found.is_raw and not offset) or (found.flexible and offset >= found.flexible.offset):
        return None
    if whole := whole_struct(target):
        return whole.size if is_plain_storage(whole) else 0
    array = layout.array_at(offset, target.array)
    return array.offset + (array.size or 0) - offset if array else 0


def _knowing(program: Program, structs: Collection[str]) -> set[str]:
    units = (u for u in program.units if any(layout.name in structs for layout in u.layouts))
    return {unit.compartment for unit in units}


class Addresses:
    """The table, and who may use which of its addresses."""

    def __init__(
        self, program: Program, objects: Objects, privacy: Privacy, protected: Collection[str]
    ) -> None:
        self._objects, self._privacy, self._protected_names = objects, privacy, protected
        self.all: list[Address] = []
        self._numbers: dict[Address, int] = {}
        self._by_provider: dict[str, BitMap] = defaultdict(BitMap)
        self._of_struct: dict[Layout, BitMap] = defaultdict(BitMap)
        self.structs, self.buffers, self.paged = BitMap(), BitMap(), BitMap()
        #: Locals and untyped allocations, as opposed to settings and state.
        self.transient = BitMap()
        #: Where a struct can be laid out that was not declared there.
        self.roomy = BitMap()
        self._heap, self._scalars, self._protected, self._cores = (BitMap() for _ in range(4))
        self._related: dict[str, set[str]] = defaultdict(lambda: {CORE})
        for unit in (unit for unit in program.units if unit.compartment != CORE):
            for other in {symbol.compartment for symbol in unit.symbols} - {CORE}:
                self._related[unit.compartment].add(other)
                self._related[other].add(unit.compartment)
        self._packets = BitMap()
        #: The compartments that know the struct of a packet; and the others that know that of a
        #: block request, or build on a module that does.
        self.of_packets = _knowing(program, knowledge.SHARED_BUFFER_HOLDERS)
        blocks = _knowing(program, knowledge.CARVED) - {CORE}
        self._of_blocks = blocks | {
            unit.compartment
            for unit in program.units
            if any(symbol.compartment in blocks for symbol in unit.symbols)
        }
        self._of_blocks -= self.of_packets

    def at(self, unit: Unit, place: facts.Place, target: Target) -> int:
        """Return the number of the address of a place."""
        if unit.compartment == CORE:
            is_private = False
        elif place.root == Root.LOCAL:
            is_private = self._privacy.local(unit, place.reference)
        else:
            is_private = self._privacy.place(unit, place)
        return self.number(Address(target, unit.compartment, is_private))

    def number(self, address: Address) -> int:
        if address not in self._numbers:
            self._numbers[address] = len(self.all)
            self._classify(len(self.all), address)
            self.all.append(address)
        return self._numbers[address]

    def by_page(self, numbers: BitMap) -> BitMap:
        """Return some addresses as they are found again from their pages."""
        new = [self.number(self.all[n]._replace(is_paged=True)) for n in numbers - self.paged]
        return numbers & self.paged | BitMap(new)

    def _classify(self, number: int, address: Address) -> None:
        target = address.target
        found, whole, free = target.object, whole_struct(target), room(target)
        is_heap = free is None and not found.buffer and (target.exact or found.kind != "type")
        held = (inner.name for inner in found.layout.embedded) if found.layout else ()
        self._by_provider[address.provider].add(number)
        if whole:
            self._of_struct[whole].add(number)
        may_be_twin = whole is found.layout and found.kind == "type" and address.provider != CORE
        for numbers, holds in (
            (self.structs, whole),
            (self.buffers, found.buffer),
            (self._packets, found.buffer and found.buffer.mode == "share"),
            (self.paged, address.is_paged),
            (self.transient, is_heap or found.buffer or found.kind == "local"),
            (self.roomy, free != 0 or found.has_room or found.flexible or may_be_twin),
            (self._heap, is_heap),
            (self._scalars, found.kind == "global" and not whole and (free or 0) <= 8),
            (self._protected, any(n in self._protected_names for n in (found.name, *held))),
            (self._cores, found.buffer or found.owner == CORE),
        ):
            if holds:
                numbers.add(number)

    def _heap_of_relatives(self, user: str, among: BitMap) -> BitMap:
        """A framework allocates a driver's state, and hands it over in a cookie."""
        heap, related = among & self._heap, self._related[user]
        return BitMap(number for number in heap if self.all[number].provider in related)

    def for_bytes(self, user: str, reach: Reach) -> BitMap:
        """Return where a compartment's untyped writes through a pointer are meant to land."""
        held = reach.exact | reach.moved
        if user == CORE:
            closed = held - reach.open - self.structs - self._by_provider[CORE]
            return (reach.open | closed) - self._cores
        own = held & self._by_provider[user]
        others = reach.open - self._scalars if own else reach.open
        if not own:
            others = others | self._heap_of_relatives(user, held)
        return own | (others - self._protected - self._foreign_to(user))

    def _foreign_to(self, user: str) -> BitMap:
        """A block driver's scatterlists hold no packets."""
        return self._packets if user in self._of_blocks else BitMap()

    def for_struct(self, user: str, reach: Reach, struct: Layout) -> BitMap:
        """Return where a struct may lie that a compartment takes a pointer for."""
        held = reach.exact | reach.moved
        found = reach.open - self._protected
        # If a cookie is ever given such a struct, that is what the code expects to get back.
        objects = self._objects
        is_made = struct in objects.allocated or struct in objects.variables
        if not is_made and not (
            objects.has_home(struct) and held.intersect(self._of_struct[struct])
        ):
            if user == CORE:
                found |= held & self._heap
            else:
                found |= held & self._by_provider[user] | self._heap_of_relatives(user, held)
        return found & self.roomy
