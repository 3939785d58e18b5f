"""Works out from SVF's solution which objects leave a compartment, and which pointers may enter.

Handing SVF one object for "outside" would do the same, but would put every escaped object into
nearly every points-to set. Here both are plain reachability in a graph of implications.
"""

from collections import defaultdict
from collections.abc import Hashable

from .graph import Graph, Object
from .job import ESCAPES, FILLED, SHOWN
from .svf import Solution

# A fact is one of these and a subject. The effects of `job` are facts too, about an object or about
# a set of cells: sets repeat a lot, so each has its implications once.
_FOREIGN_VALUE, _FOREIGN_CELL, _READS_FOREIGN, _WRITES_FOREIGN, _VISIBLE = range(8, 13)
_Fact = tuple[int, Hashable]
_NOTHING: frozenset[int] = frozenset()


class Escapes:
    """The answers for one compartment."""

    def __init__(self, graph: Graph, solution: Solution) -> None:
        self._solution = solution
        implies = self._implications(graph)
        work: list[_Fact] = [(_FOREIGN_VALUE, value) for value in graph.outside]
        for value, effects in graph.effects.items():
            work += [(e, self._cells(value)) for e in (SHOWN, FILLED, ESCAPES) if effects & e]
        self._facts: set[_Fact] = set()
        while work:
            fact = work.pop()
            if fact not in self._facts:
                self._facts.add(fact)
                work += implies.get(fact, ())

    def _cells(self, value: int) -> frozenset[int]:
        return self._solution.cells.get(value, _NOTHING)

    def _implications(self, graph: Graph) -> dict[_Fact, list[_Fact]]:
        implies: dict[_Fact, list[_Fact]] = defaultdict(list)
        for value, sources in graph.copies.items():
            for source in sources:
                implies[_FOREIGN_VALUE, source].append((_FOREIGN_VALUE, value))
        for value, (base, _) in graph.offsets.items():
            implies[_FOREIGN_VALUE, base].append((_FOREIGN_VALUE, value))
        for value, pointer in graph.loads.items():
            implies[_FOREIGN_VALUE, pointer].append((_FOREIGN_VALUE, value))
            implies[_READS_FOREIGN, self._cells(pointer)].append((_FOREIGN_VALUE, value))
        for pointer, stored in graph.stores:
            implies[_FOREIGN_VALUE, pointer].append((ESCAPES, self._cells(stored)))
            implies[_VISIBLE, self._cells(pointer)].append((ESCAPES, self._cells(stored)))
            implies[_FOREIGN_VALUE, stored].append((_WRITES_FOREIGN, self._cells(pointer)))
        objects = self._solution.objects
        for cells in set(self._solution.cells.values()):
            for cell in cells:
                implies[_FOREIGN_CELL, cell].append((_READS_FOREIGN, cells))
                implies[_WRITES_FOREIGN, cells].append((_FOREIGN_CELL, cell))
            for target in {objects[cell] for cell in cells}:
                implies[SHOWN, target].append((_VISIBLE, cells))
                for effect in (SHOWN, FILLED, ESCAPES):
                    implies[effect, cells].append((effect, target))
        for cell, target in objects.items():
            if target not in graph.constants:
                implies[FILLED, target].append((_FOREIGN_CELL, cell))
        for target in graph.addresses:
            implies[ESCAPES, target] += [(SHOWN, target), (FILLED, target)]
        return implies

    def stays(self, target: Object) -> bool:
        """Say whether only its own compartment can get to write an object."""
        return (ESCAPES, target) not in self._facts

    def targets(self, value: int) -> set[Object] | None:
        """Return all that a value may point to; None if that is not known."""
        if (_FOREIGN_VALUE, value) in self._facts or not self._cells(value):
            return None
        return {self._solution.objects[cell] for cell in self._cells(value)}

    def is_private(self, value: int) -> bool:
        """Say whether a value points only to objects that stay."""
        targets = self.targets(value)
        return targets is not None and all(map(self.stays, targets))
