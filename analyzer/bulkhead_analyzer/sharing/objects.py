"""Names the object that a pointer leads to: a variable, any instance of a struct, or a buffer."""

from dataclasses import dataclass
from typing import NamedTuple

from bulkhead_policy.model import UNKNOWN, ObjectKind

from .. import facts, knowledge
from ..callgraph import Link, cell_name
from ..facts import NONE, Root
from ..layouts import Field, Layout
from ..program import Symbol, Unit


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

    @property
    def order(self) -> tuple[str, str]:
        return self.name, self.file or ""

    @property
    def hot_part(self) -> Layout | None:
        return self.layout.hot_part if self.layout and self.kind == "type" else None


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

    def fields(self, offset: int, size: int, mask: int, is_block: bool) -> list[Field]:
        """Name what a write covers, `offset` bytes on. A size of `NONE` is not known."""
        whole, layout, start = Field(None, 0, self.object.size), self.layout, self.offset + offset
        if layout is None or start < 0:
            return [whole]
        if start >= layout.size or (size == NONE and layout.is_flexible_at(start)):
            return layout.fields(start, layout.size + 1)[-1:] or [whole]
        size = layout.extent(start) if size == NONE else size
        found = layout.fields(start, size, mask, is_block)
        covers_all = is_block and start == 0 and size >= layout.size and len(layout.members) > 1
        return (
            [whole] if covers_all else found or [Field(None, start, min(size, layout.size - start))]
        )


class Objects:
    """All objects, each once."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str | None], Object] = {}
        self._of: dict[Layout | Symbol, Object] = {}
        self._behind: dict[Symbol | Link, Object] = {}
        self.unknown = self._intern(Object(UNKNOWN, None, "unknown"))

    def _intern(self, new: Object) -> Object:
        known = self._known.setdefault((new.name, new.file), new)
        # One name can have several sizes, as when a header is compiled with different macros.
        if known.size and new.size:
            known.size = max(known.size, new.size)
        return known

    def of_type(self, layout: Layout) -> Object:
        if layout not in self._of:
            new = Object(layout.name, layout.file or None, "type", layout.size or None, layout)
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

    def _named_after(self, pointer: str, name: str, file: str | None) -> Object:
        if known := knowledge.buffer_behind(pointer):
            return self._intern(Object(known.name, None, "buffer", known.size, buffer=known))
        return self._intern(Object(name, file, "buffer"))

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

    def behind_place(self, unit: Unit, place: facts.Place) -> Object | None:
        """Name what the pointer that lies at a place points to."""
        if place.struct != NONE:
            return self.behind((unit.layouts[place.struct], place.layout_offset))
        return self.behind(unit.symbols[place.reference]) if place.root == Root.GLOBAL else None

    def buffer(self, unit: Unit, place: facts.Place) -> Object | None:
        """Name a place after where its pointer came from."""
        if place.root == Root.FIELD:
            return self.behind((unit.layouts[place.reference], place.detail))
        if place.root in (Root.GLOBAL_POINTER, Root.RESULT) and place.reference != NONE:
            return self.behind(unit.symbols[place.reference])
        return None

    def _in_variable(self, unit: Unit, place: facts.Place) -> Target:
        if place.root == Root.LOCAL:
            found, percpu = self.of_local(unit, place.reference), False
        else:
            symbol = unit.symbols[place.reference]
            found = self.of_variable(symbol)
            percpu = bool(place.flags & facts.PERCPU or (symbol.data and symbol.data.percpu))
            # Without its definition, a variable is of the struct that the code takes it for.
            if (
                not symbol.data
                and not place.flags & facts.INDEXED
                and place.layout_offset == place.offset
            ):
                found.layout = found.layout or unit.layout(place.layout)
            elif symbol.data and symbol.data.is_array:
                return Target(found, percpu=percpu)
        if place.flags & facts.SPREAD and found.layout:
            return Target(found, percpu=percpu, exact=False)
        return Target(found, found.layout, place.offset, percpu=percpu)

    def tail(self, layout: Layout) -> Object:
        """Return the untyped memory behind a struct."""
        return self._intern(Object(f"tail of {layout.name}", layout.file or None, "buffer"))

    def in_struct(self, layout: Layout, offset: int) -> Target:
        """Return a position that is counted from a struct's start, and may lie past its end."""
        if offset < layout.size or layout.is_flexible_at(offset):
            return Target(self.of_type(layout), layout, offset)
        return Target(self.tail(layout), host=self.of_type(layout), exact=False)

    def locate(self, unit: Unit, place: facts.Place) -> Target:
        """Return what a place is part of."""
        if place.root in (Root.LOCAL, Root.GLOBAL):
            return self._in_variable(unit, place)
        percpu, offset = bool(place.flags & facts.PERCPU), place.layout_offset
        layout, behind = unit.layout(place.layout), unit.layout(place.host)
        if layout:
            buffer = self.buffer(unit, place)
            host = buffer if buffer and buffer.buffer else self.of_type(behind) if behind else None
            exact = not place.flags & facts.SPREAD
            return Target(
                self.of_type(layout), layout if exact else None, offset, host, percpu, exact
            )
        if behind:
            return self.in_struct(behind, offset)._replace(percpu=percpu)
        if place.is_allocation:
            made = self.of_allocation(unit, place.detail)
            exact = not (made.layout and place.flags & facts.INDEXED)
            return Target(made, made.layout if exact else None, place.offset, None, percpu, exact)
        declared = declared_struct(unit, place)
        if declared and place.offset >= 0 and not place.flags & facts.INDEXED:
            return self.in_struct(declared, place.offset)._replace(percpu=percpu)
        buffer = self.buffer(unit, place) or self.unknown
        return Target(buffer, None, place.offset, percpu=percpu, exact=False)


def declared_struct(unit: Unit, place: facts.Place) -> Layout | None:
    """Return what another file declares a pointer to lead to. Optimised code may not say."""
    if place.root not in (Root.GLOBAL_POINTER, Root.RESULT) or place.reference == NONE:
        return None
    symbol = unit.symbols[place.reference]
    row = symbol.code.result if symbol.code else symbol.data
    return symbol.unit.layout(row.pointee) if symbol.unit and row else None
