"""Derives a program's policy: what is in each group, and which functions open it."""

import hashlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec

from bulkhead_policy import allocators, names, validate
from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_policy.model import (
    PROGRAM,
    BlindSpot,
    Compartment,
    Denial,
    Grouped,
    Grouping,
    GroupRight,
    Opening,
    Policy,
    Provenance,
    Target,
)
from bulkhead_policy.rules import Access, Group, Rules
from bulkhead_policy.text import listed

from . import reach

_Key = tuple[str, str, str, str]


def _check_tables(rules: Rules) -> None:
    accesses = (rule for rule in (*rules.allow, *rules.deny) if not rule.group)
    tables = (rules.protect, rules.members, rules.checks, rules.pins, rules.allocators)
    for rule in (*(r for table in tables for r in table), *rules.arguments, *accesses):
        raise rules.error(rule, "this rule is for a kernel. A program's [[allow]] names a `group`.")
    for returns in rules.returns:
        if returns.core:
            raise rules.error(returns, "a program has no core. Leave `core` out.")


def _unchanged(rules: Rules) -> Iterator[Grouped]:
    for rule in rules.groups:
        for kind, name in rule.members:
            if kind not in ("keys", "code"):
                continue
            if rule.objects[1:]:
                raise rules.error(rule, f"{name!r} needs a group of its own.")
            if rule.outside != (needed := "read" if kind == "code" else "none"):
                raise rules.error(rule, f'{name!r} needs outside = "{needed}".')
            yield Grouped(rule.name, rule.outside, kind, name, None, rule.evidence)


def _members(
    rules: Rules, wanted: Sequence[tuple[Group, Grouping, str]], answer: reach.Answer
) -> Iterator[Grouped]:
    functions = {function.at.name for function in answer.functions}
    for index, (rule, kind, name) in enumerate(wanted):
        found = [each for each in answer.objects if each.wanted == index]
        if not found and kind == "global":
            hint = f' Write "allocation in {name}" for what it allocates.' * (name in functions)
            hint = hint or closest(name, answer.globals)
            raise rules.error(rule, f"the program defines no global {name!r}.{hint}")
        if not found and name in functions:
            known = listed((n for n in allocators.ROUTINES if "_Z" not in n), 20)
            raise rules.error(rule, f"{name} calls none of {known} or new. Name the one that does.")
        if not found:
            raise rules.error(
                rule, f"the program has no function {name!r}.{closest(name, functions)}"
            )
        if any(each.is_per_thread for each in found):
            raise rules.error(rule, f"{name!r} is thread-local, and cannot be in a group.")
        for at in dict.fromkeys(each.at for each in found):
            yield Grouped(rule.name, rule.outside, kind, *at.identity, at.evidence)


def _add(rows: dict[_Key, Opening], row: Opening) -> None:
    key = (row.group, row.function, row.file or "", row.via or "")
    if key not in rows or (rows[key].right, row.right) == ("read", "write"):
        rows[key] = row


def _matching(
    rules: Rules, rule: Access, groups: set[str], answer: reach.Answer
) -> list[reach.Function]:
    if rule.group not in groups:
        hint = closest(rule.group or "", groups)
        raise rules.error(rule, f"no group of globals or allocations is {rule.group!r}.{hint}")
    found = [each for each in answer.functions if names.matches(rule.source, each.at.name)]
    if not found:
        hint = closest(rule.source, {each.at.name for each in answer.functions})
        raise rules.error(rule, f"the program has no function {rule.source!r}.{hint}")
    return found


def _openings(
    rules: Rules, groups: Sequence[Group], answer: reach.Answer
) -> tuple[list[Opening], list[Denial]]:
    rows: dict[_Key, Opening] = {}
    known, denials = {group.name for group in groups}, []
    for access in answer.accesses:
        group, at = groups[access.wanted], access.at
        # Under smap a reader has to open even what all may read.
        right: GroupRight = "write" if access.writes else "read"
        _add(rows, Opening(*at.identity, group.name, right, access.via or None, at.evidence))
    for allow in rules.allow:
        for function in _matching(rules, allow, known, answer):
            vias = [
                n for n in function.libraries if allow.function and names.matches(allow.function, n)
            ]
            for via in (None, *vias):
                row = Opening(
                    *function.at.identity,
                    allow.group or "",
                    allow.right or "read",
                    via,
                    allow.evidence,
                )
                _add(rows, row)
    for deny in rules.deny:
        denied = {function.at.name for function in _matching(rules, deny, known, answer)}
        gone = [
            key
            for key, row in rows.items()
            if row.group == deny.group
            and row.function in denied
            and names.matches(deny.function, row.via or "")
        ]
        rows = {key: row for key, row in rows.items() if key not in gone}
        denials.append(
            Denial(deny.source, None, deny.function, deny.group, None, len(gone), deny.evidence)
        )
    return [rows[key] for key in sorted(rows)], denials


def _blind_spots(groups: Sequence[Group], answer: reach.Answer) -> list[BlindSpot]:
    kept = {(groups[a.wanted].name, a.via): a.at for a in reversed(answer.accesses) if a.is_kept}
    detail = "it is handed memory of the group {}, which is closed again if it keeps the pointer"
    return [
        BlindSpot("undefined", PROGRAM, via, detail.format(group), kept[group, via].evidence)
        for group, via in sorted(kept)
    ]


def analyze(given: Sequence[Path], rules: Rules) -> Policy:
    """Only globals and allocations need the inputs' IR."""
    _check_tables(rules)
    paths, members = reach.expand(given), list(_unchanged(rules))
    if not (rules.groups or rules.returns or any(map(reach.makes_groups, paths))):
        raise BulkheadError(
            f"{paths[0]}: is a program, and no kernel. Give --rules with a [[group]] or [returns]."
        )
    wanted = [
        (rule, kind, name)
        for rule in rules.groups
        for kind, name in rule.members
        if kind in ("global", "allocation")
    ]
    answer = reach.ask(paths, [row[1:] for row in wanted]) if wanted else reach.Answer()
    members += _members(rules, wanted, answer)
    groups = [rule for rule, *_ in wanted]
    openings, denials = _openings(rules, groups, answer)
    callbacks = {f.at.identity for f in answer.functions if f.is_callback}
    sources = tuple(sorted({function.at.file for function in answer.functions}))
    digest = hashlib.sha256(msgspec.json.encode([members, openings])).hexdigest()
    policy = Policy(
        subject="program",
        made_by=Provenance(
            f"bulkhead {version('bulkhead-pks')}", None, bool(wanted), rules.digest()
        ),
        fingerprint=digest,
        returns=rules.returns[0].row if rules.returns else None,
        compartments=(
            Compartment(PROGRAM, "ir" if wanted else "binary", ("writes",), (), sources, digest),
        ),
        spaces=(),
        classes=(),
        gates=(),
        objects=(),
        writes=(),
        reads=(),
        pointers=(),
        checks=(),
        findings=(),
        denials=tuple(denials),
        blind_spots=tuple(_blind_spots(groups, answer)),
        groups=tuple(dict.fromkeys(members)),
        openings=tuple(openings),
        callbacks=tuple(Target(PROGRAM, *each) for each in sorted(callbacks, key=str)),
    )
    if problems := validate.problems(policy):
        raise BulkheadError(f"{rules.path}: {problems[0]}.")
    return policy
