"""Finds the values of one integer for which a formula can hold, as ranges.

A value is left out only once the solver has shown that no run has it, so whatever ends the search
early, the answer is too wide and never too narrow. It is exact when each remaining value is
covered by a witness: a choice of the other variables that makes the formula hold for it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bulkhead_policy import ranges
from bulkhead_policy.model import Range
from bulkhead_policy.ranges import Ranges

from .answers import Shortfall
from .solver import OutOfResources, Solver, number, within

#: Makes the formula from a term for the integer and a term for each variable.
Relation = Callable[[str, Sequence[str]], str]

_FEW_WITNESSES, _MOST_WITNESSES = 4, 16
_MOST_PARTNERS = 3
_FEW_VALUES = 128
# A test of one bit leaves millions of holes, far from any constant of the formula. Such holes are
# followed further if little else is left, as with a mask of a few allowed flags.
_FEW_STRAY_HOLES, _MOST_STRAY_HOLES = 2, 32


@dataclass(frozen=True)
class Found:
    ranges: Ranges
    shortfall: Shortfall | None = None


def size(values: Ranges) -> int:
    return sum(high - low + 1 for low, high in values)


class Search:
    """`partners` are the variables that may have to change along with the integer."""

    def __init__(
        self, solver: Solver, name: str, width: int, relation: Relation, partners: Sequence[int]
    ) -> None:
        self._solver, self._name, self._width, self._relation = solver, name, width, relation
        self._partners = [n for n in partners if solver.widths[n]][:_MOST_PARTNERS]
        self._top = (1 << width) - 1
        self._holes: Ranges = ()
        self._witnesses = 0
        constants = solver.constants()
        # A range test subtracts its start, and then compares with its length.
        if len(constants) <= 12:
            constants |= {length - shift for length in constants for shift in constants}
        self._hints = {(c + step) & self._top for c in (0, *constants) for step in (-1, 0, 1)}
        self._holds, self._uncovered = f"{name}-holds", f"{name}-uncovered"
        solver.declare(name, width)
        solver.declare(self._holds, 0)
        solver.declare(self._uncovered, 0)
        solver.assume(f"(=> {self._holds} {relation(name, solver.variables)})")

    def run(self, quick: bool = False) -> Found:
        """A `quick` search looks for few inner holes, and for none if all extremes are possible."""
        half = 1 << self._width - 1
        shortfall: Shortfall | None = "resources"
        outer: Ranges = ()
        try:
            if not quick and self._is_free():
                return Found(((0, self._top),))
            for extreme in (self._top, half, half - 1, 0):
                known = any(low <= extreme <= high for low, high in outer)
                if not known and self._find(extreme, extreme) is None:
                    self._add_hole(extreme)
                    outer = self._holes
            shortfall = self._find_inner_holes(quick) if outer or not quick else None
        except OutOfResources:
            pass
        # Which inner holes were met before giving up is chance, so none of them is kept.
        holes = outer if shortfall else self._holes
        return Found(ranges.complement(holes, (0, self._top)), shortfall)

    def _is_free(self) -> bool:
        """Say whether the first witness covers all values, as it mostly does."""
        if not self._solver.is_possible(self._holds):
            return False
        self._add_witness(self._solver.value(self._name))
        return not self._solver.is_possible(self._uncovered)

    def _find_inner_holes(self, quick: bool) -> Shortfall | None:
        strays = 0
        while self._solver.is_possible(self._uncovered, f"(not {self._among(self._holes)})"):
            value = self._solver.value(self._name)
            if self._find(value, value) is not None:
                if self._witnesses == (_FEW_WITNESSES if quick else _MOST_WITNESSES):
                    return "unproven"
                self._add_witness(value)
                continue
            strays += not self._hints.issuperset(self._add_hole(value))
            is_narrow = self._top - size(self._holes) < (_FEW_VALUES if quick else self._top // 2)
            if strays > (_MOST_STRAY_HOLES if is_narrow else _FEW_STRAY_HOLES):
                return "scattered"
        return None

    def _among(self, values: Sequence[Range]) -> str:
        return within(self._name, self._width, values)

    def _find(self, one: int, other: int) -> int | None:
        """Return a possible value between two others, both included."""
        if not self._solver.is_possible(
            self._holds, self._among([(min(one, other), max(one, other))])
        ):
            return None
        return one if one == other else self._solver.value(self._name)

    def _add_hole(self, inside: int) -> Range:
        hole = self._last_impossible(inside, 0), self._last_impossible(inside, self._top)
        self._holes = ranges.union([*self._holes, hole])
        return hole

    def _last_impossible(self, clear: int, towards: int) -> int:
        """Bisect: over the hints, then over the distance from either end, then over the rest."""
        found = None if clear == towards else self._find(clear, towards)
        if found is None:
            return towards
        marks, has_distances = self._hints, False
        while abs(found - clear) > 1:
            low, high = min(clear, found), max(clear, found)
            between = sorted(mark for mark in marks if low < mark < high)
            if not between and not has_distances:
                steps = [1 << bit for bit in range((high - low).bit_length() - 1)]
                marks = {*(low + step for step in steps), *(high - step for step in steps)}
                has_distances = True
                continue
            probe = between[len(between) // 2] if between else (low + high) // 2
            if (nearer := self._find(clear, probe)) is None:
                clear = probe
            else:
                found = nearer
        return clear

    def _add_witness(self, value: int) -> None:
        """Rule out all values that the model just found, or a variation of it, makes possible."""
        solver = self._solver
        model = solver.values(solver.variables) if solver.variables else []
        choices = [model]
        # One constant choice covers one value of `x == y`. A `y` that moves with `x` covers all.
        for index in self._partners if self._witnesses else ():
            width = solver.widths[index]
            resized = (
                f"((_ zero_extend {width - self._width}) {self._name})"
                if width > self._width
                else f"((_ extract {width - 1} 0) {self._name})"
            )
            distance = f"(bvsub {resized} {number(value, width)})"
            for operation in ("bvadd", "bvsub"):
                moving = f"({operation} {model[index]} {distance})"
                choices.append([*model[:index], moving, *model[index + 1 :]])
        self._witnesses += 1
        for choice in choices:
            solver.assume(f"(=> {self._uncovered} (not {self._relation(self._name, choice)}))")
