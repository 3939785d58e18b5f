"""What a reviewer should read first."""

from collections import Counter, defaultdict
from typing import NamedTuple

from .model import CORE, Pointer, Policy, Write


class Reach(NamedTuple):
    """How much one compartment may do to the others."""

    compartment: str
    #: The gates that it may call, and those of them that switch rights.
    gates: int
    switches: int
    #: The fields that it writes, and the objects that hold them, where another is the owner.
    fields: int
    objects: int
    #: The objects that it can write only because classes were merged.
    over_shared: int


def protected_writes(policy: Policy) -> list[Write]:
    """Return the writes to protected objects by any but their owners."""
    owners = {(row.object, row.file): row.owner for row in policy.objects if row.protected}
    return [
        write
        for write in policy.writes
        if owners.get((write.object, write.file), write.compartment) != write.compartment
    ]


def writable_pointers(policy: Policy) -> list[Pointer]:
    """Return the function pointers that can change, those that most modules store to first."""
    stores = {(w.compartment, w.object, w.field) for w in policy.writes if w.compartment != CORE}

    def rank(row: Pointer) -> tuple[int, int]:
        storing = sum((name, row.object, row.field) in stores for name in row.writers)
        return -storing, -len(row.writers)

    return sorted((pointer for pointer in policy.pointers if not pointer.constant), key=rank)


def reaches(policy: Policy) -> list[Reach]:
    """Return each compartment's reach, the widest first. The core, which reaches all, is last."""
    gates = Counter(gate.source for gate in policy.gates)
    switches = Counter(gate.source for gate in policy.gates if gate.switch)
    over_shared = Counter(name for row in policy.objects for name in row.over_shared)
    owners = {(row.object, row.file): row.owner for row in policy.objects}
    fields: dict[str, set[tuple[str, str | None, str | None]]] = defaultdict(set)
    for write in policy.writes:
        if owners[write.object, write.file] != write.compartment:
            fields[write.compartment].add((write.object, write.file, write.field))
    rows = (
        Reach(
            name,
            gates[name],
            switches[name],
            len(fields[name]),
            len({field[:2] for field in fields[name]}),
            over_shared[name],
        )
        for name in sorted(row.name for row in policy.compartments)
    )
    return sorted(rows, key=lambda row: (row.compartment == CORE, -row.gates - row.fields))
