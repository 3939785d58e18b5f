"""Says which calls the `[[allow]]` and `[[deny]]` rules mean."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from bulkhead_policy.errors import closest
from bulkhead_policy.model import CORE
from bulkhead_policy.rules import Access, KnownAllocator, KnownArgument, Rules

from .program import Program, Symbol


class CompartmentNames:
    """Finds the compartments that a rule means, by their names or those of their modules."""

    def __init__(self, program: Program, compartments: Collection[str], rules: Rules) -> None:
        self._rules = rules
        parts = program.parts
        self._known = {(name, name) for name in compartments}
        self._known |= {(p.module, p.compartment) for p in parts if p.module not in compartments}

    def find(self, rule: Access, pattern: str) -> list[str]:
        if found := {
            to for name, to in self._known if name == pattern or fnmatchcase(name, pattern)
        }:
            return sorted(found)
        hint = closest(pattern, (name for name, _ in self._known))
        raise self._rules.error(rule, f"there is no compartment {pattern!r}.{hint}")


def _is_named(function: Symbol, pattern: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in (function.name, *function.aliases))


class CallRules:
    """Each rule about calls, with the sources and callees that it means."""

    def __init__(self, program: Program, compartments: Collection[str], rules: Rules) -> None:
        self._program, self._rules = program, rules
        self._names = CompartmentNames(program, compartments, rules)
        self.allowed = [(rule, self._allowed(rule)) for rule in rules.allow if not rule.object]
        self.denied = [
            (rule, self._pairs(rule, self._callees(rule))) for rule in rules.deny if not rule.object
        ]

    @cached_property
    def _functions(self) -> list[Symbol]:
        symbols = dict.fromkeys(symbol for part in self._program.parts for symbol in part.symbols)
        return [symbol for symbol in symbols if symbol.is_function]

    def _callees(self, rule: Access) -> list[Symbol]:
        found = self._functions
        if rule.target:
            targets = self._names.find(rule, rule.target)
            found = [function for function in found if function.compartment in targets]
        if not (pattern := rule.function):
            return found
        named = [f for f in found if _is_named(f, pattern)]
        if not named:
            where = f"{rule.target!r} has" if rule.target else "the inputs have"
            hint = closest(pattern, (function.name for function in found))
            raise self._rules.error(rule, f"{where} no function {pattern!r}.{hint}")
        return named

    def _pairs(self, rule: Access, callees: list[Symbol]) -> list[tuple[str, Symbol]]:
        sources = self._names.find(rule, rule.source)
        pairs = [(s, callee) for s in sources for callee in callees if callee.compartment != s]
        if callees and not pairs:
            raise self._rules.error(rule, "such a call would not leave its compartment.")
        return pairs

    def _allowed(self, rule: Access) -> list[tuple[str, Symbol]]:
        callees = [f for f in self._callees(rule) if rule.function or f.exported]
        if not callees:
            raise self._rules.error(rule, f"{rule.target!r} exports nothing. Name a `function`.")
        return self._pairs(rule, callees)


def check_known_functions(program: Program, rules: Rules) -> None:
    """Refuse an `[[allocator]]` or `[[argument]]` that fits no function."""
    wanted: list[tuple[KnownAllocator | KnownArgument, int]] = [
        *((rule, max(rule.size or 0, rule.flags or 0)) for rule in rules.allocators),
        *((rule, rule.index) for rule in rules.arguments),
    ]
    for rule, last in wanted:
        functions = {s for part in program.parts for s in part.symbols if s.is_function}
        named = [function for function in functions if function.name == rule.function]
        if not named:
            hint = closest(rule.function, sorted(function.name for function in functions))
            raise rules.error(rule, f"the inputs have no function {rule.function!r}.{hint}")
        if all(f.code and last >= max(len(f.code.parameters), 1) for f in named):
            raise rules.error(rule, f"{rule.function} has no argument {last}. They count from 0.")


def _matching(program: Program, patterns: Iterable[str]) -> set[str]:
    names = {(name, p.compartment) for p in program.parts for name in (p.compartment, p.module)}
    return {to for pattern in patterns for name, to in names if fnmatchcase(name, pattern)}


def borrowers(program: Program, rules: Rules) -> set[str]:
    """Return the compartments that may be lent functions, which could undo a `[[deny]]`."""
    denied = _matching(program, (rule.source for rule in rules.deny))
    return {unit.compartment for unit in program.units} - denied - {CORE}


def allowed_callbacks(program: Program, rules: Rules) -> Iterator[tuple[str, Symbol]]:
    """Yield each compartment with the functions that a rule names for it to call by pointer."""
    for rule in rules.allow:
        if pattern := rule.function:
            sources = _matching(program, [rule.source])
            targets = _matching(program, [rule.target or "*"])
            for f in program.functions:
                if f.taken and f.compartment in targets and _is_named(f, pattern):
                    yield from ((source, f) for source in sources)
