"""Finds the objects that a rule means, by any name that the monitor's log can give them."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from bulkhead_policy import knowledge, names
from bulkhead_policy.errors import closest
from bulkhead_policy.model import CORE, ObjectKind
from bulkhead_policy.rules import Access, Protect, Rules
from bulkhead_policy.text import listed

from ..program import Program
from .objects import Object, Objects
from .usage import Usages

_IN_FUNCTION = re.compile(r"(?:allocation|local (?P<variable>\S+)) in (?P<function>\S+)")
_SYMBOL = re.compile(r"[\w.$]+")


class ObjectNames:
    """Knows all objects of the inputs, also those that only the core uses."""

    def __init__(self, program: Program, objects: Objects, usages: Usages, rules: Rules) -> None:
        self._program, self._objects, self._usages, self._rules = program, objects, usages, rules

    @cached_property
    def _by_name(self) -> dict[str, list[Object]]:
        objects = self._objects
        found = {*map(objects.of_type, self._program.layouts.all()), *self._usages}
        for part in self._program.parts:
            found.update(objects.of_variable(s) for s in part.symbols if not s.is_function)
        for unit in self._program.units:
            found.update(objects.of_local(unit, index) for index in range(len(unit.facts.locals)))
        index: dict[str, list[Object]] = defaultdict(list)
        for each in sorted(found, key=lambda each: each.order):
            index[each.name].append(each)
        return dict(index)

    @cached_property
    def _made_in(self) -> dict[str, set[tuple[str, Object]]]:
        """For each function, what it allocates, with the function's compartment."""
        index: dict[str, set[tuple[str, Object]]] = defaultdict(set)
        for made, sites in self._usages.allocations.items():
            for site in sites:
                index[site.evidence.function].add((site.compartment, made))
        return index

    @cached_property
    def _functions(self) -> dict[str, set[tuple[str, str]]]:
        """For each name, the compartment and file of each function that has it."""
        index: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for symbol in (s for part in self._program.parts for s in part.symbols if s.is_function):
            if symbol.file:
                index[symbol.name].add((symbol.compartment, symbol.file))
        return index

    def _on_trust(self, name: str, kind: ObjectKind, owners: Collection[str]) -> list[Object]:
        """Take a rule's word for an object that no input lists. Its owner stands for its file."""
        return [self._objects.unseen(name, kind, owner, owner) for owner in owners]

    def _by_function(
        self, name: str, kind: ObjectKind, function: str, owners: Collection[str]
    ) -> list[Object]:
        homes = sorted(h for h in self._functions[function] if not owners or h[0] in owners)
        return [self._objects.unseen(name, kind, *home) for home in homes]

    def _allocations(self, name: str, function: str, owners: Collection[str]) -> list[Object]:
        sites = {made for maker, made in self._made_in[function] if not owners or maker in owners}
        made = sorted(sites, key=lambda each: each.order)
        # The log names a struct that the policy has, so then the others are meant.
        if unnamed := [each for each in made if each.name == name or each not in self._usages]:
            return unnamed
        # The monitor also labels the calls of some wrappers that are no allocators to the analysis.
        return made + self._by_function(name, "allocation", function, owners)

    def _lookup(self, name: str, owners: Collection[str]) -> list[Object]:
        if name == knowledge.ANY_FILE:
            return [self._objects.unseen(name, "buffer", CORE, None)]
        inside = _IN_FUNCTION.fullmatch(name)
        if inside and not inside["variable"]:
            found = self._allocations(name, inside["function"], owners)
            return found or self._on_trust(name, "allocation", owners)
        named = self._by_name.get(names.find_object(name, self._by_name) or name, [])
        if found := [each for each in named if not owners or each.owner in (None, *owners)]:
            return found
        # The analysis and the compiler do not keep the same locals in memory.
        if inside and (owners or inside["variable"] == "temporary"):
            found = self._by_function(name, "local", inside["function"], owners)
            return found or self._on_trust(name, "local", owners)
        opaque = {binary.compartment for binary in self._program.binaries if binary.is_opaque}
        trusted = [owner for owner in owners if owner in opaque and _SYMBOL.fullmatch(name)]
        return self._on_trust(name, "global", trusted)

    def _by_stem(self, name: str, owners: Collection[str], has_exact: bool) -> list[Object]:
        """A compiler's copies of a function are that function, and its numbers differ by build."""
        stem = names.stem(name)
        if stem == name:
            return []
        if _IN_FUNCTION.fullmatch(name):
            return self._lookup(stem, owners)
        alike = [] if has_exact else [n for n in self._by_name if names.stem(n) == stem]
        return [each for other in alike for each in self._lookup(other, owners)]

    def find(
        self, rule: Access | Protect, typed: str, owners: Collection[str] = ()
    ) -> list[Object]:
        """Return the objects with a name, of some owners or of all."""
        name = " ".join(typed.split())
        exact = self._lookup(name, owners)
        if found := [*exact, *self._by_stem(name, owners, bool(exact))]:
            return list(dict.fromkeys(found))
        known = [*self._by_name, *(f"allocation in {f}" for f, o in self._made_in.items() if o)]
        hint = closest(name, set(known) - {name}) or closest(f"struct {name}", known)
        if not owners and any(binary.is_opaque for binary in self._program.binaries):
            hint += " If it is a binary module's, name that as its `owner`."
        if not self._program.has_core:
            hint += " If it is the kernel's, give the kernel's build as an input too."
        where = f"{listed(owners)} has" if owners else "the inputs have"
        raise self._rules.error(rule, f"{where} no object {typed!r}.{hint}")
