"""From input files to one program, with each file in the compartment that the rules give it."""

import dataclasses
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_policy.model import CORE
from bulkhead_policy.rules import Member, Rules

from . import as_monitored, facts, knowledge, symbol_table
from .binary import reading
from .extractor import extract
from .inputs.source import Inputs, Source
from .layouts import Layout, Layouts
from .program import Binary, Program, Unit
from .workers import Workers

#: Kbuild writes one such file for each module.
_GENERATED = ".mod.c"
_ONCE_IN_A_MODULE = {*knowledge.MODULE_ENTRIES, *knowledge.MODULE_DATA}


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


def _read(sources: Sequence[Source], workers: Workers) -> list[Unit]:
    extracted = extract(sources, workers) if sources else []
    return [
        Unit(found, *found.facts(facts.Facts), found.source.compartment, found.source.module)
        for found in extracted
    ]


def _join_loose(units: Sequence[Unit]) -> None:
    """Link the loose files that were given one name, unless they show to be several modules."""
    entries = {
        unit: [
            (unit.compartment, row.name)
            for row in unit.facts.symbols
            if row.linkage == "global" and row.name in _ONCE_IN_A_MODULE
        ]
        for unit in units
        if unit.source.is_loose
    }
    counts = Counter(entry for found in entries.values() for entry in found)
    several = {compartment for (compartment, _), count in counts.items() if count > 1}
    for unit, found in entries.items():
        name = unit.compartment
        if name not in several or (name == CORE and not found):
            unit.linked_into = name


def _require_one_release(binaries: Sequence[Binary]) -> None:
    """A few modules may be for another release, but not all, and not beside their namesakes."""
    named = [binary for binary in binaries if binary.facts.release]
    first: dict[str, Binary] = {}
    pairs = [(binary, first.setdefault(binary.module, binary)) for binary in named]
    modules = [binary for binary in named if binary.source.is_module]
    if (
        modules
        and CORE in first
        and all(m.facts.release != first[CORE].facts.release for m in modules)
    ):
        pairs.append((modules[0], first[CORE]))
    for binary, other in pairs:
        if other.facts.release != binary.facts.release:
            raise BulkheadError(
                f"{binary.source.shown}: is for Linux {binary.facts.release}, but "
                f"{other.source.shown} is for Linux {other.facts.release}. "
                "Give one kernel at a time."
            )


def _release(binaries: Sequence[Binary]) -> str | None:
    """Return the release that the kernel's image names, or else that which most modules do."""
    named = [b.facts.release for b in binaries if b.source.is_image and b.facts.release]
    named = named or sorted(b.facts.release for b in binaries if b.facts.release)
    return statistics.mode(named) if named else None


def _assign(
    units: Sequence[Unit], binaries: Sequence[Binary], exporters: Mapping[str, str], rules: Rules
) -> dict[str, str]:
    """Move each part to its compartment, and return that of each exported symbol."""
    table = _Assignment(rules)
    homes: dict[str, set[str]] = defaultdict(set)
    wholes: list[Unit | Binary] = []
    parts: list[Unit | Binary] = [*units, *binaries]
    for part in parts:
        is_whole = part.source.is_module or part.source.is_image or part.file.endswith(_GENERATED)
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
    placed = {part.module: part.compartment for part in wholes} | {CORE: CORE}
    placed |= {m: table.compartment(m, m, None) for m in sorted({*exporters.values()} - {*placed})}
    table.require_all_used({part.module for part in parts}, {part.file for part in parts})
    return {symbol: placed[module] for symbol, module in exporters.items()}


def _join_layouts(units: Sequence[Unit]) -> Layouts:
    """Give each file its structs. Most are the same in hundreds of files."""
    layouts = Layouts()
    known: dict[str, Layout] = {}
    for unit in units:
        for row in unit.facts.layouts:
            if row.identity not in known and row.file:
                known[row.identity] = layouts.add(row)
    for unit in units:
        unit.layouts = [known.get(row.identity) or layouts.add(row) for row in unit.facts.layouts]
    return layouts


def link(found: Inputs, rules: Rules, choices: reading.Choices, workers: Workers) -> Program:
    """Extract the facts of all files, and resolve their symbols."""
    units = _read([source for source in found.sources if not source.is_object], workers)
    _join_loose(units)
    objects = [source for source in found.sources if source.is_object]
    read = reading.read(objects, {unit.module for unit in units}, choices, workers)
    binaries = read.binaries
    _require_one_release(binaries)
    for binary in (binary for binary in binaries if binary.source.is_module):
        binary.facts.depends = sorted(
            {*binary.facts.depends, *found.depends.get(binary.module, ())}
        )
    elsewhere = _assign(units, binaries, found.exporters, rules)
    moved = [u for u in units if u.compartment != CORE and not u.source.detailed]
    if moved:
        again = [
            dataclasses.replace(unit.source, detailed=True, compartment=unit.compartment)
            for unit in moved
        ]
        units = [unit for unit in units if unit not in moved] + _read(again, workers)

    # Only a build says in which order its files are linked.
    built = {source.path: n for n, source in enumerate(found.sources) if not source.is_loose}
    for unit in units:
        unit.link_order = built.get(unit.source.path, len(found.sources))

    # The order of the inputs and their paths must not show in the policy.
    def order(part: Unit | Binary) -> tuple[str, str, str, str]:
        return part.compartment, part.module, part.file, part.digest

    units, binaries = sorted(units, key=order), sorted(binaries, key=order)
    layouts = _join_layouts(units)
    for unit in units:
        as_monitored.adjust(unit)
    return Program(
        units=units,
        binaries=binaries,
        layouts=layouts,
        by_name=symbol_table.resolve(units, binaries, elsewhere),
        elsewhere=elsewhere,
        skipped=sorted((source.label, cause) for source, cause in read.skipped),
        release=found.release or _release(binaries),
    )
