"""Names the object that a pointer leads to: a variable, any instance of a struct, or a buffer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bulkhead_policy.model import UNKNOWN, ObjectKind

from .. import facts, knowledge
from ..callgraph import Link, cell_name
from ..data_path import DataPath
from ..facts import NONE, Root
from ..layouts import Field, Layout
from ..program import Program, Symbol, Unit

#: A node of a red-black tree has three words. A larger struct that points to its like is an object.
_LARGEST_NODE = 24


@dataclass(eq=False, slots=True)
class Object:
    """Memory that is placed as one."""

    name: str
    file: str | None
    kind: ObjectKind
    size: int | None = None
    #: The struct that it is, or is an array of.
    layout: Layout | None = None
    #: The compartment that declares it, where one does.
    owner: str | None = None
    buffer: knowledge.Buffer | None = None
    #: Some instances of the struct are allocated with more bytes than it has.
    has_room: bool = False
    #: Its memory also serves as plain bytes, as that of a pool's free list does once handed out.
    is_raw: bool = False
    #: The array that runs on past the struct's end.
    flexible: Field | None = None
    #: For a struct, the hot one that it is or holds.
    hot_part: Layout | None = None

    @property
    def order(self) -> tuple[str, str]:
        return self.name, self.file or ""


class Target(NamedTuple):
    """A position in an object."""

    object: Object
    #: Names the fields there. Without it, a write counts for the whole object.
    layout: Layout | None = None
    offset: int = 0
    #: The object in whose memory this one lies.
    host: Object | None = None
    percpu: bool = False
    #: False if the position is not known, and so was widened to the whole object.
    exact: bool = True

    #: An unknown amount is added, which leads along the array or the untyped memory there.
    indexed: bool = False
    #: The size of the array that the code names there.
    array: int = NONE

    def fields(self, offset: int, size: int, mask: int, is_block: bool) -> list[Field]:
        """Name what a write covers, `offset` bytes on. A size of `NONE` is not known."""
        found, layout, start = self.object, self.layout, self.offset + offset
        whole, endless = Field(None, 0, found.size), Field(None, 0, None)
        runs_on = found.has_room or found.flexible
        if layout is None or start < 0:
            return [endless if runs_on and not self.exact else whole]
        if start >= layout.size:
            behind = Field(None, layout.size, None) if found.has_room else whole
            return [found.flexible] if found.flexible else layout.fields(start, 1) or [behind]
        is_open = size == NONE
        array = layout.array_at(start, self.array) if is_open or self.indexed else None
        if array:
            # Unless the code says which it means, the address of a first member is the struct's.
            outer = (
                layout.struct_at(start) if self.array == NONE and start == array.offset else None
            )
            if not outer or outer.size <= (array.size or 0):
                is_last = found.flexible and found.flexible.offset == array.offset
                return [found.flexible if found.flexible and is_last else array]
            size, mask, is_block, is_open = outer.size, 0, True, True
        size = layout.size - start if size == NONE else size
        overruns = start + size + is_open > layout.size
        if is_block and start == 0 and size >= layout.size and len(layout.members) > 1:
            return [endless if runs_on and overruns else whole]
        named = layout.fields(start, size, mask, is_block)
        # A block write changes the bits between bit fields too.
        if is_block and not overruns and any(field.bits for field in named):
            named = layout.covering(start, start + size)
        if overruns and found.flexible:
            named = [*(f for f in named if f.path != found.flexible.path), found.flexible]
        return named or [Field(None, start, min(size, layout.size - start))]


def _is_node(layout: Layout) -> bool:
    return layout.size <= _LARGEST_NODE and layout.name in layout.pointees


def _kept_as_bytes(unit: Unit) -> Iterator[Layout]:
    """One allocation may serve as a struct on one path, and as a buffer on another."""
    places = unit.facts.places
    for what, _, _, loaded in unit.facts.stores:
        if loaded != NONE and places[loaded].flags & facts.BYTES and places[what].is_allocation:
            place, made = places[what], unit.facts.allocations[places[what].detail]
            is_start = not (place.offset or place.flags & facts.INDEXED)
            if made.layout != NONE and made.has_room and is_start:
                yield unit.layouts[made.layout]


class Objects:
    """All objects, each once."""

    def __init__(self, program: Program, path: DataPath) -> None:
        self._path = path
        self._known: dict[tuple[str, str | None], Object] = {}
        self._of: dict[Layout | Symbol, Object] = {}
        self._behind: dict[Symbol | Link, Object] = {}
        self._layouts = program.layouts
        self.unknown = self._intern(Object(UNKNOWN, None, "unknown"))
        self._roomy: set[Layout] = set()
        self._raw = {struct for unit in program.units for struct in _kept_as_bytes(unit)}
        #: How many variables and locals there are of each struct, and which are allocated.
        self.variables: Counter[Layout] = Counter()
        self.allocated: set[Layout] = set()
        for unit in program.units:
            known, layouts = unit.facts, unit.layouts
            made = [row for row in known.allocations if row.layout != NONE]
            self.allocated.update(layouts[row.layout] for row in made)
            self._roomy.update(layouts[row.layout] for row in made if row.has_room)
            declared = [row.layout for row in known.locals]
            declared += [row.layout for row in known.globals if not row.constant]
            self.variables.update(layouts[index] for index in declared if index != NONE)

    def has_home(self, layout: Layout) -> bool:
        """Say whether a struct is ever declared or allocated as what it is."""
        return any(layout in x for x in (self.variables, self.allocated, self._layouts.holders))

    def _intern(self, new: Object) -> Object:
        known = self._known.setdefault((new.name, new.file), new)
        # One name can have several sizes, as when a header is compiled with different macros.
        if known.size and new.size:
            known.size = max(known.size, new.size)
        return known

    def of_type(self, layout: Layout) -> Object:
        if layout not in self._of:
            new = Object(layout.name, layout.file or None, "type", layout.size or None, layout)
            new.hot_part = self._path.hot_part(layout)
            new.has_room, last = layout in self._roomy, layout.last_array
            new.is_raw = layout in self._raw or (_is_node(layout) and not self.has_home(layout))
            if last and (
                last.size is None
                or (layout.ends_with_one_element and (new.has_room or not self.has_home(layout)))
            ):
                new.flexible = last._replace(size=None)
            self._of[layout] = self._intern(new)
        return self._of[layout]

    def of_variable(self, symbol: Symbol) -> Object:
        if symbol not in self._of:
            file, size = symbol.file, symbol.data.size if symbol.data else None
            # Each file that includes a header has its own copy of the header's variables.
            if symbol.unit and file and file.endswith(".h"):
                file = symbol.unit.file
            new = Object(
                symbol.name, file, "global", size or None, symbol.layout, symbol.compartment
            )
            self._of[symbol] = self._intern(new)
        return self._of[symbol]

    def of_local(self, unit: Unit, index: int) -> Object:
        row = unit.facts.locals[index]
        name = f"local {row.name or 'temporary'} in {unit.evidence(row.line).function}"
        layout = unit.layout(row.layout)
        return self._intern(
            Object(name, unit.file, "local", row.size or None, layout, unit.compartment)
        )

    def of_allocation(self, unit: Unit, index: int) -> Object:
        row = unit.facts.allocations[index]
        if layout := unit.layout(row.layout):
            return self.of_type(layout)
        name = f"allocation in {unit.evidence(row.line).function}"
        return self._intern(Object(name, unit.file, "allocation", owner=unit.compartment))

    def unseen(self, name: str, kind: ObjectKind, owner: str, file: str | None) -> Object:
        """Return an object that a rule names and no IR shows, so that nothing else is known."""
        return self._intern(Object(name, file, kind, owner=owner))

    def of_buffer(self, known: knowledge.Buffer) -> Object:
        return self._intern(Object(known.name, None, "buffer", known.size, buffer=known))

    def _named_after(self, pointer: str, name: str, file: str | None) -> Object:
        known = knowledge.buffer_behind(pointer)
        return self.of_buffer(known) if known else self._intern(Object(name, file, "buffer"))

    def behind(self, holder: Symbol | Link) -> Object:
        """Name untyped memory after the field, variable or function that points to it."""
        if holder not in self._behind:
            if isinstance(holder, Symbol):
                name = f"*{holder.name}()" if holder.is_function else f"*{holder.name}"
                self._behind[holder] = self._named_after(holder.name, name, holder.file)
            else:
                link = holder[0].chain_at(holder[1])[0][-1]
                pointer = ".".join(filter(None, cell_name(link)))
                self._behind[holder] = self._named_after(
                    pointer, f"*{pointer}", link[0].file or None
                )
        return self._behind[holder]

    def buffer(self, unit: Unit, place: facts.Place) -> Object | None:
        """Name a place after where its pointer came from."""
        if place.root == Root.FIELD:
            return self.behind((unit.layouts[place.reference], place.detail))
        if place.root in (Root.GLOBAL_POINTER, Root.RESULT):
            return self.behind(unit.symbols[place.reference])
        if place.root != Root.PAGE:
            return None
        held = self.buffer(unit, unit.facts.places[place.reference])
        if held and knowledge.buffers_in_pages_of(held.name[1:]):
            return held
        return self._named_after(knowledge.DIRECT_MAP, f"*{knowledge.DIRECT_MAP}", None)

    def _in_variable(self, unit: Unit, place: facts.Place) -> Target:
        if place.root == Root.LOCAL:
            found, percpu = self.of_local(unit, place.reference), False
            is_array = unit.facts.locals[place.reference].is_array
        else:
            symbol = unit.symbols[place.reference]
            found, is_array = self.of_variable(symbol), bool(symbol.data and symbol.data.is_array)
            percpu = bool(place.flags & facts.PERCPU or (symbol.data and symbol.data.percpu))
            # Without its definition, a variable is of the struct that the code takes it for.
            if (
                not symbol.data
                and not place.flags & facts.INDEXED
                and place.layout_offset == place.offset
            ):
                found.layout = found.layout or unit.layout(place.layout)
        if is_array or not found.layout:
            indexed = bool(place.flags & facts.INDEXED)
            return Target(found, None, place.offset, percpu=percpu, indexed=indexed)
        if place.flags & facts.SPREAD:
            return Target(found, percpu=percpu, exact=False)
        indexed = bool(place.flags & facts.WITHIN)
        return Target(found, found.layout, place.offset, None, percpu, True, indexed, place.array)

    def tail(self, layout: Layout) -> Object:
        """Return the untyped memory behind a struct."""
        return self._intern(Object(f"tail of {layout.name}", layout.file or None, "buffer"))

    def head(self, layout: Layout) -> Object:
        """Return the untyped memory before a struct."""
        return self._intern(Object(f"head of {layout.name}", layout.file or None, "buffer"))

    def in_struct(self, layout: Layout, offset: int) -> Target:
        """Return a position that is counted from a struct's start, and may lie outside it."""
        found = self.of_type(layout)
        if offset < 0:
            return Target(self.head(layout), host=found, exact=False, indexed=True)
        if offset < layout.size or found.flexible:
            return Target(found, layout, offset)
        return Target(self.tail(layout), None, offset - layout.size, found, exact=False)

    def is_common(self, struct: Layout) -> bool:
        """Say whether a struct is a building block, as `struct list_head` is."""
        return self._layouts.is_building_block(struct) and not self.of_type(struct).flexible

    def is_link(self, layout: Layout, offset: int) -> bool:
        """Say whether a member of a building block leads to a node of a list or a tree."""
        holder, offset = layout.chain_at(offset)[0][-1]
        names = (m.struct for m in holder.members if m.first_bit == 8 * offset and not m.embeds)
        nodes = (node for name in names for node in self._layouts.by_name.get(name, ()))
        return self.is_common(holder) and any(map(_is_node, nodes))

    def as_link(self, target: Target) -> Target:
        """Name a pointer in a building block after that, since a list's links lead anywhere."""
        layout = target.layout or (target.object.layout if target.exact else None)
        if not layout or not layout.size or target.offset < 0 or target.object.buffer:
            return target
        links, _, kind = layout.chain_at(target.offset % layout.size)
        is_inside = target.offset < layout.size or not target.layout
        if is_inside and kind == "pointer" and self.is_common(links[-1][0]):
            return self.in_struct(*links[-1])
        return target

    def locate(self, unit: Unit, place: facts.Place) -> Target:
        """Return what a place is part of."""
        if place.root in (Root.LOCAL, Root.GLOBAL):
            return self._in_variable(unit, place)
        flags, offset = place.flags, place.layout_offset
        percpu, indexed = bool(flags & facts.PERCPU), bool(flags & facts.INDEXED)
        layout, behind = unit.layout(place.layout), unit.layout(place.host)
        if layout:
            buffer = self.buffer(unit, place)
            host = buffer if buffer and buffer.buffer else self.of_type(behind) if behind else None
            found, is_spread = self.of_type(layout), bool(flags & facts.SPREAD)
            if is_spread and not (found.flexible and 0 < found.flexible.offset <= offset):
                return Target(found, None, offset, host, percpu, False)
            indexed = is_spread or bool(flags & facts.WITHIN)
            return Target(found, layout, offset, host, percpu, True, indexed, place.array)
        is_named = not indexed or flags & facts.WITHIN
        if place.is_allocation and not behind:
            made = self.of_allocation(unit, place.detail)
            if not made.layout:
                return Target(made, None, place.offset, percpu=percpu, indexed=indexed)
            if not is_named and place.offset < made.layout.size:
                return Target(made, percpu=percpu, exact=False)
            behind, offset = made.layout, max(place.offset, 0)
        elif not behind and place.offset >= 0 and is_named:
            behind, offset = declared_struct(unit, place), place.offset
        if behind:
            inside = self.in_struct(behind, offset)
            indexed |= inside.indexed
            return inside._replace(percpu=percpu, indexed=indexed, array=place.array)
        buffer = self.buffer(unit, place) or self.unknown
        return Target(buffer, None, place.offset, None, percpu, False, indexed)


def declared_struct(unit: Unit, place: facts.Place) -> Layout | None:
    """Return what another file declares a pointer to lead to. Optimised code may not say."""
    if place.root not in (Root.GLOBAL_POINTER, Root.RESULT):
        return None
    symbol = unit.symbols[place.reference]
    row = symbol.code.result if symbol.code else symbol.data
    return symbol.unit.layout(row.pointee) if symbol.unit and row else None
