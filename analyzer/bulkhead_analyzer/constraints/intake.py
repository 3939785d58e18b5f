"""Asks what a function accepts of one of its inputs, and what it fails to check."""

from collections.abc import Callable, Sequence
from typing import Literal

from bulkhead_policy import ranges
from bulkhead_policy.ranges import Ranges

from ..facts import NONE
from .answers import Allowed, Answers, Flaw, Gap, Shortfall
from .problems import Access, Input, Root
from .search import Found, Search, size
from .solver import OutOfResources, Solver, any_of, swapped, within

#: Makes a formula from a term for each variable.
_Condition = Callable[[Sequence[str]], str]


class Intake:
    """One question about one input, with a solver and a limit of its own."""

    def __init__(self, source: Input, limit: int, answers: Answers) -> None:
        self._input, self._answers, self._width = source, answers, source.value.width
        self._solver = Solver(source.script, limit)
        self._position = self._solver.position(source.variable)
        self._searches = 0

    def find_checks(self) -> None:
        """Add the input's guard and bound, and a finding if it indexes an array unchecked."""
        try:
            overruns = [a for a in self._input.accesses if self._is_possible(a.overruns)]
            if plain := next((access for access in overruns if access.is_plain), None):
                self._report("length" if plain.is_length else "index", plain.capacity, plain.line)
            guard = self._guard() if self._input.guarded else None
            # Another call of the same function may use its result in another way.
            if overruns and self._input.callee == NONE:
                self._bound(overruns, guard)
        except OutOfResources:
            self._note("resources")

    def find_overflow(self) -> None:
        """Add a finding for the first test that the input can defeat."""
        try:
            wraps = (o for o in self._input.overflows if self._is_possible(o.defeated))
            if overflow := next(wraps, None):
                self._report("overflow", 0, overflow.line)
        except OutOfResources:
            self._note("resources")

    def _is_possible(self, condition: Root) -> bool:
        return self._solver.is_possible(self._solver.formula(condition))

    def _note(self, reason: Shortfall) -> None:
        line = self._input.accesses[0].line if self._input.line == NONE else self._input.line
        value = self._input.value if self._input.callee == NONE else None
        self._answers.gaps.append(Gap(reason, self._input.function, value, line))

    def _in_order(self, term: str) -> str:
        return swapped(term, self._width) if self._input.value.swapped else term

    def _values(self, condition: _Condition) -> Found | None:
        """Return the values for which a condition can hold, unless they are not worth a check."""

        def relation(value: str, variables: Sequence[str]) -> str:
            at = self._position
            return condition([*variables[:at], self._in_order(value), *variables[at + 1 :]])

        self._searches += 1
        partners = [self._solver.position(root) for root in self._input.partners]
        found = Search(self._solver, f"x{self._searches}", self._width, relation, partners).run()
        if found.shortfall:
            self._note(found.shortfall)
        excluded = (1 << self._width) - size(found.ranges)
        is_worthwhile = excluded >= 1 << self._width - 2 if found.shortfall else excluded > 0
        return found if found.ranges and is_worthwhile else None

    def _outside(self, allowed: Ranges) -> str:
        value = self._in_order(self._solver.variables[self._position])
        return f"(not {within(value, self._width, allowed)})"

    def _errno(self, allowed: Ranges, *given: str) -> int | None:
        """Return the error that is all the function does with any other value, if there is one."""
        solver, source = self._solver, self._input
        try:
            for errno, returned in source.errors:
                other = f"(or {solver.formula(source.observed)} (not {solver.formula(returned)}))"
                if not solver.is_possible(self._outside(allowed), other, *given):
                    return errno
        except OutOfResources:
            self._note("resources")
        return None

    def _allow(
        self, origin: Literal["guard", "bound"], found: Found, errno: int | None, line: int
    ) -> None:
        value, signed, exact = self._input.value, self._input.seems_signed, not found.shortfall
        row = Allowed(origin, self._input.function, value, signed, found.ranges, errno, exact, line)
        self._answers.allowed.append(row)

    def _accepts(self, variables: Sequence[str]) -> str:
        return self._solver.formula(self._input.accepts, variables)

    def _guard(self) -> Ranges | None:
        if found := self._values(self._accepts):
            self._allow("guard", found, self._errno(found.ranges), self._input.line)
        return found.ranges if found else None

    def _bound(self, overruns: list[Access], guard: Ranges | None) -> None:
        def is_safe(variables: Sequence[str]) -> str:
            return f"(not {any_of(self._solver.formula(a.overruns, variables) for a in overruns)})"

        line = overruns[0].line
        # A wild index is legal in a call that fails before it is used. It can be refused only
        # with the error of that failure.
        if self._input.errors:
            found = self._values(lambda each: f"(and {is_safe(each)} {self._accepts(each)})")
            if not found or (guard and ranges.intersection(guard, found.ranges) == guard):
                return
            safe = is_safe(self._solver.variables)
            is_ever_legal = self._solver.is_possible(safe, self._outside(found.ranges))
            errno = self._errno(found.ranges, safe) if is_ever_legal else None
            if errno or not is_ever_legal:
                self._allow("bound", found, errno, line)
                return
        if found := self._values(is_safe):
            self._allow("bound", found, None, line)

    def _report(
        self, kind: Literal["index", "length", "overflow"], capacity: int, line: int
    ) -> None:
        symbol, source = self._input.function, self._input
        self._answers.flaws.append(
            Flaw(kind, symbol, source.callee, source.value, source.seems_signed, capacity, line)
        )
