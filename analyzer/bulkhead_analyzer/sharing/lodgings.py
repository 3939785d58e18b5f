"""Structs that lie in memory which was not declared or allocated as them.

One at a fixed offset becomes a part of that memory. One at an offset that only the running code
knows *floats*: no monitor could find its fields, so its writers get a row for the whole array,
tail or untyped allocation that it lies in.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bulkhead_policy.model import CORE

from .. import facts
from ..layouts import Layout
from ..program import Program, Symbol, Unit
from .addresses import Address, room
from .aliases import Aliases, Use, is_through_pointer
from .objects import Object, Objects, Target


class Lodging(NamedTuple):
    host: Target
    guest: Layout
    floats: bool
    #: The compartment whose code takes the memory for the guest.
    user: str


class Lodgings:
    """All such casts."""

    def __init__(self, program: Program, objects: Objects, aliases: Aliases) -> None:
        self._objects, self._aliases = objects, aliases
        #: Each with the first function that shows it.
        self.all: dict[Lodging, Symbol] = {}
        self._asked: set[tuple[object, ...]] = set()
        for unit in program.units:
            for function, code in unit.functions:
                for index, guest in code.casts:
                    self._add_cast(unit, unit.facts.places[index], function, unit.layouts[guest])
        #: For each object, the structs at fixed offsets in it.
        self.parts: dict[Object, set[tuple[Layout, int]]] = defaultdict(set)
        for host, guest, floats, _ in self.all:
            if not floats and not host.object.buffer:
                outer = host.host if host.object.kind == "buffer" else None
                start = host.offset + (outer.size or 0 if outer else 0)
                self.parts[outer or host.object].add((guest, start))

    def _add_cast(self, unit: Unit, place: facts.Place, function: Symbol, guest: Layout) -> None:
        addresses, user = self._aliases.addresses, unit.compartment
        target, floats = self._objects.locate(unit, place), bool(place.flags & facts.INDEXED)
        if not is_through_pointer(target, place):
            address = addresses.all[addresses.at(unit, place, target)]
            return self._add(address, 0, guest, floats, user, function, is_direct=True)
        reach = self._aliases.behind(Use(unit, place, function))
        key = (id(reach), place.offset, floats, guest, user)
        if key in self._asked:
            return None
        self._asked.add(key)
        for number in addresses.for_struct(user, reach, guest):
            address = addresses.all[number]
            if number in reach.exact:
                self._add(address, place.offset, guest, floats, user, function)
            if number in reach.moved:
                self._add(address, place.offset, guest, True, user, function)
        return None

    def _add(
        self,
        address: Address,
        offset: int,
        guest: Layout,
        floats: bool,
        user: str,
        function: Symbol,
        is_direct: bool = False,
    ) -> None:
        host = address.target
        found, layout = host.object, host.layout
        floats |= host.indexed or (found.kind == "type" and not host.exact)
        is_declared = found.layout and guest in found.layout.embedded
        if address.is_private or (is_declared and not floats and not host.offset + offset):
            return
        # Allocators cut their objects out of pages, and those are named by their sites.
        is_made = user == CORE if found.size else guest in self._objects.allocated and not is_direct
        if guest is found.layout or (
            found.buffer and (is_made or (found.size and guest in self._objects.allocated))
        ):
            return
        if layout and found.kind == "type" and host.offset + offset >= layout.size:
            host = self._objects.in_struct(layout, host.offset + offset)
        else:
            host = host._replace(offset=host.offset + offset)
        free = room(host)
        if found.kind == "type" and found.layout and (free == 0 or not host.exact) and floats:
            # An unknown way from a struct's start, there is room only behind it.
            is_roomy = is_direct or found.has_room or found.flexible
            if not is_roomy or (is_declared and not is_direct):
                return
            if host.object is found:
                host = self._objects.in_struct(found.layout, found.layout.size)
        elif free is not None and free < guest.size:
            # A module may allocate one struct for another, which takes it for a twin.
            is_start = layout and not host.offset and found.kind == "type" and not floats
            is_twin = address.provider != CORE and guest.size == found.size
            if not is_start or not (is_twin or (is_direct and found.has_room)):
                return
        elif is_declared and free is not None:
            return
        if host.offset >= 0:
            host = host._replace(percpu=False, indexed=floats)
            self.all.setdefault(Lodging(host, guest, floats, user), function)

    def _family(self, guest: Layout) -> set[Object]:
        """Return the objects whose writes may land in a guest's memory."""
        found: set[Object] = set()
        work, objects = [guest], self._objects
        for struct in work:
            if (own := objects.of_type(struct)) not in found:
                found |= {own, objects.tail(struct), objects.head(struct)}
                inner = [*(x for x, _, _ in struct.parts), *(x for x, _ in self.parts.get(own, ()))]
                work += [x for x in inner if not self._objects.is_common(x)]
        return found

    def _is_explained(self, lodging: Lodging) -> bool:
        """The guest may also be a member of a struct that has a fixed place there."""
        fixed = self.parts.get(lodging.host.object, ()) if not lodging.host.layout else ()
        return any(x is not lodging.guest and lodging.guest in x.embedded for x, _ in fixed)

    def _writers(
        self, lodging: Lodging, family: set[Object], writers: Mapping[Object, set[str]]
    ) -> set[str]:
        found = set[str]().union(*(writers.get(member, ()) for member in family))
        if self._objects.is_common(lodging.guest):
            found &= {lodging.user, CORE}
        inner = map(self._objects.of_type, lodging.guest.embedded)
        return found | ({CORE} if any(CORE in writers.get(x, ()) for x in inner) else set())

    def spread(
        self, writers: Mapping[Object, set[str]]
    ) -> Iterator[tuple[Lodging, set[str], bool]]:
        """Yield each lodging with who writes its guest, and whether they need a row for the host."""
        known = defaultdict(set, {found: set(names) for found, names in writers.items()})
        families = {lodging.guest: self._family(lodging.guest) for lodging in self.all}
        has_head = {g for g in families if self._objects.head(g) in writers}
        floating = [
            x
            for x in self.all
            if (x.floats and not self._is_explained(x)) or x.guest in has_head
            if not x.host.object.buffer
        ]
        count = -1
        while count != (count := sum(map(len, known.values()))):
            for lodging in floating:
                known[lodging.host.object] |= self._writers(lodging, families[lodging.guest], known)
        needs_row = set(floating)
        for lodging in self.all:
            # What is in a packet or a page is told by the guest alone.
            own = {self._objects.of_type(lodging.guest), self._objects.tail(lodging.guest)}
            family = own if lodging.host.object.buffer else families[lodging.guest]
            names = self._writers(lodging, family, known)
            yield lodging, names, lodging in needs_row
