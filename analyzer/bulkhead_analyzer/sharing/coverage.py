"""Holds each module's stores against the rows, and owns up to those that would be denied."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from bulkhead_policy import oracle
from bulkhead_policy.model import UNKNOWN, BlindSpot, BlindSpotKind, Evidence, Placement, Write

from .objects import Object
from .stores import Account

_DETAILS = {
    True: "no address is known to get into the pointer that it is written through",
    False: "no variable, local or allocation among the inputs is known to hold one",
}


def by_function(
    kind: BlindSpotKind, detail: str, places: Iterable[tuple[str, Evidence]]
) -> Iterator[BlindSpot]:
    """Yield one blind spot for each function among some compartments' places."""
    grouped: dict[tuple[str, str, str], set[Evidence]] = defaultdict(set)
    for compartment, at in places:
        grouped[compartment, at.function, at.file].add(at)
    for (compartment, function, _), sites in grouped.items():
        yield BlindSpot(kind, compartment, function, detail, min(sites), len(sites))


def blind_spots(objects: Sequence[Placement], writes: Sequence[Write]) -> Iterator[BlindSpot]:
    """Yield one for each object that a module has rows for, and the monitor cannot name."""
    pointers = {row.object for row in objects if oracle.is_pointer(row)}
    grouped: dict[tuple[str, str], list[Write]] = defaultdict(list)
    for write in oracle.unlocated(objects, writes):
        if write.object != UNKNOWN:
            grouped[write.compartment, write.object].append(write)
    for (compartment, name), rows in grouped.items():
        at, sites = min(row.evidence for row in rows), sum(row.sites for row in rows)
        yield BlindSpot("unlocated-write", compartment, name, _DETAILS[name in pointers], at, sites)


def count(
    accounts: Iterable[Account], placed: Mapping[Object, Placement]
) -> dict[str, Counter[str]]:
    """Count each module's stores to memory not its own, and those of them that no row allows."""
    nameable = oracle.nameable(list(placed.values()))
    stores: dict[tuple[str, Evidence, Hashable], set[Object | None]] = defaultdict(set)
    for compartment, at, identity, objects in accounts:
        stores[compartment, at, identity].update(objects)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (compartment, _, _), reached in stores.items():
        rows = [placed[found] for found in reached if found and found in placed]
        named = [row for row in rows if (row.object, row.file) in nameable]
        if rows and not named and None not in reached:
            counts[compartment].update(["foreign_stores", "blind_stores"])
        elif any(row.owner != compartment for row in named):
            counts[compartment]["foreign_stores"] += 1
    return counts
