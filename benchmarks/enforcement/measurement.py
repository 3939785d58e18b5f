"""Runs cost.sh in a guest, and finds the events of one operation."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_kernel import vm
from bulkhead_policy.errors import BulkheadError

from . import applications, events, guest

OPERATIONS = ("ping", "fetch", "syscall", "fork", "fault", "file")

#: The same for both kernels, though their root file systems differ in size.
_MEMORY_MIB = 768
#: The guest's clock follows its instructions, so the host's speed changes no count.
#: With that, QEMU 7.2 never gives a second CPU its turn while the first is busy, and Linux cannot
#: start it.
STEADY_CLOCK = ("-icount", "shift=0,sleep=off")
_DONE = re.compile(r"^(\w+): (\d+) times, .*\n", re.MULTILINE)
_UNUSED_MEMORY = re.compile(r"page-cache memory: (\d+) KiB")
#: Runs before and after a measured part, and then prints the rows of the stats that changed.
#: The sleep lets the work that it deferred end first.
_AROUND = (
    "{stats} >/run/stats && if [ -e /run/before ]; then "
    "diff -U 0 /run/before /run/stats; rm /run/before; "
    "else mv /run/stats /run/before && sleep 0.1; fi"
)


@dataclass(frozen=True)
class Counts:
    """The mean for one operation."""

    #: What QEMU saw, for each name in `events.PRICES`.
    events: dict[str, float]
    #: The rest is what the monitor counted.
    calls: float
    faults: float
    switches: float
    #: Those calls and faults, by function and by object.
    detail: dict[str, float]

    @property
    def cycles(self) -> float:
        return sum(events.PRICES[name].cycles * count for name, count in self.events.items())


@dataclass(frozen=True)
class Measurement:
    #: Each process that ran an operation.
    runs: dict[str, list[Counts]]
    #: All memory that is neither free, nor a process's, nor in the page cache.
    kernel_kib: int
    output: str

    @property
    def operations(self) -> dict[str, Counts]:
        """The median run of each operation."""
        return {
            name: sorted(runs, key=lambda run: run.cycles)[len(runs) // 2]
            for name, runs in self.runs.items()
        }

    @property
    def stats(self) -> str:
        """`bulkheadctl stats` after the last operation, while all its modules were loaded."""
        return "".join(re.findall(r"^\{.*\n", self.output, re.MULTILINE))


@dataclass(frozen=True)
class _Part:
    """The totals between two markers."""

    repeats: int
    seen: Counter[str]
    monitored: Counter[str]

    def __sub__(self, other: "_Part") -> "_Part":
        return _Part(
            self.repeats - other.repeats, self.seen - other.seen, self.monitored - other.monitored
        )

    def mean(self) -> Counts:
        seen = {name: self.seen[name] / self.repeats for name in events.PRICES}
        each = {name: count / self.repeats for name, count in self.monitored.most_common()}
        calls, faults, switches = (each.pop(name, 0) for name in ("calls", "faults", "switches"))
        return Counts(seen, calls, faults, switches, each)


def _totals(difference: str, sign: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for row in map(json.loads, re.findall(rf"^[{sign}](\{{.*)", difference, re.MULTILINE)):
        if row["kind"] == "compartment":
            found.update(calls=row["calls"], faults=row["faults"], switches=row["switches"])
        elif row["kind"] == "call":
            found[f"{row['source']} calls {row['function']}"] += row["count"]
        elif row["kind"] == "fault":
            found[f"{row['compartment']} faults on {row['object']}"] += row["count"]
    return found


def runs_of(output: str, seen: Sequence[Counter[str]]) -> dict[str, list[Counts]]:
    """Join what cost.sh printed with the events of its measured parts."""
    pieces = _DONE.split(output)
    parts = defaultdict(list)
    for stats, name, repeats, counted in zip(
        pieces[:-1:3], pieces[1::3], pieces[2::3], seen, strict=True
    ):
        parts[name].append(_Part(int(repeats), counted, _totals(stats, "+") - _totals(stats, "-")))
    for name in parts.keys() & applications.NAMES:
        pairs = zip(parts[name][::2], parts[name][1::2], strict=True)
        parts[name] = [long - short for short, long in pairs]
    return {name: [part.mean() for part in found] for name, found in parts.items()}


def measure(
    build: Path,
    work: Path,
    first: str = "true",
    added: Sequence[Path] = (),
    mode: str | None = None,
    *,
    operations: Sequence[str] = OPERATIONS,
    cpus: int = 1,
) -> Measurement:
    """Run the workload, under `enforce` if the kernel has a monitor.

    The shell command `first` runs before it, and may use the files `added`.
    """
    first += f" && export OPERATIONS='{' '.join(operations)}'"
    if {*operations} & {*applications.NAMES}:
        programs, setup = applications.prepare()
        first, added = f"{first} && {setup}", [*added, *programs]
    around = _AROUND.format(stats="bulkheadctl stats" if guest.has_monitor(build) else "true")
    with events.counting(work) as (counting, seen):
        arguments = [*counting, "-m", str(_MEMORY_MIB), *(STEADY_CLOCK if cpus == 1 else ())]
        machine = vm.Guest(build, cpus, added, qemu_arguments=arguments, mode=mode)
        output = guest.run(machine, "cost.sh", ["1", around], work, first, "cat /run/stats")
    if not (unused := _UNUSED_MEMORY.search(output)):
        raise BulkheadError(f"{build}: cost.sh did not print its use of memory:\n{output}")
    return Measurement(runs_of(output, seen), 1024 * _MEMORY_MIB - int(unused[1]), output)
