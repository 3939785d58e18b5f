"""Answers the questions about one file. Importing this loads z3."""

import functools
from collections.abc import Collection, Sequence

from bulkhead_policy import ranges

from ..facts import NONE
from .answers import Allowed, Answers, Gap
from .intake import Intake
from .problems import Formula, Problems, Send
from .search import Found, Search, size
from .solver import Solver

# What a caller computes is worth less of the solver's time than what a callee tests.
_SEND_SHARE = 4


# Header helpers make many files ask the same.
@functools.lru_cache(maxsize=4096)
def _computed(formula: Formula, width: int, limit: int) -> Found:
    solver = Solver(formula.script, limit)

    def relation(value: str, variables: Sequence[str]) -> str:
        computed = solver.formula(formula.value, variables, width)
        return f"(and {solver.formula(formula.reached, variables)} (= {value} {computed}))"

    partners = [solver.position(root) for root in formula.variables]
    return Search(solver, "x", width, relation, partners).run(quick=True)


def _bound_send(send: Send, limit: int, answers: Answers) -> None:
    values, exact, width = ranges.union(send.ranges), send.exact, send.value.width
    for formula in send.formulas:
        found = _computed(formula, width, limit // _SEND_SHARE)
        if found.shortfall == "resources":
            answers.gaps.append(Gap("resources", send.symbol, send.value, send.line))
        values, exact = ranges.union([*values, *found.ranges]), exact and not found.shortfall
        if size(values) == 1 << width:
            return
    row = Allowed("caller", send.symbol, send.value, None, values, None, exact, send.line)
    answers.allowed.append(row)


def solve(problems: Problems, asked: Collection[int], limit: int) -> Answers:
    """Answer for the values that cross into or out of the functions in `asked`."""
    answers = Answers()
    for source in problems.inputs:
        if (source.function if source.callee == NONE else source.callee) in asked:
            Intake(source, limit, answers).find_checks()
            if source.overflows:
                Intake(source, limit, answers).find_overflow()
    for send in problems.sends:
        if send.symbol in asked:
            _bound_send(send, limit, answers)
    answers.gaps += [Gap("skipped", s, None, NONE) for s in problems.skipped if s in asked]
    return answers
