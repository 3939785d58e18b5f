"""From input files to one program, with each file in the compartment that the rules give it."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from bulkhead_policy import names
from bulkhead_policy.errors import closest
from bulkhead_policy.model import CORE
from bulkhead_policy.rules import Member, Rules

from . import facts
from .extractor import extract
from .inputs.source import Source
from .program import Binary, Program, Unit
from .workers import Workers

#: Kbuild writes one such file for each module.
_GENERATED = ".mod.c"


class _Assignment:
    """The `[compartments]` table. A path is more specific than a module's name."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._used: set[Member] = set()

    def _choose(self, what: str, matching: Iterable[Member]) -> str | None:
        found = list(matching)
        self._used.update(found)
        for rule in found:
            if rule.compartment != found[0].compartment:
                raise self._rules.error(
                    rule,
                    f"{what} would be in both {found[0].compartment!r} and {rule.compartment!r}. "
                    "Narrow one of the patterns.",
                )
        return found[0].compartment if found else None

    def compartment(self, module: str, given: str, path: str | None) -> str:
        """Return where a file goes. `path` is None for a whole module."""
        spellings = {module, given} - {CORE}
        by_name = self._choose(
            f"the module {module!r}",
            (
                rule
                for rule in self._rules.members
                if not rule.is_path and any(fnmatchcase(name, rule.pattern) for name in spellings)
            ),
        )
        by_path = path and self._choose(
            path, (rule for rule in self._rules.members if rule.is_path and _holds(rule, path))
        )
        return by_path or by_name or given

    def require_all_used(self, modules: Collection[str], paths: Collection[str]) -> None:
        for rule in self._rules.members:
            if rule.pattern == CORE:
                raise self._rules.error(
                    rule, "the core cannot be moved whole. Split it by source path instead."
                )
            if rule not in self._used:
                what, known = ("source file", paths) if rule.is_path else ("module", modules)
                hint = closest(rule.pattern, known)
                raise self._rules.error(rule, f"{rule.pattern!r} matches no {what}.{hint}")


def _holds(rule: Member, path: str) -> bool:
    return fnmatchcase(path, rule.pattern) or fnmatchcase(path, f"{rule.pattern.rstrip('/')}/*")


def _read(sources: Sequence[Source], workers: Workers) -> tuple[list[Unit], list[Binary]]:
    units, binaries = [], []
    for found in extract(sources, workers):
        source = found.source
        if not source.is_object:
            units.append(Unit(found, *found.facts(facts.Facts), source.compartment))
            continue
        content, digest = found.facts(facts.ObjectFacts)
        # A module is called what it calls itself, whatever its file was renamed to.
        module = names.module_name(content.name) if source.is_module else ""
        module = module or source.module
        compartment = module if source.compartment == source.module else source.compartment
        binaries.append(Binary(found, content, digest, module, compartment))
    return units, binaries


def _assign(units: Sequence[Unit], binaries: Sequence[Binary], rules: Rules) -> None:
    table = _Assignment(rules)
    homes: dict[str, set[str]] = defaultdict(set)
    wholes: list[Unit | Binary] = []
    parts: list[Unit | Binary] = [*units, *binaries]
    for part in parts:
        is_whole = part.extracted.source.is_module or part.file.endswith(_GENERATED)
        path = None if is_whole else part.file
        part.compartment = table.compartment(part.module, part.compartment, path)
        if is_whole:
            wholes.append(part)
        else:
            homes[part.module].add(part.compartment)
    # What stands for a whole module follows the module's code, if all of that has moved.
    for part in wholes:
        if homes[part.module] and part.compartment not in homes[part.module]:
            part.compartment = min(homes[part.module])
    table.require_all_used({part.module for part in parts}, {part.file for part in parts})


def link(sources: Sequence[Source], rules: Rules, workers: Workers) -> Program:
    """Extract the facts of all files, and resolve their symbols."""
    units, binaries = _read(sources, workers)
    _assign(units, binaries, rules)
    moved = [u for u in units if u.compartment != CORE and not u.extracted.source.detailed]
    if moved:
        again = [
            dataclasses.replace(unit.extracted.source, detailed=True, compartment=unit.compartment)
            for unit in moved
        ]
        units = [unit for unit in units if unit not in moved] + _read(again, workers)[0]

    # The order of the inputs and their paths must not show in the policy.
    def order(part: Unit | Binary) -> tuple[str, str, str, str]:
        return part.compartment, part.module, part.file, part.digest

    return Program(sorted(units, key=order), sorted(binaries, key=order))
