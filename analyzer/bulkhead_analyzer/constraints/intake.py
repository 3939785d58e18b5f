"""Asks what a function accepts of one of its inputs, and what it fails to check."""

from collections.abc import Callable, Sequence
from typing import Literal

from bulkhead_policy import ranges
from bulkhead_policy.ranges import Ranges

from ..facts import NONE
from .answers import Allowed, Answers, Flaw, Gap, Reason
from .problems import Access, Function
from .search import Found, Search, size
from .solver import OutOfResources, Solver, any_of, number, swapped, within

#: Makes a formula from a term for each variable.
_Condition = Callable[[Sequence[str]], str]


class Intake:
    """The questions about one input. They share the solver's limit."""

    def __init__(self, function: Function, index: int, limit: int, answers: Answers) -> None:
        self._function, self._index, self._answers = function, index, answers
        self._input = function.inputs[index]
        self._width = self._input.value.width
        self._accesses = [access for access in function.accesses if index in access.inputs]
        self._solver = Solver(function.script, limit)
        self._position = self._solver.position(self._input.variable)
        self._searches = 0

    def answer(self) -> None:
        try:
            guard = self._guard() if self._input.guarded else None
            overruns = [a for a in self._accesses if self._can_overrun(a)]
            self._find_unchecked(overruns)
            # Another call of the same function may use its result in another way.
            if overruns and self._input.callee == NONE:
                self._bound(overruns, guard)
            self._find_overflows()
        except OutOfResources:
            self._note("resources")

    def _note(self, reason: Reason) -> None:
        line = self._accesses[0].line if self._input.line == NONE else self._input.line
        value = self._input.value if self._input.callee == NONE else None
        self._answers.gaps.append(Gap(reason, self._function.symbol, value, line))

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
        solver, function = self._solver, self._function
        try:
            for errno, returned in function.errors:
                other = f"(or {solver.formula(function.observed)} (not {solver.formula(returned)}))"
                if not solver.is_possible(self._outside(allowed), other, *given):
                    return errno
        except OutOfResources:
            self._note("resources")
        return None

    def _allow(
        self, origin: Literal["guard", "bound"], found: Found, errno: int | None, line: int
    ) -> None:
        value, signed, exact = self._input.value, self._input.seems_signed, not found.shortfall
        row = Allowed(
            origin, self._function.symbol, value, signed, found.ranges, errno, exact, line
        )
        self._answers.allowed.append(row)

    def _accepts(self, variables: Sequence[str]) -> str:
        return self._solver.formula(self._function.accepts, variables)

    def _guard(self) -> Ranges | None:
        if found := self._values(self._accepts):
            self._allow("guard", found, self._errno(found.ranges), self._input.line)
        return found.ranges if found else None

    def _can_overrun(self, access: Access) -> bool:
        return self._solver.is_possible(self._solver.formula(access.overruns))

    def _bound(self, overruns: list[Access], guard: Ranges | None) -> None:
        def is_safe(variables: Sequence[str]) -> str:
            return f"(not {any_of(self._solver.formula(a.overruns, variables) for a in overruns)})"

        line = overruns[0].line
        # A wild index is legal in a call that fails before it is used. It can be refused only
        # with the error of that failure.
        if self._function.errors:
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
        symbol, source = self._function.symbol, self._input
        self._answers.flaws.append(
            Flaw(kind, symbol, source.callee, source.value, source.seems_signed, capacity, line)
        )

    def _find_unchecked(self, overruns: list[Access]) -> None:
        for access in overruns:
            others = (self._function.inputs[index] for index in access.inputs)
            if access.only_inputs and not any(other.against_unknown for other in others):
                self._report(
                    "length" if access.is_length else "index", access.capacity, access.line
                )
                return

    def _find_overflows(self) -> None:
        solver = self._solver
        for overflow in self._function.overflows:
            if self._index not in overflow.inputs:
                continue
            # The input is to blame if it does the harm while all other operands are modest.
            others = {solver.position(root) for root in overflow.operands} - {self._position}
            modest = (
                f"(bvult {self._as_used(n)} {number(1 << solver.widths[n] // 2, solver.widths[n])})"
                for n in sorted(others)
                if solver.widths[n] >= 32
            )
            if solver.is_possible(solver.formula(overflow.defeated), *modest):
                self._report("overflow", 0, overflow.line)
                return

    def _as_used(self, position: int) -> str:
        name = self._solver.variables[position]
        for other in self._function.inputs:
            if other.value.swapped and self._solver.position(other.variable) == position:
                return swapped(name, other.value.width)
        return name
