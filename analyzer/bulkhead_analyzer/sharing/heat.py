"""Which objects are written too often for a fault on each store, besides the hot structs."""

from collections import Counter
from collections.abc import Mapping

from bulkhead_policy.model import CORE

from .. import knowledge
from ..facts import Root
from ..program import Program, Symbol, Unit
from ..summaries import Summaries, passes
from .objects import Object, Objects
from .usage import Usages

#: A profile makes an object hot with at least this many faults, and this share of them all.
_FEWEST_FAULTS, _SMALLEST_SHARE = 100, 0.01
#: The monitor's pool has room for this many bytes in a slot.
_LARGEST_LOCAL = 248


class Heat:
    """What knowledge.toml says of locals, and what a profile says of anything."""

    def __init__(self, faults: Mapping[tuple[str, str], int]) -> None:
        counts: Counter[str] = Counter()
        for (_, name), count in faults.items():
            counts[name] += count
        floor = max(_FEWEST_FAULTS, _SMALLEST_SHARE * counts.total())
        self._measured = {name for name, count in counts.items() if count >= floor}
        self._passed: set[Object] = set()

    def why(self, found: Object) -> str | None:
        """Say why an object is hot. A variable never is, since it cannot be moved."""
        if found.kind not in ("type", "allocation", "local"):
            return None
        if found.kind == "local" and not 0 < (found.size or 0) <= _LARGEST_LOCAL:
            return None
        if found.name in self._measured:
            return "the profile shows many faults on it"
        has_hot_type = found.layout and found.layout.name in knowledge.HOT_LOCALS
        if found in self._passed or (found.kind == "local" and has_hot_type):
            return "it is filled in for each packet or block"
        return None

    def _note_passed(self, unit: Unit, summaries: Summaries, objects: Objects) -> None:
        for call in (call for _, code in unit.functions for call in code.calls if call.passes):
            callee = summaries.callee(unit, call)
            name = callee.name if isinstance(callee, Symbol) else callee.through
            for _, place in passes(unit, call) if name in knowledge.HOT_CALLEES else ():
                if place.root == Root.LOCAL:
                    self._passed.add(objects.of_local(unit, place.reference))

    def add_locals(
        self, program: Program, summaries: Summaries, objects: Objects, usages: Usages
    ) -> None:
        """Find the hot locals."""
        for unit in program.units:
            self._note_passed(unit, summaries, objects)
        # The rows for a struct cover the core's locals, but one that moves needs its own.
        for unit in (unit for unit in program.units if unit.compartment == CORE):
            for index in range(len(unit.facts.locals)):
                found = objects.of_local(unit, index)
                if self.why(found):
                    usages.include(found).escapes = True
