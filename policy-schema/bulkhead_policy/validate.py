"""The rules of a valid policy that its JSON Schema cannot express."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from . import errno_names, keys, ranges
from .model import CORE, MOST_GROUPS, PROGRAM, Policy

_T = TypeVar("_T", bound=Hashable)


def problems(policy: Policy) -> list[str]:
    """Return each way in which the policy contradicts itself."""
    checks = (_compartments, _gates, _keys, _objects, _writes, _grants, _checks, _groups)
    return list(dict.fromkeys(problem for check in checks for problem in check(policy)))


def _repeated(items: Iterable[_T]) -> list[_T]:
    return [item for item, count in Counter(items).items() if count > 1]


def _compartments(policy: Policy) -> Iterator[str]:
    names = [compartment.name for compartment in policy.compartments]
    if not names:
        yield "there is no compartment"
    for name in _repeated(names):
        yield f"compartment {name!r} is listed twice"
    used = {
        "gates": {name for gate in policy.gates for name in (gate.source, gate.target)},
        "writes": {write.compartment for write in policy.writes},
        "grants": {grant.compartment for grant in policy.grants},
        "reads": {read.compartment for read in policy.reads},
        "spaces": {row.compartment for row in policy.spaces},
        "classes": {name for row in policy.classes for name in row.members},
        "objects": {
            name
            for row in policy.objects
            for name in (
                row.owner,
                *row.members,
                *row.over_shared,
                *(site.compartment for site in row.sites),
            )
        },
        "pointers": {
            name
            for row in policy.pointers
            for name in (*row.writers, *row.callers, *(t.compartment for t in row.targets))
        },
        "core_pointers": {t.compartment for row in policy.core_pointers for t in row.targets},
        "checks": {
            name for row in policy.checks for name in (row.source, row.target) if name is not None
        },
        "findings": {row.compartment for row in policy.findings},
        "blind_spots": {row.compartment for row in policy.blind_spots},
    }
    for table, mentioned in used.items():
        for name in sorted(mentioned.difference(names)):
            yield f"{table} name the compartment {name!r}, which does not exist"


def _gates(policy: Policy) -> Iterator[str]:
    for gate in policy.gates:
        if gate.source == gate.target:
            fault = "does not leave its compartment"
        elif gate.switch != (gate.id is not None):
            fault = "must have an id exactly if it switches rights"
        elif gate.id is not None and gate.id % 2:
            fault = f"has the odd id {gate.id}, which belongs to a return"
        elif gate.source == CORE and not gate.switch:
            fault = "would lend the core's rights to another compartment"
        else:
            continue
        yield f"the gate from {gate.source!r} to {gate.function!r} {fault}"
    for number in _repeated(gate.id for gate in policy.gates if gate.id is not None):
        yield f"gate id {number} is used twice"
    for row in _repeated((g.source, g.function, g.target, g.file, g.kind) for g in policy.gates):
        yield f"the gate from {row[0]!r} to {row[1]!r} is listed twice"


def _keys(policy: Policy) -> Iterator[str]:
    if policy.subject == "program":
        return
    if (policy.backend == "pku") != bool(policy.user_keys):
        yield f"the back end {policy.backend} cannot have user_keys {policy.user_keys}"
    class_keys = [row.key for row in policy.classes]
    for key in _repeated(class_keys):
        yield f"two classes have key {key}"
    for name in _repeated(row.name for row in policy.classes):
        yield f"class {name!r} is listed twice"
    held = {(row.compartment, row.key) for row in policy.spaces}
    for name, key in sorted(held | {(row.name, row.key) for row in policy.classes}):
        if key not in keys.assignable(policy.user_keys):
            yield f"{name!r} has key {key}, which is reserved"
    for name, key in sorted(held):
        if key in class_keys:
            yield f"{name!r} has key {key}, which belongs to a class"
    for name in _repeated(name for name, _ in sorted(held)):
        yield f"{name!r} has different keys in different spaces"
    for space, key in _repeated((row.space, row.key) for row in policy.spaces):
        yield f"key {key} is used twice in space {space}"
    homes = Counter(row.compartment for row in policy.spaces if row.home)
    for compartment in policy.compartments:
        if compartment.name != CORE and homes[compartment.name] != 1:
            yield f"{compartment.name!r} has {homes[compartment.name]} home spaces, not one"
    if any(row.compartment == CORE for row in policy.spaces):
        yield "the core is placed in a space, but it runs in all of them"


def _objects(policy: Policy) -> Iterator[str]:
    classes = {row.name: set(row.members) for row in policy.classes}
    for name, _ in _repeated((row.object, row.file) for row in policy.objects):
        yield f"object {name!r} is listed twice"
    known = {(row.object, row.file) for row in policy.objects}
    for row in policy.objects:
        members = set(row.members)
        if any((part.object, part.file) not in known for part in row.parts):
            yield f"{row.object!r} has a part that is not among the objects"
        if row.owner not in members:
            yield f"the owner of {row.object!r} is not one of its members"
        if row.protected and row.mode in ("share", "transfer"):
            yield f"{row.object!r} is protected, so its mode cannot be {row.mode}"
        if row.mode == "private" and len(members) > 1:
            yield f"{row.object!r} is private, but has several members"
        if (row.mode == "share") != (row.sharing_class in classes):
            yield f"{row.object!r} must name an existing class exactly if it is shared"
        elif row.sharing_class and members.union(row.over_shared) != classes.get(row.sharing_class):
            yield f"the members of {row.object!r} are not those of its class"
        if (row.mode == "transfer") != bool(row.pairs):
            yield f"{row.object!r} must have pairs exactly if it is transferred"
        if any(not {pair.source, pair.target} <= members for pair in row.pairs):
            yield f"{row.object!r} is transferred from or to a compartment that is no member"
        if any(not 0 <= low <= high < 2**64 for pair in row.pairs for low, high in pair.checks):
            yield f"{row.object!r} has a transfer check that is reversed or does not fit 64 bits"


def _writes(policy: Policy) -> Iterator[str]:
    objects = {(row.object, row.file): row for row in policy.objects}
    for write in policy.writes:
        placed = objects.get((write.object, write.file))
        if placed is None:
            fault = "which is not among the objects"
        elif write.mode != placed.mode:
            fault = f"as {write.mode}, but the object's mode is {placed.mode}"
        elif write.compartment not in placed.members:
            fault = "but is not one of its members"
        elif placed.size and write.offset + (write.size or 0) > placed.size:
            fault = "past its end"
        elif write.bits and not write.bits[0] < sum(write.bits) <= 8 * (write.size or 0):
            fault = "with bits outside the bytes written"
        else:
            continue
        yield f"{write.compartment!r} writes {write.object!r}, {fault}"


def _grants(policy: Policy) -> Iterator[str]:
    known = {(row.object, row.file) for row in policy.objects}
    for grant in policy.grants:
        if (grant.object, grant.file) not in known:
            yield f"{grant.compartment!r} is granted {grant.object!r}, which is no object"


def _checks(policy: Policy) -> Iterator[str]:
    for check in policy.checks:
        lowest, highest = ranges.limits(check.width, check.signed)
        if not check.ranges:
            fault = "allows no value"
        elif any(not lowest <= low <= high <= highest for low, high in check.ranges):
            fault = "has a range that is reversed or does not fit its width"
        elif check.ranges != ranges.union(check.ranges):
            fault = "has ranges that are unsorted or not disjoint"
        elif check.error is not None and check.error not in errno_names.NUMBERS:
            fault = f"has the unknown error {check.error!r}"
        else:
            continue
        yield f"the check on {check.value!r} of {check.function!r} {fault}"


def _groups(policy: Policy) -> Iterator[str]:
    if policy.subject == "kernel":
        if policy.groups or policy.openings or policy.callbacks:
            yield "a kernel's policy has a program's groups"
        return
    if [row.name for row in policy.compartments] != [PROGRAM] or policy.gates or policy.objects:
        yield f"a program's policy has only the compartment {PROGRAM!r}, and no gates or objects"
    outsides = {(row.group, row.outside) for row in policy.groups}
    for name in _repeated(name for name, _ in sorted(outsides)):
        yield f"the group {name!r} is both readable and not readable outside"
    if len(outsides) > MOST_GROUPS:
        yield f"there are more than {MOST_GROUPS} groups"
    owners = {(row.kind, row.name, row.file, row.group) for row in policy.groups}
    for _, name, _ in _repeated(row[:3] for row in sorted(owners, key=str)):
        yield f"{name!r} is in two groups"
    built = {row.group for row in policy.groups if row.kind in ("global", "allocation")}
    for name in sorted({row.group for row in policy.openings} - built):
        yield f"a function opens {name!r}, which is no group with a global or an allocation"
