"""Finds the rows that could never apply, because the monitor cannot name their object.

The monitor knows an address by the variable, local, allocation or page around it, and goes from
there through the parts. A store whose only row is for anything else is denied.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .knowledge import DATA
from .model import CORE, UNKNOWN, Placement, Policy, Write

Name = tuple[str, str | None]
_PAGES = {*DATA["pages"]["structs"], *(buffer["name"] for buffer in DATA["buffers"])}


def _is_labelled(row: Placement) -> bool:
    is_instance = row.kind in ("global", "local", "allocation")
    return is_instance or bool(row.sites or row.variables) or row.object in _PAGES


def is_pointer(row: Placement) -> bool:
    """Say whether an object stands for whatever a pointer leads to, and so is no memory itself."""
    return row.kind == "buffer" and row.object.startswith("*")


def nameable(objects: Sequence[Placement]) -> set[Name]:
    """Return the objects that the monitor can find, by themselves or in the memory around them."""
    known = {(row.object, row.file): row for row in objects}
    lodgers: dict[str, list[Name]] = defaultdict(list)
    for name, row in known.items():
        for host in () if is_pointer(row) else row.hosts:
            lodgers[host].append(name)
    work = [name for name, row in known.items() if _is_labelled(row)]
    found = set(work)
    for name in work:
        new = {*((p.object, p.file) for p in known[name].parts), *lodgers[name[0]]} - found
        found |= new
        work += new
    return found


def unlocated(objects: Sequence[Placement], writes: Iterable[Write]) -> list[Write]:
    """Return the modules' rows that the monitor could not apply to any memory."""
    known, found = {(row.object, row.file): row for row in objects}, nameable(objects)
    members: dict[str, set[str]] = defaultdict(set)
    for name in found:
        members[name[0]].update(known[name].members)

    def applies(write: Write) -> bool:
        row = known[write.object, write.file]
        if is_pointer(row):
            return any(write.compartment in members[host] for host in row.hosts)
        return (write.object, write.file) in found

    return [write for write in writes if write.compartment != CORE and not applies(write)]


def gaps(policy: Policy) -> list[Write]:
    """Return those of such rows that no blind spot owns up to."""
    if not any(row.name == CORE and row.origin == "ir" for row in policy.compartments):
        return []
    binary = {row.name for row in policy.compartments if row.origin == "binary"}
    admitted = {
        (spot.compartment, UNKNOWN if spot.kind == "untyped-write" else spot.subject)
        for spot in policy.blind_spots
        if spot.kind in ("untyped-write", "unlocated-write")
    }
    return [
        write
        for write in unlocated(policy.objects, policy.writes)
        if (write.compartment, write.object) not in admitted and write.compartment not in binary
    ]
