"""A profile: what the monitor counted while a workload ran, as `bulkheadctl stats` prints it."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from . import files, names
from .errors import BulkheadError, closest
from .model import Count, Name

MAX_BYTES = 64 * files.MIB
MAX_LINE = 64 << 10

_REMEDY = "Save the output of `bulkheadctl stats`, and nothing else."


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
        meant = {}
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
    text = files.read_text(path, "a profile", MAX_BYTES)
    for number, raw in enumerate(text.split("\n"), 1):
        # Files that were joined may each have brought a BOM.
        if not (line := raw.lstrip("\ufeff").strip()):
            continue
        place = f"{path}:{number}"
        if len(line) > MAX_LINE:
            raise BulkheadError(f"{place}: longer than {MAX_LINE:,} characters. {_REMEDY}")
        try:
            if kind := _KINDS.get(msgspec.json.decode(line, type=_Line).kind):
                yield place, msgspec.json.decode(line, type=kind)
        except RecursionError as error:
            raise BulkheadError(f"{place}: nested too deeply. {_REMEDY}") from error
        except msgspec.DecodeError as error:
            raise BulkheadError(f"{place}: not a line of a profile: {error}. {_REMEDY}") from error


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
