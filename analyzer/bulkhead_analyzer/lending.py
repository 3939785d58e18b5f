"""Functions of the core that run with their caller's rights until they need more.

Many hot helpers must switch only for what they rarely do: free, wait, warn or call back. Such a
function is compiled with a gate on each of those calls. Its writes and its calls then count as
those of each module that uses it.
"""

from collections.abc import Iterable, Iterator

from bulkhead_policy.model import Lent

from . import facts, knowledge
from .lendable import direct_calls
from .program import Symbol, Unit
from .summaries import Summaries


def reached(summaries: Summaries, called: Iterable[Symbol]) -> list[Symbol]:
    """Return the lent functions among some, and those that they call in turn."""
    found = list(dict.fromkeys(f for f in called if f in summaries.lent))
    for function in found:
        callees = dict.fromkeys(callee for _, callee in direct_calls(function))
        found += [f for f in callees if f in summaries.lent and f not in found]
    return found


def onward(summaries: Summaries, function: Symbol) -> Iterator[tuple[Unit, facts.Call, Symbol]]:
    """Yield a lent function's direct calls that need a gate."""
    assert function.unit
    for call, callee in direct_calls(function):
        is_real = callee.definition or callee.name not in knowledge.LINK_ERRORS
        if is_real and callee not in summaries.lent and summaries.why_not_borrowed(callee):
            yield function.unit, call, callee


def rows(summaries: Summaries, functions: Iterable[Symbol]) -> list[Lent]:
    """Return what the compiler has to know of some lent functions, in order."""
    found = []
    for function in set(functions):
        assert function.unit
        calls = onward(summaries, function)
        names = {unit.facts.symbols[call.callee].name for unit, call, _ in calls}
        found.append(Lent(function.name, function.unit.file, tuple(sorted(names))))
    return sorted(found, key=lambda row: (row.function, row.file))
