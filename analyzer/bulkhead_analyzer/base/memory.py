"""Adds new compartments' objects and writes to a policy whose classes keep their keys."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TypeVar

from msgspec.structs import replace

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE, Grant, Pair, Part, Placement, Policy, Read, Write

_Key = tuple[str, str | None]
_Row = TypeVar("_Row", Placement, Write, Grant, Read, Part)

_LAST_BYTE = 2**64 - 1


def _key(row: Placement | Write | Grant | Read | Part) -> _Key:
    return row.object, row.file


class Memory:
    """The merged tables. An object keeps its owner, and its mode unless it was private."""

    def __init__(self, base: Policy, added: Policy, new: set[str]) -> None:
        self._base, self._new = base, new
        self._old = {_key(row): row for row in base.objects}
        # The inputs know no file for a variable that they import, or a struct behind it.
        self._files: dict[str, list[str | None]] = defaultdict(list)
        for row in base.objects:
            self._files[row.object].append(row.file)
        self._theirs = {_key(row): row for row in map(self._located, added.objects)}
        self._members = {row.name: set(row.members) for row in base.classes}
        placed = self._old | {key: self._place(row) for key, row in self._theirs.items() if new}
        for row in placed.values():
            if row.sharing_class:
                self._members[row.sharing_class].update(row.members)
        self.classes = tuple(
            replace(row, members=tuple(sorted(self._members[row.name]))) for row in base.classes
        )
        ordered = sorted(placed.values(), key=lambda row: (row.object, row.file or ""))
        self.objects = tuple(map(self._finished, ordered))
        writes = (
            replace(row, mode=placed[_key(row)].mode)
            for row in map(self._located, added.writes if new else ())
            if self._is_wanted(row, placed[_key(row)])
        )
        self.writes = tuple(sorted([*base.writes, *writes], key=lambda row: row.compartment))
        grants = (self._located(row) for row in added.grants if row.compartment in new)
        self.grants = tuple(sorted([*base.grants, *grants], key=lambda row: row.compartment))
        reads = (self._located(row) for row in added.reads if row.compartment in new)
        self.reads = tuple(sorted([*base.reads, *reads], key=lambda row: row.compartment))

    def _located(self, row: _Row) -> _Row:
        files = self._files.get(row.object, [])
        return replace(row, file=files[0]) if row.file is None and len(files) == 1 else row

    def _is_wanted(self, write: Write, placed: Placement) -> bool:
        old = self._old.get(_key(write))
        if write.compartment not in placed.members or placed.mode == "private":
            return False
        if old and old.mode != "private" and write.compartment not in self._new:
            return False
        for rule in self._base.denials:
            paths = (f"{write.field}.", f"{rule.field}.")
            overlaps = not (write.field and rule.field) or max(paths, key=len).startswith(
                min(paths, key=len)
            )
            if (
                rule.object == write.object
                and overlaps
                and fnmatchcase(write.compartment, rule.source)
            ):
                if not write.exact:
                    return False
                raise BulkheadError(
                    f"has the rule at {rule.evidence}, which contradicts {write.evidence}, by "
                    f"which {write.compartment} writes {write.object}. Change that, or the rule."
                )
        return True

    def _place(self, row: Placement) -> Placement:
        row = replace(row, parts=tuple(map(self._located, row.parts)))
        old = self._old.get(_key(row))
        return self._join(old, row) if old else self._admit(row)

    def _join(self, old: Placement, row: Placement) -> Placement:
        if row.kind == "type" and old.size and row.size and old.size != row.size:
            raise BulkheadError(
                f"has a {row.object} of {old.size} bytes, but that of the inputs has {row.size}. "
                "Build them against its kernel and configuration."
            )
        joining = self._new.intersection(row.members) - set(old.members)
        sites = tuple(site for site in row.sites if site.compartment in self._new)
        if not joining and not sites:
            return old
        is_closed = old.protected and old.owner == CORE
        old = replace(
            old,
            members=tuple(sorted({*old.members, *joining})),
            sites=old.sites + sites,
            parts=old.parts if is_closed else tuple(dict.fromkeys(old.parts + row.parts)),
        )
        if old.mode == "private" and joining:
            return replace(old, mode="mediate", reason="other compartments write it")
        if old.mode == "transfer":
            return replace(old, pairs=(*old.pairs, *self._pairs(old, row, joining)))
        return old

    def _pairs(self, old: Placement, row: Placement, joining: set[str]) -> Iterator[Pair]:
        everything = ((0, (old.size or _LAST_BYTE + 1) - 1),)
        written = {pair.target: pair.checks for pair in row.pairs}
        for member in sorted(joining):
            yield Pair(old.owner, member, written.get(member, everything))
            yield Pair(member, old.owner, everything)

    def _relatives(self, row: Placement) -> Iterator[Placement]:
        """Yield the base's objects that a new one holds or lies in."""
        found = dict.fromkeys(_key(self._located(part)) for part in row.parts)
        work = list(found)
        for key in work:
            inner = (_key(self._located(part)) for part in self._theirs[key].parts)
            work += (fresh := [key for key in inner if key not in found])
            found |= dict.fromkeys(fresh)
        yield from (self._old[key] for key in found if key in self._old)
        yield from (old for old in self._old.values() if old.object in row.hosts)

    def _admit(self, row: Placement) -> Placement:
        """A new object is shared only in an existing class, which must gain no old member."""
        holds_protected = any(
            self._old[_key(p)].protected for p in row.parts if _key(p) in self._old
        )
        row = replace(row, protected=row.protected or holds_protected)
        if row.mode not in ("share", "transfer"):
            return row
        if row.mode == "transfer" and not row.protected:
            return row
        for relative in () if row.protected else self._relatives(row):
            name = relative.sharing_class
            if name and set(row.members) - self._new <= self._members[name]:
                return replace(row, sharing_class=name)
        reason = "it was added later, and no class of the base fits it"
        return replace(
            row, mode="mediate", reason=reason, sharing_class=None, over_shared=(), pairs=()
        )

    def _finished(self, row: Placement) -> Placement:
        others = self._members[row.sharing_class] - set(row.members) if row.sharing_class else ()
        sites = (s if s.mode == "private" else replace(s, mode=row.mode) for s in row.sites)
        return replace(row, over_shared=tuple(sorted(others)), sites=tuple(sites))
