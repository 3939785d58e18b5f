"""A profile: what the monitor counted while a workload ran, as `bulkheadctl stats` prints it."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from . import files, json_lines, names
from .errors import BulkheadError, closest
from .model import CORE, Count, Name

_FORMAT = json_lines.Format("a profile", "bulkheadctl stats")


class _Line(msgspec.Struct):
    kind: str


class _Crossing(msgspec.Struct):
    source: Name
    target: Name
    count: Count


class _Fault(msgspec.Struct):
    compartment: Name
    object: Name
    count: Count


_KINDS: dict[str, type[_Crossing | _Fault]] = {"crossing": _Crossing, "fault": _Fault}


@dataclass(frozen=True)
class Profile:
    """Counts that are all above zero. Without a file, there are none."""

    #: The calls that changed rights, by source and target.
    crossings: Mapping[tuple[str, str], int] = field(default_factory=dict)
    #: The stores that were mediated, by compartment and object.
    faults: Mapping[tuple[str, str], int] = field(default_factory=dict)
    #: The file and line that first name each compartment.
    places: Mapping[str, str] = field(default_factory=dict, compare=False)

    def resolve(self, known: Mapping[str, str]) -> "Profile":
        """Return the counts by compartment, given the one that each known name stands for.

        A module stands for its compartment, so a profile outlives the merging of modules.
        """
        known, meant = {CORE: CORE, **known}, {}
        for name, place in self.places.items():
            if not (found := known.get(name) or known.get(names.module_name(name))):
                hint = closest(name, known) or " Give its module too, or delete its lines."
                raise BulkheadError(f"{place}: the inputs have no compartment {name!r}.{hint}")
            meant[name] = found
        crossings: Counter[tuple[str, str]] = Counter()
        faults: Counter[tuple[str, str]] = Counter()
        for (source, target), count in self.crossings.items():
            if meant[source] != meant[target]:
                crossings[meant[source], meant[target]] += count
        for (compartment, written), count in self.faults.items():
            faults[meant[compartment], written] += count
        return Profile(dict(sorted(crossings.items())), dict(sorted(faults.items())))

    def digest(self) -> str | None:
        """Hash the counts, not how or where they are written."""
        tables = [sorted(self.crossings.items()), sorted(self.faults.items())]
        return hashlib.sha256(msgspec.json.encode(tables)).hexdigest() if any(tables) else None


def _rows(path: files.StrPath) -> Iterator[tuple[str, _Crossing | _Fault]]:
    for place, line in _FORMAT.lines(path):
        if kind := _KINDS.get(_FORMAT.decode(place, line, _Line).kind):
            yield place, _FORMAT.decode(place, line, kind)


def load(path: files.StrPath) -> Profile:
    """Read a profile. Repeated lines add up, so the files of several runs can be joined."""
    crossings: Counter[tuple[str, str]] = Counter()
    faults: Counter[tuple[str, str]] = Counter()
    places: dict[str, str] = {}
    for place, row in _rows(path):
        if row.count and isinstance(row, _Crossing):
            crossings[row.source, row.target] += row.count
            places.setdefault(row.source, place)
            places.setdefault(row.target, place)
        elif row.count and isinstance(row, _Fault):
            faults[row.compartment, row.object] += row.count
            places.setdefault(row.compartment, place)
    if not places:
        raise BulkheadError(
            f"{path}: counts no crossing and no fault. "
            "Run the workload first, and then save the output of `bulkheadctl stats`."
        )
    return Profile(dict(crossings), dict(faults), places)
