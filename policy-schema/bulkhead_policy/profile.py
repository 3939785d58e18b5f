"""A profile: what the monitor counted while a workload ran, as `bulkheadctl stats` prints it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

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


class _Loaded(msgspec.Struct):
    compartment: Name = CORE


_Row = _Crossing | _Fault | _Loaded
_KINDS: dict[str, type[_Row]] = {"crossing": _Crossing, "fault": _Fault, "compartment": _Loaded}


def _meaning(name: str, known: Mapping[str, str]) -> str | None:
    return known.get(name) or known.get(names.module_name(name))


@dataclass(frozen=True)
class Profile:
    """Counts that are all above zero. Without a file, there are none."""

    #: The calls that changed rights, by source and target.
    crossings: Mapping[tuple[str, str], int] = field(default_factory=dict)
    #: The stores that were mediated, by compartment and object.
    faults: Mapping[tuple[str, str], int] = field(default_factory=dict)
    #: The file and line that first name each compartment.
    places: Mapping[str, str] = field(default_factory=dict, compare=False)
    #: The modules that the machine has loaded. It may have some that the inputs lack.
    loaded: frozenset[str] = frozenset()

    def with_loaded(self, modules: Iterable[str]) -> "Profile":
        """Return the profile of a machine that has loaded these modules too."""
        return replace(self, loaded=self.loaded.union(modules))

    def strangers(self, known: Mapping[str, str]) -> list[str]:
        """Return the loaded modules that `resolve` leaves out."""
        return sorted(name for name in self.loaded if not _meaning(name, known))

    def resolve(self, known: Mapping[str, str]) -> "Profile":
        """Return the counts by compartment, given the one that each known name stands for.

        A module stands for its compartment, so a profile outlives the merging of modules.
        One that is loaded and in no crossing gets the call by which the core started it.
        """
        known, meant = {CORE: CORE, **known}, {}
        for name, place in self.places.items():
            if not (found := _meaning(name, known)):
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
        loaded = {*meant.values(), *filter(None, (_meaning(name, known) for name in self.loaded))}
        crossings.update((CORE, name) for name in loaded.difference([CORE], *crossings))
        return Profile(dict(sorted(crossings.items())), dict(sorted(faults.items())))

    def digest(self) -> str | None:
        """Hash the counts, not how or where they are written."""
        tables = [sorted(self.crossings.items()), sorted(self.faults.items())]
        return hashlib.sha256(msgspec.json.encode(tables)).hexdigest() if any(tables) else None


def _rows(path: files.StrPath) -> Iterator[tuple[str, _Row]]:
    for place, line in _FORMAT.lines(path):
        if kind := _KINDS.get(_FORMAT.decode(place, line, _Line).kind):
            yield place, _FORMAT.decode(place, line, kind)


def load(path: files.StrPath) -> Profile:
    """Read a profile. Repeated lines add up, so the files of several runs can be joined."""
    crossings: Counter[tuple[str, str]] = Counter()
    faults: Counter[tuple[str, str]] = Counter()
    places: dict[str, str] = {}
    loaded: set[str] = set()
    for place, row in _rows(path):
        if isinstance(row, _Loaded):
            loaded |= {row.compartment} - {CORE}
        elif row.count and isinstance(row, _Crossing):
            crossings[row.source, row.target] += row.count
            places.setdefault(row.source, place)
            places.setdefault(row.target, place)
        elif row.count and isinstance(row, _Fault):
            faults[row.compartment, row.object] += row.count
            places.setdefault(row.compartment, place)
    if not places and not loaded:
        raise BulkheadError(
            f"{path}: counts no crossing and no fault, and names no module. "
            "Run the workload first, and then save the output of `bulkheadctl stats`."
        )
    return Profile(dict(crossings), dict(faults), places, frozenset(loaded))
