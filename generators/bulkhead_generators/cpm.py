"""A policy in the CPM interchange format, version 1.3, which other compartment tools read.

CPM grants calls and writes to whole domains. So that a gate stays a gate, functions share a
domain only if the same compartments may call them, and fields only if the same may write them.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import yaml

from bulkhead_policy.extents import enclosing, part
from bulkhead_policy.model import ObjectKind, Policy
from bulkhead_policy.text import dotted

_log = logging.getLogger("bulkhead")

_HEADER = """\
# A Bulkhead policy in the CPM interchange format, version 1.3.
#
# CPM has no value ranges, so this file drops the policy's {checks} value checks. It also drops
# modes, keys, address spaces, the targets of function pointers, and whether a gate switches rights.
# Writes are those that the code needs; a sharing class opens more.
#
# An omitted privilege allows everything: reads, which are not gated, and what the policy does not
# confine. Functions and objects that are not listed are private to their compartments.
"""
#: Each compartment may return to every domain of each caller, so these lists grow as a square.
MAX_RETURNS = 1_000_000
_WITHOUT_RETURNS = """\
#
# `can_return` is omitted too, since its lists would hold {count:,} names.
"""
_KINDS: dict[ObjectKind, str] = {
    "global": "GLOBAL",
    "allocation": "HEAP",
    "local": "STACK_REGION",
}


def _identifier(*parts: str) -> str:
    return "|".join(re.sub("[|%]", lambda found: quote(found[0]), part) for part in parts)


class _Domains:
    """Sorts identifiers into domains: one for each owner and set of other compartments."""

    def __init__(self, policy: Policy, suffix: str) -> None:
        self._suffix = suffix
        self._counts: Counter[str] = Counter()
        self.names: dict[tuple[str, frozenset[str]], str] = {}
        self.members: dict[str, list[str]] = defaultdict(list)
        for name in sorted(row.name for row in policy.compartments):
            self.domain(name, ())

    def domain(self, owner: str, others: Iterable[str]) -> str:
        key = (owner, frozenset(others) - {owner})
        if key not in self.names:
            stem = re.sub(r"\W", "_", owner, flags=re.ASCII) + self._suffix
            self.names[key] = f"{stem}.{self._counts[stem]}" if self._counts[stem] else stem
            self._counts[stem] += 1
        return self.names[key]

    def add(self, identifier: str, owner: str, others: Iterable[str]) -> None:
        self.members[self.domain(owner, others)].append(identifier)

    def open_to(self) -> dict[str, list[str]]:
        """Return the domains that each compartment owns or was granted."""
        granted = defaultdict(list)
        for (owner, others), name in self.names.items():
            for compartment in (owner, *others):
                granted[compartment].append(name)
        return granted

    def listing(self, key: str) -> list[dict[str, Any]]:
        return [{"name": name, key: self.members[name]} for name in self.names.values()]


def _subjects(policy: Policy) -> _Domains:
    callers: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for gate in policy.gates:
        callers[gate.target, gate.file or gate.target, gate.function].add(gate.source)
    files = {(row.name, file) for row in policy.compartments for file in row.files}
    for gate in policy.gates:
        if gate.evidence.function and (gate.source, gate.evidence.file) in files:
            callers.setdefault((gate.source, gate.evidence.file, gate.evidence.function), set())
    copies = Counter(function[1:] for function in callers)
    domains = _Domains(policy, "")
    for (owner, unit, function), sources in sorted(callers.items()):
        # A header's static function has a copy in each compartment, and each needs its own name.
        place = f"{owner}:{unit}" if copies[unit, function] > 1 else unit
        domains.add(_identifier(place, function), owner, sources)
    return domains


def _objects(policy: Policy) -> _Domains:
    writers: dict[tuple[str, str | None], dict[str | None, set[str]]] = defaultdict(dict)
    placed = {(row.object, row.file): row for row in policy.objects}
    for write in policy.writes:
        key = (write.object, write.file)
        writers[key].setdefault(part(write, placed[key]), set()).add(write.compartment)
    domains = _Domains(policy, ".data")
    for row in sorted(policy.objects, key=lambda row: (row.object, row.file or "")):
        fields = writers[row.object, row.file]
        for field in sorted({None, *fields}, key=lambda field: field or ""):
            name = _identifier(
                _KINDS.get(row.kind, "OTHER"), row.file or "", "", dotted(row.object, field)
            )
            allowed = (writer for outer in enclosing(field) for writer in fields.get(outer, ()))
            domains.add(name, row.owner, allowed)
    return domains


def render(policy: Policy) -> bytes:
    """Return the YAML file of a valid policy."""
    subjects, objects = _subjects(policy), _objects(policy)
    callable_by, writable_by = subjects.open_to(), objects.open_to()
    parts: dict[str, list[str]] = defaultdict(list)
    callers: dict[str, set[str]] = defaultdict(set)
    for (owner, sources), name in subjects.names.items():
        parts[owner].append(name)
        callers[owner] |= sources
    confined = (row.name for row in policy.compartments if "calls" in row.confined)
    returns = sum(len(parts[caller]) for name in confined for caller in (name, *callers[name]))
    privileges = []
    for row in sorted(policy.compartments, key=lambda row: row.name):
        # A compartment's domains share these lists, so YAML writes each once, under an anchor.
        rights: dict[str, Any] = {}
        if "calls" in row.confined:
            rights["can_call"] = callable_by[row.name]
        if "calls" in row.confined and returns <= MAX_RETURNS:
            rights["can_return"] = [
                name for caller in (row.name, *sorted(callers[row.name])) for name in parts[caller]
            ]
        if "writes" in row.confined:
            rights["can_write"] = [{"objects": writable_by[row.name]}]
        privileges += [{"principal": {"subject": name}} | rights for name in parts[row.name]]
    document = {
        "object_map": objects.listing("objects"),
        "subject_map": subjects.listing("subjects"),
        "privileges": privileges,
    }
    header = _HEADER.format(checks=f"{len(policy.checks):,}")
    if returns > MAX_RETURNS:
        header += _WITHOUT_RETURNS.format(count=returns)
        _log.warning(
            "The file leaves returns open, since listing them would take %s names.", f"{returns:,}"
        )
    return (
        header + yaml.dump(document, None, yaml.CSafeDumper, sort_keys=False, width=2**20)
    ).encode()
