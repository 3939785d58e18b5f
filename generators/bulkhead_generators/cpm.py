"""A policy in the CPM interchange format, version 1.4, which other compartment tools read.

CPM grants calls and writes to whole domains. So that a gate stays a gate, functions share a
domain only if the same compartments may call them, and fields only if the same may write them.
"""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from bulkhead_policy.extents import enclosing, part
from bulkhead_policy.model import CORE, Evidence, Placement, Policy, Site

_log = logging.getLogger("bulkhead")

_HEADER = """\
# A Bulkhead policy in the CPM interchange format, version 1.4.
#
# INCOMPLETE: in CPM, any use of a function or object that is not listed is a violation, and a
# policy names little besides what crosses compartments. Enforced as it is, this file would stop the
# kernel. First add each compartment's other functions to its first domain, and its other objects to
# a domain that it alone writes and all read. The comments at the end give each compartment's files.
#
# A subject's unit is its compartment if its file is unknown, and `compartment:file` if several
# compartments have a copy of the function.
#
# HEAP names {located:,} of the policy's {sites:,} allocation sites: those with a line of their own.
# All else is OTHER, which a tool has to locate itself, since a policy has no line for a variable.
# OTHER can have no fields, so each is an object of its own, `name/field`. A type stands for all
# instances that HEAP does not name, private and embedded ones too. A HEAP object lacks the rights
# to unnamed bytes, to array elements, and those given for the type of a struct that lies in it.
#
# CPM has no value ranges, so this file drops the policy's {checks:,} value checks. It also drops
# modes, keys, address spaces, the targets of function pointers, and grants to hand over or free.
# A callee always has its own compartment's rights, even where the policy leaves it the caller's.
# Writes are those that the code needs; a sharing class opens more.
#
# Reads, which are not gated, and whatever the policy does not confine, list every domain.
"""
#: Each compartment may return to every domain of each caller, so these lists grow as a square.
MAX_RETURNS = 1_000_000
_WITHOUT_RETURNS = """\
#
# `can_return` is omitted, which allows every return, since its lists would hold {count:,} names.
"""
_MEMBER_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)

#: A function's compartment, unit and name.
_Function = tuple[str, str, str]


def _escape(text: str, separators: str = "") -> str:
    """Percent-encode what would end this part of an identifier."""
    return re.sub(f"[|%{separators}]", lambda found: f"%{ord(found[0]):02X}", text)


class _Domains:
    """Sorts identifiers into domains: one for each owner and set of other compartments."""

    def __init__(self, suffix: str) -> None:
        self._suffix = suffix
        # `all` is a keyword, so a compartment of that name starts at `all.1`.
        self._counts = Counter(["all"])
        self.names: dict[tuple[str, frozenset[str]], str] = {}
        self.members: dict[str, list[str]] = defaultdict(list)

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


def _files(policy: Policy) -> set[tuple[str, str]]:
    return {(row.name, file) for row in policy.compartments for file in row.files}


def _evidence(policy: Policy) -> Iterator[tuple[str, Evidence | None]]:
    """Yield each place in the source, with the compartment whose code it may be."""
    for gate in policy.gates:
        yield from ((gate.source, gate.evidence), (gate.target, gate.registered))
    yield from ((row.target, row.evidence) for row in policy.checks)
    for rows in (policy.writes, policy.grants, policy.findings, policy.blind_spots):
        yield from ((row.compartment, row.evidence) for row in rows)
    yield from ((site.compartment, site.evidence) for row in policy.objects for site in row.sites)


def _mentioned(policy: Policy) -> set[_Function]:
    """Return the functions whose compartment and file the policy gives in passing."""
    files = _files(policy)
    targets = (target for row in policy.pointers for target in row.targets)
    named = {(row.compartment, row.file, row.function) for row in targets if row.file}
    named |= {(CORE, row.file, row.function) for row in policy.lent if row.file}
    return named | {
        (owner, place.file, place.function)
        for owner, place in _evidence(policy)
        if place and place.function and (owner, place.file) in files
    }


def _subjects(policy: Policy) -> _Domains:
    callers: dict[_Function, set[str]] = defaultdict(set)
    for gate in policy.gates:
        callers[gate.target, gate.file or gate.target, gate.function].add(gate.source)
    gated = {
        (gate.target, gate.file or None, symbol)
        for gate in policy.gates
        for symbol in (gate.function, *gate.aliases)
    }
    for owner, unit, function in _mentioned(policy):
        if gated.isdisjoint([(owner, unit, function), (owner, None, function)]):
            callers.setdefault((owner, unit, function), set())
    copies = Counter(function[1:] for function in callers)
    domains = _Domains("")
    # A compartment's first domain holds its rights even if the policy names none of its functions.
    for name in sorted(row.name for row in policy.compartments):
        domains.domain(name, ())
    for (owner, unit, function), sources in sorted(callers.items()):
        # A header's static function has a copy in each compartment, and each needs its own name.
        place = (owner, unit) if copies[unit, function] > 1 else (unit,)
        name = ":".join(_escape(text, ":") for text in place)
        domains.add(f"{name}|{_escape(function)}", owner, sources)
    return domains


def _located(policy: Policy) -> set[Site]:
    """Return the allocation sites that a file and a line tell from all others.

    A line of a header does not, since code that the policy leaves out may include it too.
    """
    files = _files(policy)
    meanings = defaultdict(set)
    for row in policy.objects:
        for site in row.sites:
            meaning = (row.object, row.file, site.compartment, site.mode)
            meanings[site.evidence.file, site.evidence.line].add(meaning)
    return {
        site
        for row in policy.objects
        for site in row.sites
        if site.evidence.line
        and (site.compartment, site.evidence.file) in files
        and len(meanings[site.evidence.file, site.evidence.line]) == 1
    }


def _other(row: Placement, field: str | None) -> str:
    """Name an object or a field without a dot, which only other kinds may have."""
    # A lone `%` tells a file with an empty name from none.
    file = "" if row.file is None else _escape(row.file) or "%"
    steps = (row.object, *(field.split(".") if field else ()))
    return f"OTHER|{file}||" + "/".join(_escape(step, "./") for step in steps)


def _objects(policy: Policy, located: set[Site]) -> _Domains:
    writers: dict[tuple[str, str | None], dict[str | None, set[str]]] = defaultdict(dict)
    placed = {(row.object, row.file): row for row in policy.objects}
    for write in policy.writes:
        key = (write.object, write.file)
        writers[key].setdefault(part(write, placed[key]), set()).add(write.compartment)
    domains = _Domains(".data")
    for row in sorted(policy.objects, key=lambda row: _other(row, None)):
        lines = {
            f"HEAP|{_escape(site.evidence.file)}|{site.evidence.line}|": site
            for site in row.sites
            if site in located
        }
        shared = []
        for name, site in sorted(lines.items()):
            if site.mode == "private":
                domains.add(name, site.compartment, ())
            else:
                shared.append(name)
        fields = writers[row.object, row.file]
        for field in sorted({None, *fields}, key=lambda field: field or ""):
            allowed = (writer for outer in enclosing(field) for writer in fields.get(outer, ()))
            members = domains.members[domains.domain(row.owner, allowed)]
            members.append(_other(row, field))
            if field is None:
                members += shared
            elif _MEMBER_PATH.fullmatch(field):
                members += (f"{name}.{field}" for name in shared)
    return domains


def _privileges(policy: Policy, subjects: _Domains, objects: _Domains) -> tuple[list[Any], int]:
    """Return the rights of each domain, and how many names a full account of returns takes."""
    callable_by, writable_by = subjects.open_to(), objects.open_to()
    parts: dict[str, list[str]] = defaultdict(list)
    callers: dict[str, set[str]] = defaultdict(set)
    for (owner, sources), name in subjects.names.items():
        parts[owner].append(name)
        callers[owner] |= sources
    confined = (row.name for row in policy.compartments if "calls" in row.confined)
    returns = sum(len(parts[caller]) for name in confined for caller in (name, *callers[name]))
    # CPM's schema refuses the keyword `all`, and its reader needs `can_read` and `can_write`, so
    # everything is spelled out. YAML writes a list that is shared only once, under an anchor.
    all_code = list(subjects.names.values())
    all_data = [{"objects": list(objects.names.values())}]
    privileges = []
    for row in sorted(policy.compartments, key=lambda row: row.name):
        rights: dict[str, Any] = {
            "can_call": all_code,
            "can_return": all_code,
            "can_read": all_data,
            "can_write": all_data,
        }
        if "calls" in row.confined:
            rights["can_call"] = callable_by[row.name]
        if returns > MAX_RETURNS:
            del rights["can_return"]
        elif "calls" in row.confined:
            rights["can_return"] = [
                name for caller in (row.name, *sorted(callers[row.name])) for name in parts[caller]
            ]
        if "writes" in row.confined:
            rights["can_write"] = [{"objects": writable_by[row.name]}]
        privileges += [{"principal": {"subject": name}} | rights for name in parts[row.name]]
    return privileges, returns


def _footer(policy: Policy, subjects: _Domains) -> str:
    """List each compartment's files. They are comments, since a subject is one function."""
    return "# The first domain of each compartment, and its files:\n" + "".join(
        f"# {subjects.domain(row.name, ())}: {json.dumps(row.files)}\n"
        for row in sorted(policy.compartments, key=lambda row: row.name)
    )


def render(policy: Policy) -> bytes:
    """Return the YAML file of a valid policy."""
    located = _located(policy)
    subjects, objects = _subjects(policy), _objects(policy, located)
    privileges, returns = _privileges(policy, subjects, objects)
    document = {
        "object_map": objects.listing("objects"),
        "subject_map": subjects.listing("subjects"),
        "privileges": privileges,
    }
    sites = [site in located for row in policy.objects for site in row.sites]
    header = _HEADER.format(located=sum(sites), sites=len(sites), checks=len(policy.checks))
    if returns > MAX_RETURNS:
        header += _WITHOUT_RETURNS.format(count=returns)
        _log.warning(
            "The file leaves returns open, since listing them would take %s names.", f"{returns:,}"
        )
    body: str = yaml.dump(document, None, yaml.CSafeDumper, sort_keys=False, width=2**20)
    return (header + body + _footer(policy, subjects)).encode()
