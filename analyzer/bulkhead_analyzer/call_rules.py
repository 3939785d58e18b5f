"""Applies the `[[allow]]` and `[[deny]]` rules that are about calls."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from bulkhead_policy.errors import closest
from bulkhead_policy.model import CORE, Denial
from bulkhead_policy.rules import Access, Rules

from .boundary import Boundary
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


class _CallRules:
    def __init__(self, program: Program, boundary: Boundary, rules: Rules) -> None:
        self._boundary, self._rules = boundary, rules
        self._names = CompartmentNames(program, boundary.compartments(), rules)
        symbols = dict.fromkeys(symbol for part in program.parts for symbol in part.symbols)
        self._functions = [symbol for symbol in symbols if symbol.is_function]

    def _callees(self, rule: Access) -> list[Symbol]:
        found = self._functions
        if rule.target:
            targets = self._names.find(rule, rule.target)
            found = [function for function in found if function.compartment in targets]
        if not (pattern := rule.function):
            return found
        named = [f for f in found if any(fnmatchcase(n, pattern) for n in (f.name, *f.aliases))]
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

    def allow(self, rule: Access) -> None:
        callees = [f for f in self._callees(rule) if rule.function or f.exported]
        if not callees:
            raise self._rules.error(rule, f"{rule.target!r} exports nothing. Name a `function`.")
        known = {(c.source, c.callee) for c in self._boundary.crossings.values()}
        for source, callee in self._pairs(rule, callees):
            if (source, callee) in known:
                continue
            if callee.exported or not callee.taken:
                self._boundary.add(source, callee, callee.name, "call", rule.evidence)
            else:
                self._boundary.add_callback(source, callee, rule.evidence, "a rule", exact=True)

    def deny(self, rule: Access) -> Denial:
        pairs, crossings = set(self._pairs(rule, self._callees(rule))), self._boundary.crossings
        denied = [key for key, c in crossings.items() if (c.source, c.callee) in pairs]
        direct = [crossings[key] for key in denied if crossings[key].kind == "call"]
        if direct:
            first = min(direct, key=lambda crossing: (min(crossing.sites), crossing.name))
            raise self._rules.error(
                rule,
                f"this contradicts {min(first.sites)}, by which {first.source} calls "
                f"{first.name}. Change that, or the rule.",
            )
        for key in denied:
            del crossings[key]
        return Denial(
            rule.source, rule.target, rule.function, None, None, len(denied), rule.evidence
        )


def borrowers(program: Program, rules: Rules) -> set[str]:
    """Return the compartments that may be lent functions, which could undo a `[[deny]]`."""
    patterns = [rule.source for rule in rules.deny]
    denied = {
        part.compartment
        for part in program.parts
        if any(fnmatchcase(name, p) for name in (part.compartment, part.module) for p in patterns)
    }
    return {unit.compartment for unit in program.units} - denied - {CORE}


def apply(program: Program, boundary: Boundary, rules: Rules) -> list[Denial]:
    """Add the allowed crossings, and then remove the denied ones."""
    allow, deny = (
        [rule for rule in table if not rule.object] for table in (rules.allow, rules.deny)
    )
    if not allow and not deny:
        return []
    calls = _CallRules(program, boundary, rules)
    for rule in allow:
        calls.allow(rule)
    return [calls.deny(rule) for rule in deny]
