"""Collects every write to memory that may not be the writer's alone, by object.

A write to the start of a struct whose allocation is also kept as a `char *` gets a further row for
the whole allocation.
"""

import dataclasses
from collections.abc import Iterator

from bulkhead_policy.model import CORE, Evidence

from .. import facts
from ..facts import NONE, Root
from ..interface import Interface
from ..layouts import Field
from ..program import Program, Symbol, Unit
from ..summaries import ArgumentWrite, Callee, Summaries, passes
from .aliases import Aliases
from .flows import Use
from .lodgings import Lodgings
from .objects import Object, Objects, Target
from .privacy import Privacy
from .stores import Store, Stores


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
        self._stores = Stores(objects)
        #: Writes by assembly that was not understood: the compartment and the place.
        self.guessed: list[tuple[str, Evidence]] = []
        for unit in program.units:
            self._add_code(unit, [code for _, code in unit.functions], unit.compartment)
        for source, functions in interface.lent.items():
            for lent in functions:
                assert lent.unit and lent.code
                self._add_code(lent.unit, [lent.code], source, lent.name)
        for symbol in interface.called_unseen:
            self._add_unseen_callers(symbol)
        self._stores.settle(aliases, lodgings)
        self.writers = self._stores.writers()
        self.accounts, self.lodged = self._stores.accounts, self._stores.lodged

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
                    store = Store(rights, via, to, *shape, exact, unit, write.line)
                    self._stores.add(store, Use(unit, places[write.place], symbol))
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
                self._stores.add(
                    Store(callee.compartment, None, to, 0, NONE, 0, True, False, unit, call.line)
                )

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
            if seen.typed and _has_no_type(to, offset):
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
            self._stores.add(Store(seen.rights, seen.via, where, *shape, True, unit, evidence), use)

    def _add_unseen_callers(self, symbol: Symbol) -> None:
        """What a function writes through a plain pointer is unknown if its callers are."""
        assert symbol.unit
        written: dict[ArgumentWrite, Evidence | None]
        for written in self._summaries.writes.get(symbol, {}).values():
            for write, at in written.items():
                if write.typed is None and at:
                    to = Target(self._objects.unknown, exact=False)
                    shape = (0, write.size, 0, True)
                    self._stores.add(
                        Store(write.rights, write.via, to, *shape, False, symbol.unit, at)
                    )

    def permissions(self, written: Object) -> Iterator[Permission]:
        """Name the fields of an object that each compartment writes."""
        found: dict[tuple[str, Field, str | None], Permission] = {}
        named: dict[tuple[object, ...], list[Field]] = {}
        for store in self._stores.to.get(written, ()):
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


def _has_no_type(to: Target, offset: int) -> bool:
    """Say whether a caller knows less of some bytes than a callee which takes them for a struct."""
    if to.layout is None:
        return to.object.kind in ("buffer", "unknown")
    is_behind = to.offset + offset >= to.layout.size
    return is_behind and to.object.kind == "type" and not to.object.flexible
