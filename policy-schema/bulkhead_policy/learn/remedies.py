"""What would stop one record from being logged again: a rule, or something else."""

import glob
import re
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from bulkhead_policy import extents, knowledge, names, ranges
from bulkhead_policy.audit import Record
from bulkhead_policy.model import CORE, Denial, GroupRight, Placement, Policy, Write
from bulkhead_policy.names import is_about, matches
from bulkhead_policy.rules import MAX_EXTENT, Allow
from bulkhead_policy.stores import Stores
from bulkhead_policy.text import counted

_SYMBOL = re.compile(r"(?!0x)[\w.$]+")
#: Memory of these kinds has one owner. Anyone may allocate a struct.
_OWNED = ("global", "local", "allocation")
#: The monitor's name for all locals of a module without IR. Its offsets mean nothing.
_BINARY_STACK = "local stack in module"

_NO_RULE = {
    "lost": "The log was full. Apply these rules, and run the workload again",
    "return": "Correct code never does this, so look for a bug or an attack",
    "allocator": "A free object was overwritten, so look for a use after free or an overflow",
    "forgery": "A pointer in shared memory is corrupt, so look for a bug or an attack in its class",
    "value": "Fix the sender, or the [[check]] if the range is a rule's",
    "pointer": "The code never stores that function there, so look for what corrupted it",
    "table": "No rule opens a page table, so look for an attack, or keep this workload in audit",
    "instruction": "No rule allows it. For stray bytes in a module, run `bulkhead rewrite`",
    "read": "No rule makes code readable, so keep a debugger's workload in audit",
}
#: By the monitor's words for the rule that was broken.
_BEYOND_RULES = {
    "only the monitor writes its own memory": "No rule opens the monitor's memory",
    "it is no static key or static call": "No rule opens code",
    "a static key is a NOP or its own jump": "No rule opens code",
    "it would make a privileged instruction": "No rule opens code",
    "the store runs past the object": "It is an overflow, so fix the code",
    "on the core's stack, only a local may be passed": "It is a stale or a forged pointer",
    "the memory is no live allocation": "It is a bad or a double free, so fix the code",
    "the page is another compartment's": "The page is in other use, so look for a stale pointer",
    "a module changes only credentials that it has prepared": "No rule opens those in use",
    "there is no free stack": "The monitor ran out of stacks, which no rule changes",
    "it was built without gates": "Build it with `bulkhead kernel build --policy --module`",
    "the policy has no one compartment for it": "Add it to the inputs of `bulkhead analyze`",
}
_PROTECTED = "the object is protected"


class Remedy(NamedTuple):
    """A rule and what to know before taking it, or else advice."""

    rule: Allow | None
    #: Why a person must decide on the rule, or why there is none.
    objection: str = ""
    #: What the rule opens beyond what was logged.
    caution: str = ""
    #: The policy has what the record lacked.
    is_allowed: bool = False


_ALLOWED = Remedy(None, "This policy allows it, so the kernel ran with another", is_allowed=True)


class Remedies:
    """Works from the policy alone, so it needs no kernel build."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._compartments = {row.name: row for row in policy.compartments}
        self._objects: dict[str, list[Placement]] = defaultdict(list)
        self._placed = {(row.object, row.file): row for row in policy.objects}
        self._stores = Stores(policy)
        self._by_stem: dict[str, list[Placement]] = defaultdict(list)
        self._allocated: dict[str, list[Placement]] = defaultdict(list)
        self._writes: dict[tuple[str, str | None], list[Write]] = defaultdict(list)
        self._gates: dict[tuple[str, str], set[str]] = defaultdict(set)
        for placed in policy.objects:
            self._objects[placed.object].append(placed)
            self._by_stem[names.stem(placed.object)].append(placed)
            for function in {site.evidence.function for site in placed.sites}:
                self._allocated[f"allocation in {function}"].append(placed)
        for write in policy.writes:
            self._writes[write.object, write.file].append(write)
        for gate in policy.gates:
            for name in (gate.function, *gate.aliases):
                self._gates[gate.source, name].add(gate.target)
        self._gated = {name for _, name in self._gates}

    def find(self, record: Record) -> Remedy:
        """Return the remedy for a record."""
        if self._policy.subject == "program":
            return self._opening(record)
        if advice := _NO_RULE.get(record.kind) or _BEYOND_RULES.get(record.rule or ""):
            return Remedy(None, advice)
        if record.callee:
            return self._gate(record, record.callee)
        if record.kind not in ("write", "argument", "free"):
            return Remedy(None, "No rule applies to it")
        if not record.object or not record.object.strip():
            return Remedy(None, "A rule cannot name such memory, so keep this workload in audit")
        return self._access(record, record.object)

    def _opening(self, record: Record) -> Remedy:
        kinds = {row.kind for row in self._policy.groups if row.group == record.object}
        if record.kind not in ("read", "write") or not record.object:
            return Remedy(None, _NO_RULE["return"])
        if not kinds:
            return Remedy(None, "The policy has no such group. If the code made it, add bh_begin")
        if not record.symbol or kinds & {"keys", "code"}:
            return Remedy(None, "Only code from `bulkhead cc` can open a group, so look for a bug")
        right: GroupRight = "write" if record.kind == "write" else "read"
        # The log has the library's inner function, and not the one that was called.
        rule = Allow(
            glob.escape(record.symbol),
            function=record.function and "*",
            group=record.object,
            right=right,
        )
        if not record.function and any(
            (row.function, row.group, row.via) == (record.symbol, record.object, None)
            and right in ("read", row.right)
            for row in self._policy.openings
        ):
            return Remedy(None, "This policy allows it, so the build had another", is_allowed=True)
        for denial in self._policy.denials:
            if denial.object == record.object and matches(denial.source, record.symbol):
                return Remedy(rule, _denied(denial))
        return Remedy(rule, caution="an overrun looks the same, so see that the code means it")

    def _denials(self, record: Record) -> list[Denial]:
        source = self._compartments[record.compartment]
        return [rule for rule in self._policy.denials if is_about(rule.source, source)]

    def _gate(self, record: Record, function: str) -> Remedy:
        if not _SYMBOL.fullmatch(function):
            return Remedy(None, "No function lies there, so look for a corrupted pointer")
        # A module without IR is known by its symbols, suffixes and all.
        owner = self._compartments[record.owner] if record.owner else None
        is_symbol = function in self._gated or (owner and owner.origin == "binary")
        function = function.removesuffix(".gated") if is_symbol else names.stem(function)
        # In a record of a load, an owner would be the module's.
        target = record.owner if record.kind == "call" else None
        targets = self._gates[record.compartment, function]
        if target in targets or (targets and not target):
            return _ALLOWED
        rule = Allow(glob.escape(record.compartment), target and glob.escape(target), function)
        homes = [self._compartments[target]] if target else self._compartments.values()
        for denial in self._denials(record):
            is_home = any(is_about(denial.target, home) for home in homes)
            if not denial.object and is_home and matches(denial.function, function):
                return Remedy(rule, _denied(denial))
        return Remedy(rule)

    def _access(self, record: Record, name: str) -> Remedy:
        placed = [
            row
            for row in self._objects[name]
            if row.kind not in _OWNED or record.owner in (None, row.owner)
        ]
        # An owner is named where it tells objects apart, or where no other input knows the object.
        is_plain = any(row.kind not in _OWNED for row in placed) or (
            len(placed) == len(self._objects[name]) == 1
            and self._compartments[placed[0].owner].origin == "ir"
        )
        owner = glob.escape(record.owner) if record.owner and not is_plain else None
        rule = Allow(glob.escape(record.compartment), object=name, owner=owner)
        if record.kind == "free":
            rule = replace(rule, free=True)
        elif (record.offset or 0) + (record.size or 1) > MAX_EXTENT:
            return Remedy(None, "No object is that large, so look for a corrupted pointer")
        elif placed and all(self._allows(record, row) for row in placed):
            return _ALLOWED
        else:
            rule = self._with_extent(rule, record, placed)
        reached = self._reached(record, name, placed)
        return Remedy(rule, self._objection(record, rule, reached), self._caution(record, reached))

    def _reached(self, record: Record, name: str, placed: list[Placement]) -> list[Placement]:
        """Return the objects that a rule with this name may mean."""
        stem = names.stem(name)
        alike = self._by_stem[stem] if stem != name and not placed else []
        allocated = [*self._allocated[name], *self._allocated[stem]]
        return [*(placed or allocated), *alike, *self._objects[record.type or ""]]

    def _allows(self, record: Record, placed: Placement) -> bool:
        low, high = _span(record)
        # The monitor judges a page by its class or its pairs, and not by rows.
        if placed.kind == "buffer" and placed.mode == "transfer":
            own = (p.checks for p in placed.pairs if p.target == record.compartment)
            return any(not ranges.complement(checks, (low, high)) for checks in own)
        bits = [(8 * low, 8 * (high + 1))]
        cover = self._stores.cover(record.compartment, placed, bits)
        return record.offset is not None and cover.is_full

    def _is_untyped(self, record: Record, name: str, placed: list[Placement]) -> bool:
        """Say whether the name is sure to stand for memory that has no fields."""
        if name in (_BINARY_STACK, knowledge.ANY_FILE) or any(
            row.kind == "buffer" for row in placed
        ):
            return True
        owner = self._compartments[record.owner] if record.owner else None
        if owner and owner.origin == "binary" and "ir" not in owner.seen:
            return name.startswith(("allocation in ", "local "))
        # All that a module allocates is listed. The core may have an unlisted struct there too.
        return bool(placed) and all(r.kind == "allocation" and r.owner != CORE for r in placed)

    def _with_extent(self, rule: Allow, record: Record, placed: list[Placement]) -> Allow:
        """Name the whole or a field where the policy can. The analyzer can in any case."""
        assert rule.object
        if self._is_untyped(record, rule.object, placed):
            return rule
        if record.offset is None:
            return replace(rule, field=record.field)
        low, high = _span(record)
        # Among objects of one name, only the offset is sure to fit the one that was written.
        if len(placed) == 1:
            if placed[0].kind != "type" and (low, high + 1) == (0, placed[0].size):
                return rule
            if field := self._field(record, placed[0]):
                return replace(rule, field=field)
        return replace(rule, offset=low, size=high - low + 1, widen=True)

    def _field(self, record: Record, placed: Placement) -> str | None:
        """Return the field that is exactly the bytes written.

        A larger one may be an array, or a struct with other members, and a policy does not say.
        """
        low, high = _span(record)
        rows = [w for w in self._writes[placed.object, placed.file] if w.field and not w.bits]
        fields = [w.field for w in rows if w.field and _span(w) == (low, high)]
        if not fields:
            return None
        field = record.field if record.field in fields else min(fields)
        larger = (w for w in rows if _span(w)[0] <= low and high <= _span(w)[1])
        # The store may have been to the start of an array in the same union.
        is_sure = all(w.field in fields or extents.overlap(w.field, field) for w in larger)
        return field if is_sure else None

    def _objection(self, record: Record, rule: Allow, reached: list[Placement]) -> str:
        protected = [row.object for row in reached if row.protected]
        if not rule.free:
            protected += [name for row in reached for name in self._exposed(record, row)]
        if protected or record.rule == _PROTECTED:
            return f"{protected[0] if protected else rule.object} is protected"
        named = {rule.object, *(row.object for row in reached)}
        for denial in self._denials(record):
            may_meet = not rule.field or extents.overlap(denial.field, rule.field)
            if denial.object in named and may_meet and not rule.free:
                return _denied(denial)
        return ""

    def _exposed(self, record: Record, placed: Placement) -> list[str]:
        """Return the protected structs in what a rule would open whole: a tail, or plain memory."""
        if placed.kind == "type" and _span(record)[1] < (placed.size or 0):
            return []
        return [p.object for p in placed.parts if self._placed[p.object, p.file].protected]

    def _caution(self, record: Record, reached: list[Placement]) -> str:
        for row in reached if record.kind != "free" else ():
            if row.sharing_class and record.compartment not in (*row.members, *row.over_shared):
                same = sum(o.sharing_class == row.sharing_class for o in self._policy.objects)
                return (
                    f"{row.object} is shared, so {record.compartment} joins {row.sharing_class}, "
                    f"which opens {counted(same, 'object')}"
                )
        return ""


def _span(row: Record | Write) -> tuple[int, int]:
    """Return the first and last byte. A record without a size is of a pointer to one byte."""
    start, unsized = row.offset or 0, 1 if isinstance(row, Record) else MAX_EXTENT
    return start, start + (row.size or unsized) - 1


def _denied(rule: Denial) -> str:
    return f"the [[deny]] at {rule.evidence} may cover it"
