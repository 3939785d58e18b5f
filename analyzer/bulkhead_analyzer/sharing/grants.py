"""What each module has other compartments write or free for it, by passing them a pointer.

The monitor lets a module pass memory that it could write itself, and free what it allocated. All
else needs a grant.
"""

from collections.abc import Iterator

from bulkhead_policy.model import CORE, Evidence, Right, Use

from .. import facts, knowledge
from ..facts import NONE, Root
from ..interface import Interface
from ..layouts import Field
from ..program import Program, Symbol, Unit
from ..summaries import Callee, Summaries, passes
from . import flows
from .aliases import Aliases
from .objects import Object, Objects, Target
from .privacy import Privacy
from .usage import Handover, Usages


def _fits(to: Target, callee: Symbol, position: int) -> bool:
    """Say whether the monitor can see for itself that the memory is what the callee takes."""
    if to.object.name in knowledge.PAGE_STRUCTS:
        return not to.offset
    parameters = callee.code.parameters[position : position + 1] if callee.code else ()
    if to.object.kind not in ("type", "global") or not any(p.is_buffer for p in parameters):
        return True
    return to.fields(0, 1, 0, False)[0].kind == "array"


class Grants:
    """Adds the grants to the usages. The protected objects must be marked by then."""

    def __init__(
        self,
        objects: Objects,
        usages: Usages,
        summaries: Summaries,
        privacy: Privacy,
        aliases: Aliases,
    ) -> None:
        self._objects, self._usages, self._summaries = objects, usages, summaries
        self._privacy, self._aliases = privacy, aliases

    def add(self, program: Program, interface: Interface) -> None:
        modules = (unit for unit in program.units if unit.compartment != CORE)
        callers = [(unit.compartment, f) for unit in modules for f, _ in unit.functions]
        callers += [(source, f) for source, functions in interface.lent.items() for f in functions]
        for source, caller in callers:
            if caller.unit and caller.code:
                for call in caller.code.calls:
                    self._add_call(source, caller.unit, caller, call)
        for source, callee, at in interface.unseen_calls:
            if self._switching(source, callee):
                self._add_declared(source, callee, at)

    def _switching(self, source: str, callee: Callee) -> list[Symbol]:
        if not isinstance(callee, Symbol):
            return [target for target in callee.targets if target.compartment != source]
        leaves = callee.compartment != source and self._summaries.why_switch(source, callee)
        return [callee] if leaves else []

    def _add_call(self, source: str, unit: Unit, caller: Symbol, call: facts.Call) -> None:
        at = unit.evidence(call.line)
        for callee in self._switching(source, self._summaries.callee(unit, call)):
            uses = dict(self._summaries.uses(callee))
            self._add_declared(source, callee, at)
            for position, place in passes(unit, call):
                is_private = unit.compartment == source and self._privacy.argument(
                    unit, call, position, place
                )
                if position in uses and not is_private:
                    for to in self._targets(source, unit, caller, place, uses[position]):
                        self._grant(source, uses[position], to, callee, at, position)

    def _add_declared(self, source: str, callee: Symbol, at: Evidence) -> None:
        """The caller's code may not show a type, as for what it only passes on."""
        for position, use in self._summaries.uses(callee):
            if use == "changes" and callee.code and callee.unit:
                layout = callee.unit.layout(callee.code.parameters[position].pointee)
                if layout:
                    whole = self._objects.in_struct(layout, 0)
                    self._grant(source, use, whole, callee, at, position)

    def _targets(
        self, source: str, unit: Unit, caller: Symbol, place: facts.Place, use: Use
    ) -> Iterator[Target]:
        if place.root == Root.LOCAL or place.is_allocation:
            return
        # What is freed at once starts at the pointer.
        if use != "frees" or not place.layout_offset:
            yield self._objects.locate(unit, place)
        if place.struct == NONE and use != "changes":
            addresses = self._aliases.addresses
            reach = self._aliases.behind(flows.Use(unit, place, caller))
            for to, _, is_private, _ in map(
                addresses.all.__getitem__, addresses.for_bytes(source, reach)
            ):
                is_start = not to.offset and not to.indexed
                if not is_private and (use == "writes" or is_start):
                    yield to

    def _is_own(self, source: str, found: Object) -> bool:
        sites = self._usages.allocations.get(found, ())
        return found.owner == source or {site.compartment for site in sites} == {source}

    def _grant(
        self, source: str, use: Use, to: Target, callee: Symbol, at: Evidence, position: int
    ) -> None:
        found, right = to.object, _RIGHTS[use]
        is_protected = found in self._usages and self._usages[found].protected
        is_open = use == "changes" and not is_protected and _fits(to, callee, position)
        if found.kind == "unknown" or is_open:
            return
        if right == "free":
            is_heap = found.kind in ("type", "allocation")
            if not is_heap or is_protected or self._is_own(source, found):
                return
        elif found.owner == source and not is_protected:
            return
        # The monitor tests the first byte, so the grant needs no more than the field there.
        part = Field(None, 0, found.size) if right == "free" else to.fields(0, 1, 0, False)[0]
        grants = self._usages.holder(found).grants
        key = Handover(source, right, part)
        grants[key] = min(grants.get(key, (at, callee.name)), (at, callee.name))


_RIGHTS: dict[Use, Right] = {
    "changes": "hand",
    "writes": "hand",
    "releases": "free",
    "frees": "free",
}
