"""What is private: whatever either types or points-to analysis show to be. Both err one way."""

from bulkhead_policy.model import CORE

from .. import facts
from ..facts import Root
from ..points_to.stage import PointsTo
from ..program import Symbol, Unit
from .exposure import Exposure


class Privacy:
    """Nothing of the core's counts as private here: what no module uses is left out later."""

    def __init__(self, exposure: Exposure, points_to: PointsTo) -> None:
        self._exposure, self._points_to = exposure, points_to

    def variable(self, symbol: Symbol) -> bool:
        return symbol.compartment != CORE and (
            symbol in self._points_to.variables or self._exposure.is_private(symbol, symbol.layout)
        )

    def local(self, unit: Unit, index: int) -> bool:
        found, struct = (
            self._points_to.files.get(unit),
            unit.layout(unit.facts.locals[index].layout),
        )
        return bool(found and index in found.locals) or self._exposure.is_private(
            (unit, Root.LOCAL, index), struct
        )

    def allocation(self, unit: Unit, index: int) -> bool:
        found = self._points_to.files.get(unit)
        struct = unit.layout(unit.facts.allocations[index].layout)
        if unit.compartment == CORE or unit.is_device_table(index):
            return False
        return bool(found and index in found.allocations) or self._exposure.is_private(
            (unit, Root.RESULT, index), struct
        )

    def place(self, unit: Unit, place: facts.Place) -> bool:
        """Say whether a place in a module's code is in that module's private memory."""
        if place.root == Root.GLOBAL:
            symbol = unit.symbols[place.reference]
            return symbol.compartment == unit.compartment and self.variable(symbol)
        if place.is_allocation:
            return self.allocation(unit, place.detail)
        return self._exposure.is_private_at(unit, place)

    def write(self, unit: Unit, write: facts.Write) -> bool:
        """Say whether a module's write reaches only its own private memory."""
        found = self._points_to.files.get(unit)
        return bool(found and write.number in found.writes) or self.place(
            unit, unit.facts.places[write.place]
        )

    def argument(self, unit: Unit, call: facts.Call, position: int, place: facts.Place) -> bool:
        """Say whether a module's call passes only its own private memory."""
        found = self._points_to.files.get(unit)
        return bool(found and (call.number, position) in found.passes) or self.place(unit, place)
