"""Lodgers: structs that lie in memory which was not declared or allocated as them.

One at a fixed offset becomes a part of that memory. One at an offset that only the running code
knows *floats*: no monitor could find its fields, so its writers get a row for the whole array,
tail or untyped allocation that it lies in.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bulkhead_policy.model import CORE

from .. import facts, knowledge
from ..facts import NONE, RETURNED, Root
from ..layouts import Layout
from ..program import Program, Symbol, Unit
from ..summaries import Summaries
from .addresses import ANYONE, Address, room
from .aliases import Aliases
from .flows import Use, is_through_pointer
from .objects import Object, Objects, Target

#: A pointer that may lead to more memories than this has been through an allocator or a container.
_MOST_HOSTS = 4


class Lodging(NamedTuple):
    host: Target
    lodger: Layout
    floats: bool
    #: The compartment whose code takes the memory for the lodger.
    user: str
    #: The memory was found from its page.
    is_paged: bool = False
    #: The core casts a pointer that may lead to many memories, of which few are meant.
    is_guessed: bool = False


def _casts_for_writing(
    unit: Unit, code: facts.Function, summaries: Summaries, stored: set[int]
) -> Iterator[tuple[facts.Place, Layout]]:
    """Most casts only parse. Yield those whose struct the function writes, or lets others write."""
    places, used = unit.facts.places, stored.union(write.place for write in code.writes)
    for call in code.calls:
        callee = summaries.callee(unit, call)
        for position, index in zip(call.passes[::2], call.passes[1::2], strict=True):
            if summaries.may_change(callee, position):
                used.add(index)
    structs = {struct for index in used for struct in (places[index].layout, places[index].host)}
    for index, lodger in code.casts:
        place = places[index]
        # In a variable or a field, a place is named after what is around the lodger.
        is_used = lodger in structs or index in used
        is_page = unit.layouts[lodger].name in knowledge.PAGE_STRUCTS
        if not is_page and (is_used or place.layout != NONE or place.root <= Root.GLOBAL):
            yield place, unit.layouts[lodger]


def _bases(struct: Layout) -> list[Layout]:
    return [inner for inner, offset, _ in struct.parts if not offset]


def _opaque_results(program: Program) -> Iterator[tuple[Use, Layout]]:
    """A file may allocate and return a struct that only its callers have the members of."""
    made: dict[Symbol, list[Use]] = defaultdict(list)
    for unit in program.units:
        places, rows = unit.facts.places, unit.facts.allocations
        for what, where, holder, _ in unit.facts.stores:
            place = places[what]
            if where == RETURNED and place.is_allocation and rows[place.detail].layout == NONE:
                function = unit.symbols[holder]
                made[function].append(Use(unit, place, function))
    for unit in program.units:
        for place in unit.facts.places:
            if place.root == Root.RESULT and place.layout != NONE:
                for use in made.get(unit.symbols[place.reference], ()):
                    if use.unit is not unit and place.layout_offset == place.offset:
                        yield use, unit.layouts[place.layout]


class Lodgings:
    """All such casts."""

    def __init__(
        self,
        program: Program,
        objects: Objects,
        aliases: Aliases,
        summaries: Summaries,
        users: Mapping[Layout, set[str]],
    ) -> None:
        self._objects, self._aliases, self._users = objects, aliases, users
        #: Each with the first function that shows it.
        self.all: dict[Lodging, Symbol] = {}
        self._asked: set[tuple[object, ...]] = set()
        self._made_by_core = {
            unit.layout(row.layout)
            for unit in program.units
            if unit.compartment == CORE
            for row in unit.facts.allocations
        }
        for unit in program.units:
            stored: dict[int, set[int]] = defaultdict(set)
            for what, _, holder, _ in unit.facts.stores:
                stored[holder].add(what)
            for function, code in (pair for pair in unit.functions if pair[1].casts):
                for place, lodger in _casts_for_writing(unit, code, summaries, stored[code.symbol]):
                    for lodging in self._find(Use(unit, place, function), lodger):
                        self.all.setdefault(lodging, function)
        for use, lodger in _opaque_results(program):
            for lodging in () if objects.has_home(lodger) else self._find(use, lodger):
                assert use.function
                self.all.setdefault(lodging, use.function)
        self._add_subclasses(program)
        #: For each object, the structs at fixed offsets in it.
        self.parts: dict[Object, set[tuple[Layout, int]]] = defaultdict(set)
        for host, lodger, floats, *_ in self.all:
            if not floats and not host.object.buffer:
                outer = host.host if host.object.kind == "buffer" else None
                start = host.offset + (outer.size or 0 if outer else 0)
                self.parts[outer or host.object].add((lodger, start))

    def _add_subclasses(self, program: Program) -> None:
        """A struct that nobody makes lies wherever the lodger that it starts with does."""
        grown: dict[Layout, dict[tuple[Layout, str], Symbol]] = defaultdict(dict)
        for unit in (unit for unit in program.units if unit.compartment != CORE):
            places = unit.facts.places
            for function, code in unit.functions:
                for index in {places[write.place].layout for write in code.writes} - {NONE}:
                    struct = unit.layouts[index]
                    for base in () if self._objects.has_home(struct) else _bases(struct):
                        grown[base].setdefault((struct, unit.compartment), function)
        work = list(self.all)
        for lodging in work:
            for (larger, user), function in grown.get(lodging.lodger, {}).items():
                if not (self._objects.is_common(lodging.lodger) or lodging.host.object.buffer):
                    new = lodging._replace(lodger=larger, user=user)
                    free = room(lodging.host)
                    if new not in self.all and not (free and free < larger.size):
                        self.all[new] = function
                        work.append(new)

    def _made_part(self, struct: Layout | None) -> Layout | None:
        """Return a struct, or the one that it starts with, if that has allocations of its own."""
        while struct and struct not in self._objects.allocated:
            struct = next(iter(_bases(struct)), None)
        return struct

    def _is_only_member(self, made: Layout, struct: Layout) -> bool:
        """A module that allocates a struct's first member, with no room, has not made the rest."""
        is_extended = made in self._made_by_core or self._objects.of_type(made).has_room
        return made.size < struct.size and not is_extended

    def _may_parse(self, module: str, address: Address) -> bool:
        """A module that has never heard of `struct sk_buff` lays no struct out in a packet."""
        known = address.target.object.buffer
        if not known or known.mode != "share" or address.provider in (module, ANYONE):
            return True
        return module in self._aliases.addresses.of_packets

    def _find(self, use: Use, lodger: Layout) -> Iterator[Lodging]:
        unit, place, _ = use
        addresses, user = self._aliases.addresses, unit.compartment
        target, floats = self._objects.locate(unit, place), bool(place.flags & facts.INDEXED)
        if not is_through_pointer(target, place):
            address = addresses.all[addresses.at(unit, place, target)]
            yield from self._fit(address, 0, Lodging(target, lodger, floats, user), is_direct=True)
            return
        reach = self._aliases.behind(use)
        key = (id(reach), place.offset, floats, lodger, user)
        if key in self._asked:
            return
        self._asked.add(key)
        numbers, made = addresses.for_struct(user, reach, lodger), self._made_part(lodger)
        for number in numbers:
            address = addresses.all[number]
            if user != CORE and not self._may_parse(user, address):
                continue
            # Allocators cut their objects out of pages, and those are named by their sites.
            is_page = address.target.object.buffer and address.target.object.size
            is_vague = address.provider == CORE and len(numbers) > _MOST_HOSTS
            if is_page and (made or user == CORE):
                continue
            ways = [floats] * (number in reach.exact) + [True] * (number in reach.moved)
            for way in ways:
                if made and is_vague and (way or not self._is_only_member(made, lodger)):
                    continue
                is_guessed = user == CORE and len(numbers) > _MOST_HOSTS
                lodging = Lodging(address.target, lodger, way, user, is_guessed=is_guessed)
                yield from self._fit(address, place.offset, lodging, is_direct=False)

    def _fit(
        self, address: Address, offset: int, lodging: Lodging, is_direct: bool
    ) -> Iterator[Lodging]:
        """Yield a lodging where it really lies, if there is room for its lodger."""
        host, lodger, floats, *_ = lodging
        found, start = host.object, host.offset + offset
        struct = found.layout if found.kind == "type" else None
        floats |= host.indexed or bool(struct and not host.exact)
        is_declared = found.layout and lodger in found.layout.embedded
        is_element = lodger is (host.host.layout if host.host and not struct else found.layout)
        if address.is_private or start < 0 or is_element or (is_declared and not (floats or start)):
            return
        is_behind = struct and host.layout and start >= struct.size
        host = (
            self._objects.in_struct(struct, start)
            if struct and is_behind
            else host._replace(offset=start)
        )
        free = room(host)
        if struct and floats and host.object is found and (free == 0 or not host.exact):
            # An unknown way from a struct's start, there is room only behind it.
            if not is_direct and (is_declared or not (found.has_room or found.flexible)):
                return
            host = self._objects.in_struct(struct, struct.size)
        elif free is not None and (free < lodger.size or is_declared):
            # A module may allocate one struct for another, which takes it for a twin.
            is_twin = address.provider != CORE and lodger.size == found.size
            if not struct or start or floats or not (is_twin or (is_direct and found.has_room)):
                return
        host = host._replace(percpu=False, indexed=floats)
        yield lodging._replace(host=host, floats=floats, is_paged=address.is_paged)

    def _family(self, lodger: Layout, with_members: bool) -> set[Object]:
        """Return the objects whose writes may land in a lodger's memory."""
        found: set[Object] = set()
        work, objects = [lodger], self._objects
        for struct in work:
            if (own := objects.of_type(struct)) not in found:
                found |= {own, objects.tail(struct), objects.head(struct)}
                inner = [x for x, _ in self.parts.get(own, ())]
                inner += [
                    x for x, _, _ in struct.parts if with_members or objects.of_type(x).flexible
                ]
                work += [x for x in inner if not objects.is_common(x)]
        return found

    def _is_explained(self, lodging: Lodging) -> bool:
        """The lodger may also be a member of a struct that has a fixed place there."""
        fixed = self.parts.get(lodging.host.object, ()) if not lodging.host.layout else ()
        return any(x is not lodging.lodger and lodging.lodger in x.embedded for x, _ in fixed)

    def _runs_on(self, lodging: Lodging, writers: Mapping[Object, set[str]]) -> bool:
        """A monitor follows a lodger past its end only in memory that has no end of its own."""
        lodger, objects = lodging.lodger, self._objects
        is_open = objects.of_type(lodger).flexible or objects.tail(lodger) in writers
        return bool(is_open) and (room(lodging.host) or 0) > lodger.size

    def _writers(
        self, lodging: Lodging, family: set[Object], writers: Mapping[Object, set[str]]
    ) -> set[str]:
        found = set[str]().union(*(writers.get(member, ()) for member in family))
        if lodging.is_paged or self._objects.is_common(lodging.lodger):
            found &= {lodging.user, CORE}
        if lodging.is_guessed:
            found &= {CORE, *self._users.get(lodging.lodger, ())}
        inner = map(self._objects.of_type, lodging.lodger.embedded)
        return found | ({CORE} if any(CORE in writers.get(x, ()) for x in inner) else set())

    def spread(
        self, writers: Mapping[Object, set[str]], of_packets: set[str]
    ) -> Iterator[tuple[Lodging, set[str], bool]]:
        """Yield each lodging with who writes its lodger, and whether they need the host's row."""
        meant = [x for x in self.all if not (x.is_paged and x.user in of_packets)]
        known = defaultdict(set, {found: set(names) for found, names in writers.items()})
        families = {lodging.lodger: self._family(lodging.lodger, True) for lodging in self.all}
        has_head = {g for g in families if self._objects.head(g) in writers}
        floating = [
            x
            for x in meant
            if (x.floats and not self._is_explained(x))
            or x.lodger in has_head
            or self._runs_on(x, writers)
            if not x.host.object.buffer
        ]
        count = -1
        while count != (count := sum(map(len, known.values()))):
            for lodging in floating:
                known[lodging.host.object] |= self._writers(
                    lodging, families[lodging.lodger], known
                )
        needs_row = set(floating)
        for lodging in meant:
            lodger, family = lodging.lodger, families[lodging.lodger]
            if lodging.host.object.buffer:
                # What is in a packet or a page is told by the lodger alone.
                family = {self._objects.of_type(lodger)}
            elif lodging not in needs_row:
                # Its members have their rows there, without the host's key.
                family = self._family(lodger, False)
            names = self._writers(lodging, family, known)
            yield lodging, names, lodging in needs_row
